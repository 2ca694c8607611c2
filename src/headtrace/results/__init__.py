"""The result types, and how they show in a terminal and in HTML. No torch."""

from headtrace.results.escaping import printable
from headtrace.results.types import Citation, DocumentUse, Result, Source, Span, Words

__all__ = ["Citation", "DocumentUse", "Result", "Source", "Span", "Words", "printable"]
