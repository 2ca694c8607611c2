"""For documents larger than the window: read only the passages that BM25 ranks first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from headtrace.errors import InputError
from headtrace.request import Request
from headtrace.results import Citation, Claim, DocumentUse, Result, Span, StressedText, Words
from headtrace.results.types import showing
from headtrace.text.documents import Document, Place
from headtrace.text.search import bm25_scores
from headtrace.text.sentences import split_sentences
from headtrace.text.stress import Stressed

_Part = TypeVar("_Part", Span, Claim)
_PASSAGE = 700  # characters; a longer sentence is still kept whole


@dataclass(frozen=True)
class ChosenPassages:
    """A request on the passages that will be read, and the way back to the caller's documents."""

    request: Request
    originals: tuple[Document, ...]
    places: list[Place] | None = None  # of the passages; None where the documents are read whole

    @classmethod
    def of(cls, request: Request) -> Self:
        """The `top_k` best for the question and any given answer, in the documents' order."""
        documents = request.documents
        if request.top_k is None:
            return cls(request, documents)
        places, passages = [], []
        for at, document in enumerate(documents):
            for start, end in passage_ranges(document.text):
                places.append(Place(at, start, end))
                passages.append(replace(document, text=document.text[start:end], pages=()))
        texts = [f"{passage.title or ''}\n{passage.text}" for passage in passages]
        scores = bm25_scores(f"{request.question}\n{request.answer or ''}", texts)
        best = sorted(sorted(range(len(places)), key=lambda at: -scores[at])[: request.top_k])
        chosen = [places[at] for at in best]
        focus = _narrowed(request.focus, chosen) if isinstance(request.focus, tuple) else request.focus
        narrowed = replace(request, documents=tuple(passages[at] for at in best), focus=focus)
        return cls(narrowed, documents, chosen)

    def restored(self, result: Result) -> Result:
        """The result on the passages, in terms of the documents. One that was not read has relevance 0."""
        if self.places is None:
            return result
        claims = [
            self._recited(claim).model_copy(update={"spans": list(map(self._recited, claim.spans))})
            for claim in result.claims()
        ]
        documents = [
            DocumentUse(index=at, id=document.id, relevance=0, used=False)
            for at, document in enumerate(self.originals)
        ]
        for place, passage in zip(self.places, result.documents, strict=True):
            own = documents[place.document]
            own.relevance, own.used = max(own.relevance, passage.relevance), own.used or passage.used
        changed = {
            "spans": list(map(self._recited, result.spans)),
            "judged_claims": claims,
            "documents": documents,
            "stressed": list(map(self._moved_stress, result.stressed)),
            "draft": result.draft and self.restored(result.draft),
        }
        return showing(result.model_copy(update=changed), self.originals)

    def _recited(self, part: _Part) -> _Part:
        moved = {key: list(map(self._moved, getattr(part, key))) for key in ("citations", "conflicts")}
        return part.model_copy(update=moved)

    def _moved(self, citation: Citation) -> Citation:
        assert self.places is not None
        at, shift, _ = self.places[citation.document]
        start, end = citation.start + shift, citation.end + shift
        words = citation.words and Words(start=citation.words.start + shift, end=citation.words.end + shift)
        moved = {"document": at, "start": start, "end": end, "words": words}
        return citation.model_copy(update=moved | {"page": self.originals[at].page_at(start)})

    def _moved_stress(self, part: StressedText) -> StressedText:
        assert self.places is not None
        at, shift, _ = self.places[part.document]
        return StressedText(document=at, start=part.start + shift, end=part.end + shift, weight=part.weight)


def _narrowed(parts: Sequence[Stressed], places: Sequence[Place]) -> tuple[Stressed, ...]:
    """What is stressed in the documents, as parts of the passages."""
    inside = tuple(
        Stressed(number, max(part.start, start) - start, min(part.end, end) - start, part.weight)
        for number, (at, start, end) in enumerate(places)
        for part in parts
        if part.document == at and part.start < end and start < part.end
    )
    if parts and not inside:
        raise InputError("Nothing that focus names is among the retrieved passages. Raise top_k.")
    return inside


def passage_ranges(text: str) -> Iterator[tuple[int, int]]:
    """Runs of whole sentences, each about a paragraph long."""
    passage = None
    for start, end in split_sentences(text):
        if passage and end - passage[0] > _PASSAGE:
            yield passage
            passage = None
        passage = (passage[0] if passage else start, end)
    if passage:
        yield passage
