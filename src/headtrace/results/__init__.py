"""The result types, and how they show in a terminal and in HTML. No torch."""

from headtrace.results.escaping import printable
from headtrace.results.types import (
    Citation,
    Claim,
    DocumentUse,
    Fault,
    Marker,
    RankedDocument,
    Repair,
    Result,
    Source,
    Span,
    StressedText,
    Support,
    Words,
)

__all__ = [
    "Citation",
    "Claim",
    "DocumentUse",
    "Fault",
    "Marker",
    "RankedDocument",
    "Repair",
    "Result",
    "Source",
    "Span",
    "StressedText",
    "Support",
    "Words",
    "printable",
]
