"""The signs that make a claim a likely fault, whatever a combiner says of it."""

from collections.abc import Mapping

from headtrace.judge.support.features import Case

# A number that no document has, in place of one that the evidence has, where the checker doubts the claim.
_DOUBTED, _WRONG_NUMBER = 0.6, 0.9  # of 49 such held-out claims, 43 were faulty
_MISSING_LITERAL = 0.95  # where the sources lack a flag, link or the like


def least_fault(case: Case, signs: Mapping[str, float], lacks_literal: bool) -> float:
    """The probability of a fault that the claim has at least."""
    is_doubted = signs.get("neutral", 0) + signs.get("contradicted", 0) >= _DOUBTED
    is_wrong = bool(is_doubted and {*case.comparison.missing} & {*case.comparison.clashing})
    return max(_MISSING_LITERAL * lacks_literal, _WRONG_NUMBER * is_wrong)
