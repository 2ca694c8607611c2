"""Which spans carry an answer, and how many of those were remembered."""

from collections.abc import Sequence

from headtrace.results import Result, Span
from headtrace.text.phrases import is_name_or_number


def key_spans(spans: Sequence[Span]) -> Sequence[Span]:
    """Names and numbers or, if there are none, all spans. Plain words beside them are mostly wording."""
    return [span for span in spans if is_name_or_number(span.text)] or spans


def remembered_share(spans: Sequence[Span]) -> float:
    """Of the key spans, or 0 where there are none."""
    sources = [span.source for span in key_spans(spans)]
    return sources.count("memory") / max(len(sources), 1)


def memory_share(result: Result) -> float:
    """The same for an answer, where a refusal or a greeting has 0."""
    claims_nothing = all(claim.support == "no_claim" for claim in result.claims())
    return 0.0 if claims_nothing else remembered_share(result.spans)


def is_from_memory(result: Result) -> bool:
    """Whether at least half of the key spans were remembered."""
    return memory_share(result) >= 0.5
