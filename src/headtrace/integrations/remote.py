"""A tracer that is a `headtrace serve` somewhere else. It needs no torch."""

import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from headtrace.errors import HeadtraceError, InputError, PromptTooLongError
from headtrace.request import check_threshold
from headtrace.results import Claim, RankedDocument, Result
from headtrace.results.types import with_documents
from headtrace.text.documents import Document, DocumentLike, as_documents

_OPTIONS = ["trust", "focus", "strength", "require_context", "top_k", "verify", "check", "flag_below"]
_OPTIONS += ["repair", "temperature", "top_p", "seed"]


class RemoteTracer:
    """`ask`, `stream`, `trace`, `repair` and `rerank` as on a `Tracer`.

    The key is by default `$HEADTRACE_API_KEY`. `flag_below` is for calls that give none.
    """

    def __init__(
        self, url: str, api_key: str | None = None, timeout: float = 600, *, flag_below: float | None = None
    ) -> None:
        check_threshold(flag_below)
        self._flag_below = flag_below
        if not url.startswith(("http://", "https://")):
            raise InputError(f"{url!r} is not a server's address. Write it as in http://127.0.0.1:8000.")
        self.url, self._timeout = url.rstrip("/").removesuffix("/v1"), timeout
        self._key = api_key or os.environ.get("HEADTRACE_API_KEY")

    def ask(
        self,
        question: str,
        documents: Iterable[DocumentLike],
        max_new_tokens: int = 128,
        trust: str | None = None,
        focus: Any = False,
        **options: Any,
    ) -> Result:
        """Have the server answer from the documents. An option that it does not take is refused."""
        given = as_documents(documents)
        body = self._chat(question, max_new_tokens, trust=trust, focus=focus, **options)
        reply = self._post("/v1/chat/completions", body, given)
        if not (provenance := reply["choices"][0]["message"].get("provenance")):
            raise HeadtraceError(f"{self.url} did not check its answer. Is that a headtrace server?")
        return _shown(provenance, given)

    def stream(
        self, question: str, documents: Iterable[DocumentLike], max_new_tokens: int = 128, **options: Any
    ) -> Iterator[str | Claim | Result]:
        """Yield the answer in pieces of text, each claim once its sentence is over, and last the `Result`."""
        body = self._chat(question, max_new_tokens, **options) | {"stream": True, "citation_markers": False}
        return self._streamed(body, as_documents(documents))

    def trace(
        self, question: str | None, documents: Iterable[DocumentLike], answer: str, **options: Any
    ) -> Result:
        """Have the server check an answer that was written elsewhere."""
        given, body = as_documents(documents), {"question": question, "answer": answer}
        return _shown(self._post("/v1/trace", body | self._with_threshold(options), given), given)

    def repair(
        self, question: str | None, documents: Iterable[DocumentLike], answer: str, **options: Any
    ) -> Result:
        """The same, and have it correct or remove the flagged claims."""
        return self.trace(question, documents, answer, **options, repair=True)

    def rerank(self, question: str, documents: Iterable[DocumentLike]) -> list[RankedDocument]:
        """Order the documents by how likely each is to answer the question."""
        given = as_documents(documents)
        return [
            RankedDocument(index=hit["index"], id=given[hit["index"]].id, relevance=hit["relevance_score"])
            for hit in self._post("/v1/rerank", {"query": question}, given)["results"]
        ]

    def _chat(self, question: str, max_new_tokens: int, **options: Any) -> dict[str, Any]:
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise InputError(f"A server does not take {unknown[0]}. It takes: {', '.join(_OPTIONS)}.")
        asked = {"messages": [{"role": "user", "content": question}], "max_tokens": max_new_tokens}
        return asked | self._with_threshold(options)

    def _with_threshold(self, options: dict[str, Any]) -> dict[str, Any]:
        is_left_out = options.get("flag_below") is None and self._flag_below is not None
        return options | {"flag_below": self._flag_below} if is_left_out else options

    def _streamed(self, body: dict[str, Any], given: tuple[Document, ...]) -> Iterator[str | Claim | Result]:
        lists: dict[str, list[Any]] = {"claims": [], "spans": []}  # each entry is sent only once
        with self._reply("/v1/chat/completions", body, given) as response:
            for line in response.iter_lines():
                event = json.loads(line.removeprefix("data:")) if line.startswith("data: {") else {}
                if "error" in event:
                    raise HeadtraceError(event["error"]["message"])
                delta = event["choices"][0]["delta"] if event.get("choices") else {}
                if delta.get("content"):
                    yield delta["content"]
                provenance = delta.get("provenance") or {}
                lists = {key: entries + (provenance.get(key) or []) for key, entries in lists.items()}
                yield from map(Claim.model_validate, provenance.get("claims") or ())
                if "answer" in provenance:
                    # Where the check failed on the way, the claims so far must not pass for all of them.
                    yield _shown(provenance if provenance.get("error") else provenance | lists, given)
                    return
        raise HeadtraceError(f"The stream from {self.url} ended before its result. Ask again.")

    def _post(self, path: str, body: dict[str, Any], documents: tuple[Document, ...]) -> Any:
        with self._reply(path, body, documents) as response:
            return json.loads(response.read())

    @contextmanager
    def _reply(
        self, path: str, body: dict[str, Any], documents: tuple[Document, ...]
    ) -> Iterator[httpx.Response]:
        # In ASCII, so that any text can be sent.
        content = json.dumps(body | {"documents": list(map(vars, documents))})
        url, headers = self.url + path, {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                with httpx.stream(
                    "POST", url, content=content, headers=headers, timeout=self._timeout
                ) as response:
                    if response.is_success:
                        yield response
                        return
                    response.read()
            except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
                raise HeadtraceError(
                    f"No answer from {self.url}: {error}. Is headtrace serve running there?"
                ) from error
            wait = response.headers.get("Retry-After", "")
            if response.status_code != 429 or not wait.isdecimal() or time.monotonic() + int(wait) > deadline:
                raise _refused(response)
            time.sleep(max(int(wait), 1))


def _shown(fields: dict[str, Any], documents: tuple[Document, ...]) -> Result:
    """A result and its drafts, with the whole documents that their JSON lacks."""
    result = Result.model_validate(fields)
    draft: Result | None = result
    while draft:
        draft = with_documents(draft, documents).draft
    return result


def _refused(response: httpx.Response) -> HeadtraceError:
    try:
        fault = response.json()["error"]
        kind = PromptTooLongError if fault["code"] == "context_length_exceeded" else InputError
        return (kind if response.status_code in (400, 413) else HeadtraceError)(fault["message"])
    except (ValueError, KeyError, TypeError):
        return HeadtraceError(f"{response.url} answered {response.status_code}. Is that a headtrace server?")
