"""The one way back from what a pass read to the caller's own answer and documents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from headtrace.judge.findings import Findings
from headtrace.results import Citation, Claim, DocumentUse, Fault, Span, StressedText, Words
from headtrace.text.cited_pages import cited_page
from headtrace.text.documents import Document
from headtrace.text.excerpts import Excerpt
from headtrace.text.stress import Stressed

_Part = TypeVar("_Part", Span, Claim)


@dataclass(frozen=True)
class Offsets:
    """A pass read the answer from `shift` on, and these `places` of the documents or else all of each."""

    documents: Sequence[Document] = ()
    places: Sequence[Excerpt] | None = None
    shift: int = 0
    within: "Offsets | None" = None  # where those documents are themselves passages of the caller's

    def restored(self, found: Findings) -> Findings:
        """A document that was not read has relevance 0."""
        spans, claims = list(map(self.moved, found.spans)), list(map(self.moved, found.claims))
        uses = found.documents if self.places is None else unread(self.documents)
        for place, passage in zip(self.places or (), found.documents, strict=False):
            own = uses[place.document]
            own.relevance, own.used = max(own.relevance, passage.relevance), own.used or passage.used
        candidates = [own._replace(citation=self._citation(own.citation, "")) for own in found.candidates]
        found = replace(found, spans=spans, documents=uses, claims=claims, candidates=candidates)
        return self.within.restored(found) if self.within else found

    def moved(self, part: _Part) -> _Part:
        """A span, or a claim with all that is inside it."""
        changed: dict[str, object] = {
            "start": part.start + self.shift,
            "end": part.end + self.shift,
            "citations": [self._citation(own, part.text) for own in part.citations],
            "conflicts": [self._citation(own, part.text) for own in part.conflicts],
        }
        if isinstance(part, Claim):
            faults = [Fault(start=own.start + self.shift, end=own.end + self.shift) for own in part.faults]
            changed |= {"spans": list(map(self.moved, part.spans)), "faults": faults}
            changed["markers"] = [
                own.model_copy(update={"start": own.start + self.shift, "end": own.end + self.shift})
                for own in part.markers
            ]
            changed["evidence"] = [self._citation(own, part.text) for own in part.evidence]
        return part.model_copy(update=changed)

    def stress(self, part: Stressed) -> StressedText:
        if self.places is None:
            return StressedText(**part._asdict())
        place = self.places[part.document]
        start, end = place.in_whole(part.start, part.end)
        return StressedText(document=place.document, start=start, end=end, weight=part.weight)

    def _citation(self, citation: Citation, said: str) -> Citation:
        if self.places is None:
            return citation
        place = self.places[citation.document]
        whole, (start, end) = self.documents[place.document], place.in_whole(citation.start, citation.end)
        words = None
        if citation.words:
            first, last = place.in_whole(citation.words.start, citation.words.end)
            words = Words(start=first, end=last) if start <= first else None
        moved = {"document": place.document, "start": start, "end": end, "quote": whole.text[start:end]}
        return citation.model_copy(
            update=moved | {"words": words, "page": cited_page(whole, start, end, said)}
        )


def unread(documents: Sequence[Document]) -> list[DocumentUse]:
    """What a result says of documents that no pass has read."""
    return [DocumentUse(index=at, id=own.id, relevance=0, used=False) for at, own in enumerate(documents)]
