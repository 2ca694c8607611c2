"""What `ask` and `trace` return. Offsets count code points of the caller's strings, end-exclusive."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from headtrace.text.documents import Document

if TYPE_CHECKING:
    from rich.console import RenderableType

Source = Literal["context", "both", "memory", "unsure"]
Support = Literal["supported", "contradicted", "unsupported", "no_claim"]
Outcome = Literal["passed", "flagged", "not_checked"]
Diagnosis = Literal["retrieval", "generation"]
Narrowed = Literal["documents", "history", "question", "answer"]


def _only_if_any(default: Any) -> Any:
    """A field that the JSON leaves out while it has this default."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Words(BaseModel):
    """The exact words inside a cited sentence, as offsets into the document."""

    start: int
    end: int


class Citation(BaseModel):
    """One sentence of one document: `documents[document][start:end] == quote`."""

    document: int
    id: str | int | None
    start: int
    end: int
    quote: str
    score: float
    words: Words | None = None
    # These two are in the JSON only where they apply.
    page: int | None = _only_if_any(None)  # of a PDF, from 1
    # With `verify`: how far the span's log-probability falls without this sentence.
    fall: float | None = _only_if_any(None)


class Span(BaseModel):
    """A phrase that carries some of the answer's information: `answer[start:end] == text`."""

    start: int
    end: int
    text: str
    source: Source
    p_context: float
    citations: list[Citation]
    conflicts: list[Citation]


class DocumentUse(BaseModel):
    """How likely a document is to answer the question, and whether the answer drew on it."""

    index: int
    id: str | int | None
    relevance: float
    used: bool
    # These are in the JSON only for a document that was found inside a chat's messages.
    text: str | None = _only_if_any(None)
    title: str | None = _only_if_any(None)
    # Only from an adapter: the file and the page in the framework's metadata, under the framework's keys.
    metadata: dict[str, str | int] | None = Field(default=None, exclude_if=lambda metadata: not metadata)


class RankedDocument(BaseModel):
    """One document of `rerank`. `index` is its place in the caller's list."""

    index: int
    id: str | int | None
    relevance: float


class StressedText(BaseModel):
    """A range of a document that `focus` turned the heads towards. `weight` is above 0, and at most 1."""

    document: int
    start: int
    end: int
    weight: float


class Fault(BaseModel):
    """Words that the documents do not back, as offsets into the answer."""

    start: int
    end: int


class Marker(BaseModel):
    """A citation marker that the answer itself has, such as `[1]`, with its offsets into the answer."""

    start: int
    end: int
    document: int | None  # None where there is no such document
    is_right: bool  # whether that document backs the claim


class Repair(BaseModel):
    """One change to the draft: `draft.answer[start:end] == before` gave way to `after`."""

    kind: Literal["corrected", "shortened", "removed"]
    start: int
    end: int
    before: str
    after: str


class Claim(BaseModel):
    """A sentence of the answer, and whether the documents back it.

    `support` and `p_supported` are None in a result that was stored before claims were judged. Its
    `citations` are then the best sources of its spans.
    """

    start: int
    end: int
    text: str
    spans: list[Span]
    citations: list[Citation]  # sentences that support it, best first
    support: Support | None = None
    p_supported: float | None = None
    conflicts: list[Citation] = []  # sentences that contradict it
    faults: list[Fault] = []
    # These three are in the JSON only where they apply.
    evidence: list[Citation] = _only_if_any([])  # of a flagged claim: the sentences that bear on it most
    markers: list[Marker] = _only_if_any([])
    reviewed_by: str | None = _only_if_any(None)  # the model that gave a second opinion

    @property
    def is_flagged(self) -> bool:
        """Whether it is contradicted or unsupported."""
        return self.support in ("contradicted", "unsupported")


