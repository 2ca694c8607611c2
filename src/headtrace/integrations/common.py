"""What the adapters share."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from inspect import signature
from typing import Any

from headtrace.errors import HeadtraceError, InputError, first_line
from headtrace.integrations.remote import RemoteTracer
from headtrace.results import Citation, RankedDocument, Result
from headtrace.text.documents import Document, check_text

_LOG = logging.getLogger("headtrace")
_FILE_KEYS, _PAGE_KEYS = ("source", "file_path", "file_name"), ("page_number", "page", "page_label")


def tracer_from(source: Any, **options: Any) -> Any:
    """A tracer as it is, a server by its address, or a model by its name or folder, with its `options`."""
    if not isinstance(source, str | os.PathLike):
        return source
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        if fixed := sorted(options.keys() - signature(RemoteTracer).parameters.keys()):
            raise InputError(f"A server decides {fixed[0]} for itself. Give that to headtrace serve instead.")
        return RemoteTracer(source, **options)
    from headtrace.answering.tracer import Tracer

    return Tracer.from_pretrained(source, **options)


_loaded = cache(tracer_from)


def shared_tracer(source: Any) -> Any:
    """The same, but a name is loaded only once. Test suites make a new metric for each test."""
    return _loaded(os.fspath(source)) if isinstance(source, str | os.PathLike) else source


def not_checked(question: str, answer: str, cause: str) -> Result:
    """The result of an answer that got no verdicts."""
    return Result(model="", question=question, answer=answer, spans=[], documents=[], claims=[], error=cause)


def scored(tracer: Any, question: str | None, documents: Any, answer: str) -> tuple[float, Result]:
    """A metric's score, which is the share of the claims that are not flagged, and the result behind it.

    An answer that was not checked scores 0. An error is not raised, since RAGAS would leave that answer out
    of its mean.
    """
    try:
        if not check_text(answer, "The answer").strip():
            raise InputError("The answer is empty.")
        result = tracer.trace(question or "", documents, answer, top_k="auto")
    except Exception as error:
        is_expected = isinstance(error, HeadtraceError)
        cause = str(error) if is_expected else f"{type(error).__name__}: {first_line(error)}"
        _LOG.warning("An answer scores 0, because it was not checked. %s", cause, exc_info=not is_expected)
        return 0.0, not_checked("", "", cause)
    if result.outcome != "flagged":
        return float(result.outcome == "passed"), result
    claims = [claim for claim in result.claims() if claim.support != "no_claim"]
    return sum(not claim.is_flagged for claim in claims) / len(claims), result


def document_of(text: str | None, identifier: str | None, metadata: Mapping[str, Any]) -> Document:
    """Only the text and any title reach the model, so offsets count the framework's own text."""
    title, url = (value if isinstance(value := metadata.get(key), str) else None for key in ("title", "url"))
    source = next((str(metadata[key]) for key in _FILE_KEYS if metadata.get(key)), None)
    if not url and source and source.startswith(("http://", "https://")):
        url = source
    return Document(text or "", identifier or source, title, url)


def with_metadata(result: Result, metadata: Sequence[Mapping[str, Any]], first_page: int = 1) -> Result:
    """Note each document's file and page. `first_page` is what the framework's `page` counts from."""
    pages = [_page(own, first_page) for own in metadata]
    for use, own in zip(result.documents, metadata, strict=True):
        kept = {key: own[key] for key in (*_FILE_KEYS, *_PAGE_KEYS) if own.get(key) is not None}
        use.metadata = {
            key: value if isinstance(value, int) else str(value) for key, value in kept.items()
        } or None
    for citation in _citations_in(result):
        citation.page = citation.page or pages[citation.document]
    if result.draft:
        with_metadata(result.draft, metadata, first_page)
    return result


def _citations_in(result: Result) -> Iterator[Citation]:
    """Every quoted sentence. Read from JSON, a claim's spans are copies of the result's."""
    yield from result.missed
    spans = list(result.spans)
    for claim in result.judged_claims or ():
        yield from (*claim.citations, *claim.conflicts, *claim.evidence)
        spans += claim.spans
    for span in spans:
        yield from (*span.citations, *span.conflicts)


def _page(metadata: Mapping[str, Any], first_page: int) -> int | None:
    for key in _PAGE_KEYS:
        # Some vector stores give every number back as a float.
        if (number := str(metadata.get(key)).removesuffix(".0")).isdecimal():
            return int(number) + (1 - first_page if key == "page" else 0)
    return None


def findings(result: Result) -> dict[str, Any]:
    """Return the result as `provenance`, beside the parts of it on which a pipeline most often branches."""
    return {"provenance": result, "claims": result.claims()} | summary_of(result)


def summary_of(result: Result) -> dict[str, Any]:
    """An answer that was not checked has no flagged claim either, so only `outcome` says that it passed."""
    return {"outcome": result.outcome, "risk": result.risk, "checker": result.checker}


def best(tracer: Any, query: str, documents: list[Document], count: int | None) -> list[RankedDocument]:
    """The `count` most relevant documents, best first, or all of them for None."""
    if count is not None and count < 1:
        raise InputError(f"Cannot keep {count} documents. Give 1 or more, or None for all.")
    return tracer.rerank(query, documents)[:count] if documents else []
