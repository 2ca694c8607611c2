"""What every view says about a result: its claims, its sentences' labels and its documents' names."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from string import ascii_uppercase

from headtrace.results.pieces import cut
from headtrace.results.support import explained, has_support, judged_part
from headtrace.results.types import (
    Citation,
    Claim,
    DocumentUse,
    Repair,
    Result,
    Source,
    Span,
    shown_documents,
)
from headtrace.text.documents import Document

MEANINGS: dict[Source, str] = {
    "context": "read from the documents",
    "both": "read from the documents, and known without them",
    "memory": "from the model itself, remembered or made up",
    "unsure": "too close to call",
}

_Place = tuple[int, int, int]


@dataclass(frozen=True)
class Phrase:
    """A span with the labels of its sentences: numbers for sources, letters for those that disagree."""

    span: Span
    sources: dict[str, Citation]
    conflicts: dict[str, Citation]

    @property
    def finding(self) -> tuple[Source, frozenset[str]]:
        """Equal for phrases that can share one marker."""
        return self.span.source, frozenset(self.sources | self.conflicts)


@dataclass(frozen=True)
class Statement:
    """A stretch of the answer, with its claim and that claim's sentences, labelled as for a phrase."""

    claim: Claim | None  # None for text that lies between claims
    start: int
    end: int
    pieces: list[tuple[str, bool]]  # its text, and whether each piece is at fault
    sources: dict[str, Citation] = field(default_factory=dict)
    conflicts: dict[str, Citation] = field(default_factory=dict)
    nearest: dict[str, Citation] = field(default_factory=dict)
    wrong_markers: list[str] = field(default_factory=list)  # a sentence on each


@dataclass(frozen=True)
class Change:
    """A repair, with the flagged claims of the draft that called for it."""

    repair: Repair
    start: int  # of its new words, in the repaired answer
    end: int
    claims: list[Claim]


class Outline:
    """A result arranged for reading. A sentence keeps one label however often it is cited."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.has_support = has_support(result)
        self.explained = explained(result)
        self.final = judged_part(result)
        claims = self.explained.claims() if self.has_support else []
        citing: list[Claim | Span] = [*claims, *result.spans]
        self._numbers = _places(citation for part in citing for citation in part.citations)
        self._letters = _places(citation for part in citing for citation in part.conflicts)
        self._names = _names(result)
        self.statements = list(self._statements(claims)) if self.has_support else []
        # Text between claims is worth a card only where the check stopped before it.
        self.cards = [own for own in self.statements if own.claim or self.explained.error]
        self.phrases = [Phrase(span, *self._labelled(span)) for span in result.spans]
        self.missed = _labelled_as("missed", self.explained.missed)
        # Answers often cite with "[1]" themselves, and that must not pass for our finding.
        self.prefix = "source " if re.search(r"\[\d[\d, ]*\]", judged_part(self.explained).answer) else ""

    def _labelled(self, part: Claim | Span) -> tuple[dict[str, Citation], dict[str, Citation]]:
        return (
            {str(self._numbers[_place(citation)] + 1): citation for citation in part.citations},
            {_letter(self._letters[_place(citation)]): citation for citation in part.conflicts},
        )

    def _statements(self, claims: list[Claim]) -> Iterator[Statement]:
        _, final, end = judged_part(self.explained)
        answer = self.explained.answer[: end + len(final)]
        for claim in claims:
            before = answer[end : claim.start].lstrip()
            # A list's "1." goes with its item, but words must not pass for part of a judged claim.
            if any(map(str.isalpha, before)):
                yield Statement(None, claim.start - len(before), claim.start, [(before.rstrip(), False)])
                before = ""
            start, end = claim.start - len(before.rpartition("\n")[2]), claim.end
            faults = [(fault.start - start, fault.end - start, True) for fault in claim.faults]
            pieces = [(text, bool(tags)) for text, tags in cut(answer[start:end], faults)]
            nearest, markers = _labelled_as("nearest", nearest_of(claim)), self._wrong_markers(claim)
            yield Statement(claim, start, end, pieces, *self._labelled(claim), nearest, markers)
        if rest := answer[end:].lstrip():
            yield Statement(None, len(answer) - len(rest), len(answer), [(rest.rstrip(), False)])

    def _wrong_markers(self, claim: Claim) -> list[str]:
        lines = (
            f"{self.explained.answer[own.start : own.end]} cites "
            + (
                "a document that was not given."
                if own.document is None
                else f"{self.name(own.document)}, which does not back this claim."
            )
            for own in claim.markers
            if not own.is_right
        )
        return list(dict.fromkeys(lines))

    def changes(self) -> Iterator[Change]:
        """What a repair did, in the answer's order."""
        flagged = [own for own in self.result.draft.claims() if own.is_flagged] if self.result.draft else []
        shift = 0
        for repair in self.result.repairs:
            claims = [own for own in flagged if own.start < repair.end and repair.start < own.end]
            yield Change(repair, repair.start + shift, repair.start + shift + len(repair.after), claims)
            shift += len(repair.after) - len(repair.before)

    def name(self, document: int) -> str:
        """What a reader calls the document with this index. People count from 1."""
        return self._names.get(document, f"document {document + 1}")

    def where(self, citation: Citation) -> str:
        place = f"page {citation.page}" if citation.page else f"characters {citation.start}-{citation.end}"
        fall = "" if citation.fall is None else f"; without it, log-probability {-citation.fall:+.1f}"
        return f"{self.name(citation.document)}, {place}{fall}"

    def use(self, document: DocumentUse) -> str:
        """Say what a document did for the answer. One that contradicts it must not pass for idle."""
        if any(index == document.index for index, _, _ in self._letters):
            return "used, and disagrees" if document.used else "disagrees"
        return "used" if document.used else "unused"

    def stress(self, document: int) -> str:
        """Say how `focus` treated a document, as in "stressed" or "stressed at 0.25", or return ""."""
        weights = (part.weight for part in self.result.stressed if part.document == document)
        if not (weight := round(max(weights, default=0), 2)):
            return ""
        return "stressed" if weight == 1 else f"stressed at {weight:.2f}"

    def drafts(self) -> list[tuple[str, str]]:
        """The answers that were replaced and are not in `statements`, latest first, each with its fate."""
        drafts, result = [], self.explained if self.has_support else self.result
        while result.draft:
            if not result.repairs:  # `changes` tells of that draft
                drafts.append(("Withheld" if result.abstained else "Unsteered", result.draft.answer))
            result = result.draft
        return drafts

    def marker(self, phrase: Phrase) -> str:
        """Say a phrase's verdict without colour: `[1]`, `[both: 1]`, `[memory] (A disagrees)`."""
        verdict = phrase.span.source
        numbers = ",".join(phrase.sources)
        if not numbers:
            marker = f"[{verdict}]"
        elif verdict == "context":
            marker = f"[{self.prefix}{numbers}]"
        else:
            marker = f"[{verdict}: {numbers}]"
        return f"{marker} {disagreement(phrase)}".rstrip()

    def markers(self) -> list[str]:
        """One for each phrase. In a run of like phrases, all but the last are empty."""
        return [
            "" if following and following.finding == phrase.finding else self.marker(phrase)
            for phrase, following in zip_longest(self.phrases, self.phrases[1:])
        ]

    def answer(self) -> list[tuple[str, int | None, str]]:
        """Return the answer as (text, index of its phrase, marker)."""
        markers, shift = self.markers(), self.final.start
        ranges = [(span.start - shift, span.end - shift, at) for at, span in enumerate(self.result.spans)]
        return [
            (text, indices[0], markers[indices[0]]) if indices else (text, None, "")
            for text, indices in cut(self.final.answer, ranges)
        ]