class Result(BaseModel):
    """An answer with its provenance. `model` names the model that judged it."""

    model_config = ConfigDict(serialize_by_alias=True)

    model: str
    question: str
    answer: str
    spans: list[Span]
    documents: list[DocumentUse]
    # Read it through `claims()`, which had that name before the JSON did.
    judged_claims: list[Claim] | None = Field(default=None, alias="claims")
    risk: float | None = None  # the probability that some claim is contradicted or unsupported
    checker: str | None = None  # the entailment model, or None where only heads judged
    # The precision of the model that judged, such as "int8". It is in the JSON only where it is known.
    dtype: str | None = _only_if_any(None)
    # Why the answer was not checked. `risk` is then None. It is in the JSON only where there is one.
    error: str | None = _only_if_any(None)
    # What the model thought first. It is never judged. A given answer still holds it, and offsets count it.
    reasoning: str | None = None
    # What the observer could not read whole. It is in the JSON only where there is any.
    narrowed: list[Narrowed] = _only_if_any([])
    # What `focus` stressed. It is in the JSON only where there is any.
    stressed: list[StressedText] = _only_if_any([])
    # These five are in the JSON only where they apply.
    flag_below: float | None = _only_if_any(None)  # the threshold, where it is not the profile's own
    p_answerable: float | None = _only_if_any(None)  # that the documents hold an answer to the question
    diagnosis: Diagnosis | None = _only_if_any(None)  # whose fault a flagged answer or a refusal is
    missed: list[Citation] = _only_if_any([])  # sentences that answer the question, and were not used
    review_error: str | None = _only_if_any(None)  # why the reviewer gave no opinion on some claim
    # These three are in the JSON only where `require_context`, `trust` or a repair has replaced an answer.
    repairs: list[Repair] = _only_if_any([])
    abstained: bool = _only_if_any(False)
    draft: "Result | None" = _only_if_any(None)

    # The views show whole documents; the JSON holds only quotes, so a result read from JSON has none.
    _texts: tuple[Document, ...] = PrivateAttr(default=())

    @property
    def outcome(self) -> Outcome:
        """What a gate goes by. A withheld answer never passes."""
        # Nothing was checked of reasoning alone, or of signs without a word.
        is_unread = (self.reasoning or self.answer.strip()) and not (self.abstained or self.claims())
        if self.risk is None or is_unread:
            return "not_checked"
        return "flagged" if self.abstained or any(claim.is_flagged for claim in self.claims()) else "passed"

    def claims(self) -> list[Claim]:
        """The answer by sentences. One that joins several documents cites each."""
        from headtrace.text.sentences import split_sentences

        if self.judged_claims is not None:
            return list(self.judged_claims)
        claims = []
        for start, end in split_sentences(self.answer):
            spans = [span for span in self.spans if start < span.end and span.start < end]
            best = [span.citations[0] for span in spans if span.source in ("context", "both")]
            cited = list({(citation.document, citation.start): citation for citation in best}.values())
            text = self.answer[start:end]
            claims.append(Claim(start=start, end=end, text=text, spans=spans, citations=cited))
        return claims

    def assert_supported(self) -> None:
        """For tests: raise an `AssertionError` that shows each flagged claim with its evidence.

        An answer that was withheld or not checked fails too.
        """
        __tracebackhide__ = True  # pytest then points at the caller's line
        from headtrace.results.support import failure_report

        if self.outcome != "passed":
            raise AssertionError(failure_report(self))

    def __eq__(self, other: object) -> bool:
        # A result equals its own JSON round trip, which lacks the documents' texts.
        return isinstance(other, Result) and self.model_dump() == other.model_dump()

    # The views import these types, so each is imported only when it is used.

    def to_html(self) -> str:
        """Return a page that works offline, where choosing a span shows its source. Save it as UTF-8."""
        from headtrace.results.html import page

        return page(self)

    def _repr_html_(self) -> str:
        from headtrace.results.html import notebook

        return notebook(self)

    def __rich__(self) -> "RenderableType":
        from headtrace.results.terminal import TerminalView

        return TerminalView(self)

    def __str__(self) -> str:
        from headtrace.results.terminal import plain

        return plain(self)


def with_documents(result: Result, documents: Sequence[Document]) -> Result:
    """Give a result the whole documents, for its views."""
    result._texts = tuple(documents)  # noqa: SLF001
    return result


def with_found_texts(result: Result, found: Sequence[Document]) -> Result:
    """Put the last documents' texts into the JSON. They were `found` in messages, so no caller has them."""
    given = len(result.documents) - len(found)
    shown = [
        use.model_copy(update={"text": document.text, "title": document.title})
        for use, document in zip(result.documents[given:], found, strict=True)
    ]
    return result.model_copy(update={"documents": result.documents[:given] + shown})


def shown_documents(result: Result) -> tuple[Document, ...]:
    """The documents that `with_documents` gave it, if any."""
    return result._texts  # noqa: SLF001
