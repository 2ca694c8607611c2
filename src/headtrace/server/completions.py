"""Chat completions in OpenAI's format. A whole message is its stream's deltas, joined."""

import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

from headtrace.results import Claim, Result
from headtrace.results.support import has_support
from headtrace.results.types import shown_documents, with_found_texts
from headtrace.server.answering import Answerer
from headtrace.server.logprobs import Logprobs
from headtrace.server.wire import ChatRequest
from headtrace.server.work import Channel

Delta = dict[str, Any]


class Deltas:
    """Turns one answer into deltas. Entries of lists carry an `index`, by which clients join them."""

    def __init__(self, send: Callable[[Delta], None], markers: bool, numbered: int, marks: bool) -> None:
        self._send, self._markers, self._numbered, self._marks = send, markers, numbered, marks
        self.sent = self._judged = 0  # characters of the answer
        self._thought = 0  # characters of the reasoning
        self._claims = self._closed = 0  # how many claims were sent, and where the last one ends
        self._added = self._spans = self._links = 0  # characters of markers, spans and annotations so far

    def thought(self, reasoning: str) -> None:
        if more := reasoning[self._thought :]:
            self._send({"reasoning_content": more})
            self._thought = len(reasoning)

    def grew(self, text: str) -> None:
        # With markers, a sentence waits for its own: its end shows only once the next has begun.
        self._write(text, self.sent if self._markers or self._marks else len(text))

    def judged(self, result: Result, end: int) -> None:
        self.thought(result.reasoning or "")
        for claim in result.claims():
            if self._closed < claim.end <= end:
                self._write(result.answer, claim.end)
                self._close(result, claim)

    def finish(self, result: Result) -> None:
        self.judged(result, len(result.answer))
        self._write(result.answer, len(result.answer))
        # Clients join deltas, so what was sent already must not come again.
        spans = self._new_spans(result, len(result.answer))
        rest = {"spans": spans, "claims": [] if has_support(result) else None}
        self._send({"provenance": result.model_dump(mode="json") | rest})

    def _write(self, text: str, end: int) -> None:
        if end > self.sent:
            start, self.sent = self.sent, end
            self._send({"content": text[start:end]})

    def _close(self, result: Result, claim: Claim) -> None:
        # Only a supported claim has citations, so no marker or link vouches for a flagged one.
        cited, links = sorted({citation.document for citation in claim.citations}), []
        for document in (shown_documents(result)[at] for at in cited):
            if document.url:
                place = {"start_index": claim.start + self._added, "end_index": claim.end + self._added}
                link = place | {"title": document.title or document.url, "url": document.url}
                links.append({"index": self._links, "type": "url_citation", "url_citation": link})
                self._links += 1
        # A front end that has numbered its sources itself shows them by those numbers.
        ids = {at: str(result.documents[at].id) for at in cited}
        labels = dict.fromkeys(
            ids[at] if at < self._numbered and ids[at].isdecimal() else at + 1 for at in cited
        )
        marker = " " + "".join(f"[{label}]" for label in labels) if cited and self._markers else ""
        marker += f" [{claim.support}]" if claim.is_flagged and self._marks else ""
        self._added += len(marker)
        provenance = {"spans": self._new_spans(result, claim.end)}
        if claim.support:
            provenance["claims"] = [{"index": self._claims} | claim.model_dump(mode="json")]
            self._claims += 1
        self._closed = claim.end
        news = any(provenance.values()) and provenance
        delta = {"content": marker, "annotations": links, "provenance": news}
        if delta := {key: value for key, value in delta.items() if value}:
            self._send(delta)

    def _new_spans(self, result: Result, end: int) -> list[dict[str, Any]]:
        spans = [span for span in result.spans if self._judged <= span.start < end]
        first, self._spans = self._spans, self._spans + len(spans)
        self._judged = max([end, *(span.end for span in spans)])
        return [{"index": at} | span.model_dump(mode="json") for at, span in enumerate(spans, first)]


def complete(
    answerer: Answerer,
    bodies: Sequence[ChatRequest],
    count: Callable[[Result, str], None],
    channel: Channel,
    reshape: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> None:
    """Send each chunk of a stream or, for a plain request, one whole completion.

    Several `bodies` differ only in their messages. `reshape` puts what is sent into another route's format.
    """
    model, first = answerer.tracer.model.name, bodies[0]
    about = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
    markers = answerer.settings.citation_markers if first.citation_markers is None else first.citation_markers
    choices, read, written, marks = [], 0, 0, answerer.settings.on_unsupported == "mark"

    def send(choices: list[dict[str, Any]], **more: Any) -> None:
        kind = "chat.completion.chunk" if first.stream else "chat.completion"
        channel.send(reshape(about | {"object": kind, "choices": choices} | more))

    def add(
        index: int, said: list[Delta], logprobs: Logprobs, delta: Delta, reason: str | None = None
    ) -> None:
        if first.stream:
            choice = {"index": index, "finish_reason": None}
            if not said:  # apart, since OpenAI's helper would count a new choice's first logprobs twice
                send([choice | {"delta": {"role": "assistant", "content": ""}}])
            tokens = logprobs.up_to(deltas.sent)
            send(
                [
                    choice
                    | {"delta": delta, "finish_reason": reason}
                    | ({"logprobs": {"content": tokens}} if tokens else {})
                ]
            )
        said.append(delta)

    for index, (body, number) in enumerate(product(bodies, range(first.n))):
        said: list[Delta] = []
        logprobs = Logprobs(answerer.tracer.pipeline.backend.prompt_format)
        deltas = Deltas(partial(add, index, said, logprobs), markers, body.conversation.numbered, marks)
        response = answerer.answer(body, number, channel, deltas if body.stream else None, logprobs.chosen)
        result = with_found_texts(response.result, body.conversation.found)
        if result.abstained:  # the tokens would give away what was withheld
            logprobs.chosen.clear()
        deltas.finish(result)
        add(index, said, logprobs, {}, reason := "length" if response.draft.is_cut_short else "stop")
        count(result, str(about["id"]))
        read += 0 if number else len(response.draft.observation.prompt.ids)
        written += response.tokens
        tokens = {"content": logprobs.up_to(deltas.sent)} if body.logprobs or body.top_logprobs else None
        choices.append(
            {"index": index, "message": _message(said, result), "logprobs": tokens, "finish_reason": reason}
        )
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    if not first.stream or first.stream_options.include_usage:
        send([] if first.stream else choices, usage=usage)


def _message(deltas: list[Delta], result: Result) -> dict[str, Any]:
    links = [link for delta in deltas for link in delta.get("annotations", ())]
    return {
        "role": "assistant",
        "content": "".join(delta.get("content", "") for delta in deltas),
        "reasoning_content": result.reasoning,
        "annotations": [{key: value for key, value in link.items() if key != "index"} for link in links],
        "provenance": result.model_dump(mode="json"),
    }