def nearest_of(claim: Claim) -> list[Citation]:
    """A flagged claim's evidence. Beside a conflict, only the very nearest sentence can add anything."""
    conflicts = set(map(_place, claim.conflicts))
    return [own for own in claim.evidence[: 1 if conflicts else None] if _place(own) not in conflicts]


def disagreement(phrase: Phrase) -> str:
    """Name the sentences that conflict with a phrase, as in `(A, B disagree)`, or return ""."""
    if not phrase.conflicts:
        return ""
    return f"({', '.join(phrase.conflicts)} {'disagrees' if len(phrase.conflicts) == 1 else 'disagree'})"


def _place(citation: Citation) -> _Place:
    return citation.document, citation.start, citation.end


def _labelled_as(role: str, citations: Iterable[Citation]) -> dict[str, Citation]:
    """These get no number or letter, since they neither back the answer nor contradict it."""
    return {f"{role}:{own.document}:{own.start}:{own.end}": own for own in citations}


def _places(citations: Iterable[Citation]) -> dict[_Place, int]:
    return {place: order for order, place in enumerate(dict.fromkeys(map(_place, citations)))}


def _letter(order: int) -> str:
    """Count as spreadsheet columns do: A to Z, then AA."""
    rest, last = divmod(order, len(ascii_uppercase))
    return (_letter(rest - 1) if rest else "") + ascii_uppercase[last]


def _names(result: Result) -> dict[int, str]:
    texts = dict(enumerate(shown_documents(result)))
    names = {}
    for use in result.documents:
        title = (texts.get(use.index, Document("")).title or "").strip()
        identifier = f"id {use.id}" if isinstance(use.id, int) else (use.id or "").strip()
        both = title and identifier and title != identifier
        names[use.index] = f"{title} ({identifier})" if both else title or identifier
    # Chunks of one file often share a name.
    counts = Counter(names.values())
    return {
        index: name if counts[name] == 1 else f"{name} (document {index + 1})"
        for index, name in names.items()
        if name
    }
