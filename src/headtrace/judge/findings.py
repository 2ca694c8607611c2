"""What the judge finds in one pass, before it becomes part of a result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from headtrace.judge.diagnosis import Candidate
from headtrace.judge.support.weights import risk_of_claims
from headtrace.results import Claim, DocumentUse, Span


@dataclass(frozen=True)
class Findings:
    """Offsets and indices count the answer and the documents that the pass read."""

    spans: list[Span]
    documents: list[DocumentUse]
    claims: list[Claim] = field(default_factory=list)
    checker: str | None = None
    further_claims: float = 0.0  # how much each claim after the worst adds to the risk
    review_error: str | None = None
    candidates: list[Candidate] = field(default_factory=list)  # for the diagnosis

    @property
    def risk(self) -> float:
        """Of a whole answer."""
        return risk_of_claims(self.claims, self.further_claims)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of consecutive parts of one answer, on the same documents."""
        documents = [
            DocumentUse(
                index=uses[0].index,
                id=uses[0].id,
                relevance=max(use.relevance for use in uses),
                used=any(use.used for use in uses),
            )
            for uses in zip(*(part.documents for part in parts), strict=True)
        ]
        return cls(
            [span for part in parts for span in part.spans],
            documents,
            [claim for part in parts for claim in part.claims],
            next((part.checker for part in parts if part.checker), None),
            parts[-1].further_claims,
            next((part.review_error for part in parts if part.review_error), None),
            [candidate for part in parts for candidate in part.candidates],
        )
