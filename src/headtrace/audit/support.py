"""What a checked result's claims come to, as the audit counts and shows it."""

from typing import get_args

from headtrace.results import Citation, Claim, Marker, Result, Span, Support

SUPPORTS: tuple[Support, ...] = get_args(Support)
_WORST_FIRST: tuple[Support, ...] = ("contradicted", "unsupported", "supported")


def claim_counts(result: Result) -> dict[Support, int]:
    """Count its claims by support."""
    verdicts = [claim.support for claim in result.claims()]
    return {support: verdicts.count(support) for support in SUPPORTS}


def verdict_of(result: Result) -> Support:
    """Return the support of its worst claim."""
    counts = claim_counts(result)
    return next((support for support in _WORST_FIRST if counts[support]), "no_claim")


def worst_claim(result: Result) -> Claim | None:
    """Return the flagged claim that gives the answer its verdict, if there is one."""
    return min(flagged_claims(result), key=lambda claim: claim.support != "contradicted", default=None)


def conflicts_of(result: Result) -> list[Citation]:
    """Return the sentences that contradict its claims, and then those that disagree with its spans."""
    parts: list[Claim | Span] = [*(result.judged_claims or ()), *result.spans]
    return [conflict for part in parts for conflict in part.conflicts]


def wrong_markers(result: Result) -> list[Marker]:
    """Return its citation markers whose document is missing, or does not back their claim."""
    return [marker for claim in result.claims() for marker in claim.markers if not marker.is_right]


def flagged_claims(result: Result) -> list[Claim]:
    """Return its contradicted and unsupported claims, with the least likely to be supported first."""
    flagged = (claim for claim in result.judged_claims or () if claim.is_flagged)
    return sorted(flagged, key=lambda claim: claim.p_supported or 0.0)
