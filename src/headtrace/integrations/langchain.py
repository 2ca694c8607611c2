"""For LangChain: a runnable that answers with provenance, and a document compressor."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field, field_validator

from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import InputError, needs_extra
from headtrace.integrations.common import best, document_of, findings, tracer_from, with_metadata

with needs_extra("langchain", "The LangChain adapter"):
    from langchain_core.documents import BaseDocumentCompressor, Document
    from langchain_core.runnables import Runnable


def _converted(document: Document) -> Any:
    return document_of(document.page_content, document.id, document.metadata)


class ProvenanceRunnable(Runnable):
    """From `{"question", "documents"}` to the same with `"answer"` and `"provenance"`, a `Result`.

    The result's `"outcome"`, `"claims"`, `"risk"` and `"checker"` are keys of the output too. `"input"` and
    `"context"` are accepted as the keys of the input. `options`, such as `check`, go to `Tracer.ask`.
    """

    def __init__(self, tracer: Any = DEFAULT_MODEL, **options: Any) -> None:
        self._tracer, self._options = tracer_from(tracer), options

    def invoke(self, input: Mapping[str, Any], config: Any = None, **options: Any) -> dict[str, Any]:
        """Answer one question. `options` override those that the runnable was made with."""
        return self._call_with_config(self._answer, input, config, options=options)

    def _answer(self, given: Mapping[str, Any], options: dict[str, Any]) -> dict[str, Any]:
        fields = given if isinstance(given, Mapping) else {}
        question = fields.get("question", fields.get("input"))
        documents = fields.get("documents", fields.get("context"))
        if question is None or documents is None or isinstance(documents, str):
            raise InputError(
                'Give {"question": text, "documents": a list}, with the documents not yet joined.'
            )
        items = list(documents)
        read = [_converted(item) if isinstance(item, Document) else item for item in items]
        metadata: list[Any] = [item.metadata if isinstance(item, Document) else {} for item in items]
        result = with_metadata(
            self._tracer.ask(question, read, **self._options | options), metadata, first_page=0
        )
        return {**given, "answer": result.answer, **findings(result)}


class HeadtraceCompressor(BaseDocumentCompressor):
    """Orders documents and keeps the first `top_n`, as copies with a `relevance_score` in their metadata."""

    tracer: Any = Field(DEFAULT_MODEL, validate_default=True)
    top_n: int | None = None

    _resolved = field_validator("tracer")(tracer_from)

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Any = None
    ) -> list[Document]:
        """Rank the documents for the query. Their text is never shortened."""
        kept = []
        for ranked in best(self.tracer, query, list(map(_converted, documents)), self.top_n):
            metadata = documents[ranked.index].metadata | {"relevance_score": ranked.relevance}
            kept.append(documents[ranked.index].model_copy(update={"metadata": metadata}))
        return kept
