"""For documents larger than the window: a request on some of their passages, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from headtrace.answering.choosing import chosen_excerpts, warn_of_choice
from headtrace.backends.backend import Backend
from headtrace.backends.seams import Scorer
from headtrace.errors import InputError
from headtrace.request import Request
from headtrace.results import Citation, Claim, DocumentUse, Result, Span, StressedText, Words
from headtrace.results.types import showing
from headtrace.text.documents import Document
from headtrace.text.excerpts import Excerpt
from headtrace.text.stress import Stressed

_Part = TypeVar("_Part", Span, Claim)


@dataclass(frozen=True)
class ChosenPassages:
    """A request on the passages that will be read, and the way back to the caller's documents."""

    request: Request
    originals: tuple[Document, ...]
    places: list[Excerpt] | None = None  # of the passages; None where the documents are read whole

    @classmethod
    def of(cls, request: Request, backend: Backend | None = None, retriever: Scorer | None = None) -> Self:
        """Those that the request's `top_k` asks for, in the documents' order."""
        documents = request.documents
        if (chosen := chosen_excerpts(request, backend, retriever)) is None:
            return cls(request, documents)
        if backend and request.top_k == "auto":
            warn_of_choice(request, backend, f"only the documents' best passages ({len(chosen)}) are read")
        focus = _narrowed(request.focus, chosen) if isinstance(request.focus, tuple) else request.focus
        narrowed = replace(
            request, documents=tuple(place.cut_from(documents) for place in chosen), focus=focus
        )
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
            "narrowed": ["documents"] if self.request.top_k == "auto" else result.narrowed,
            "draft": result.draft and self.restored(result.draft),
        }
        return showing(result.model_copy(update=changed), self.originals)

    def _recited(self, part: _Part) -> _Part:
        moved = {key: list(map(self._moved, getattr(part, key))) for key in ("citations", "conflicts")}
        return part.model_copy(update=moved)

    def _moved(self, citation: Citation) -> Citation:
        assert self.places is not None
        place = self.places[citation.document]
        whole, (start, end) = self.originals[place.document], place.in_whole(citation.start, citation.end)
        words = None
        if citation.words:
            first, last = place.in_whole(citation.words.start, citation.words.end)
            words = Words(start=first, end=last) if start <= first else None
        moved = {"document": place.document, "start": start, "end": end, "quote": whole.text[start:end]}
        return citation.model_copy(update=moved | {"words": words, "page": whole.page_at(start)})

    def _moved_stress(self, part: StressedText) -> StressedText:
        assert self.places is not None
        place = self.places[part.document]
        start, end = place.in_whole(part.start, part.end)
        return StressedText(document=place.document, start=start, end=end, weight=part.weight)


def _narrowed(parts: Sequence[Stressed], places: Sequence[Excerpt]) -> tuple[Stressed, ...]:
    """What is stressed in the documents, as parts of the passages."""
    inside = tuple(
        Stressed(number, max(part.start, place.start) + shift, min(part.end, place.end) + shift, part.weight)
        for number, place in enumerate(places)
        for shift in [place.lead - place.start]
        for part in parts
        if part.document == place.document and part.start < place.end and place.start < part.end
    )
    if parts and not inside:
        raise InputError("Nothing that focus names is among the retrieved passages. Raise top_k.")
    return inside
