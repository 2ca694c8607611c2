"""For Haystack: a generator and a ranker. Those made from a name or an address can be serialised."""

from dataclasses import replace
from typing import Any, Self

from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import InputError, needs_extra
from headtrace.integrations.common import best, document_of, findings, summary_of, tracer_from, with_metadata
from headtrace.results import Claim, Result

with needs_extra("haystack", "The Haystack adapter"):
    from haystack import Document, GeneratedAnswer, component, default_from_dict, default_to_dict


class _Component:
    def __init__(self, tracer: Any, **settings: Any) -> None:
        self._source, self._settings, self._tracer = tracer, settings, None

    def warm_up(self) -> None:
        """Load the model, unless it is loaded already."""
        self._tracer = self._tracer or tracer_from(self._source)

    def to_dict(self) -> dict[str, Any]:
        """Serialise the component, which must have been made from a name or an address."""
        if not isinstance(self._source, str):
            raise InputError(
                "A tracer in memory cannot be serialised. Give a model's name or a server's address."
            )
        return default_to_dict(self, tracer=self._source, **self._settings)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Make a component from what `to_dict` gave."""
        return default_from_dict(cls, data)

    def _ready(self) -> Any:
        self.warm_up()
        return self._tracer


@component
class ProvenanceGenerator(_Component):
    """Answers from documents. `options` go to `Tracer.ask`. Each answer lists the documents that it used."""

    def __init__(self, tracer: Any = DEFAULT_MODEL, options: dict[str, Any] | None = None) -> None:
        _Component.__init__(self, tracer, options=options or {})  # @component copies the class, so no super()

    @component.output_types(
        replies=list[str],
        answers=list[GeneratedAnswer],
        provenance=Result,
        claims=list[Claim],
        outcome=str,
        risk=float | None,
        checker=str | None,
    )
    def run(self, query: str, documents: list[Document]) -> dict[str, Any]:
        """Give the answer as `replies` and `answers`, with its provenance, outcome, claims and risk."""
        read = [document_of(document.content, document.id, document.meta) for document in documents]
        result = self._ready().ask(query, read, **self._settings["options"])
        with_metadata(result, [document.meta for document in documents])
        cited = {citation.document for claim in result.claims() for citation in claim.citations}
        used = [documents[use.index] for use in result.documents if use.used or use.index in cited]
        stored = result.model_dump(mode="json")
        meta = {"provenance": stored, "claims": stored["claims"]} | summary_of(result)
        answer = GeneratedAnswer(result.answer, query, used, meta)
        return {"replies": [result.answer], "answers": [answer], **findings(result)}


@component
class HeadtraceRanker(_Component):
    """Orders documents and keeps the first `top_k`, as copies with their relevance as the score."""

    def __init__(self, tracer: Any = DEFAULT_MODEL, top_k: int | None = None) -> None:
        _Component.__init__(self, tracer, top_k=top_k)

    @component.output_types(documents=list[Document])
    def run(self, query: str, documents: list[Document], top_k: int | None = None) -> dict[str, Any]:
        """Give the documents, best first. A `top_k` here overrides the ranker's own."""
        read = [document_of(document.content, document.id, document.meta) for document in documents]
        ranked = best(self._ready(), query, read, self._settings["top_k"] if top_k is None else top_k)
        return {"documents": [replace(documents[entry.index], score=entry.relevance) for entry in ranked]}
