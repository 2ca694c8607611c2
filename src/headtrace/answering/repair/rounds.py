"""Try the changes in rounds, until an answer passes the check or nothing is left of it."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from headtrace.answering.json_marks import is_json
from headtrace.answering.policy import withheld
from headtrace.answering.repair.editing import Edit, applied, edits_for, place_before
from headtrace.answering.repair.rewriting import (
    Rewriter,
    adds_nothing_new,
    may_undo_a_sum,
    without_faulty_clause,
)
from headtrace.results import Claim, Repair, Result
from headtrace.results.support import judged_part
from headtrace.text.claims import find_statements
from headtrace.text.documents import Offsets

_MOST_WORDINGS, _MOST_ROUNDS = 3, 6
_SURE = 0.85  # the `p_supported` that new words need. They are ours, so a doubt counts against them.


def repaired(draft: Result, check: Callable[[str], Result], rewriter: Rewriter | None) -> Result:
    """`check` judges another answer on the same documents. Without a `rewriter`, claims are only removed."""
    if draft.outcome != "flagged":
        return draft
    claims = {(claim.start, claim.end): claim for claim in draft.claims()}
    wordings = {place: _wordings(draft, claim, rewriter) for place, claim in claims.items()}
    changes, failing = dict[Offsets, str](), {place for place, claim in claims.items() if claim.is_flagged}
    _, answer, reasoned = judged_part(draft)
    for _ in range(_MOST_ROUNDS):
        changes |= {place: next(wordings[place], "") for place in sorted(failing)}
        edits = edits_for("\n" * reasoned + answer, changes)  # reasoning is no part of the Markdown
        if (
            not (text := applied(draft.answer, edits))[reasoned:].strip()
            or (result := check(text)).risk is None
        ):
            break
        failing = {
            place
            for claim in result.claims()
            for start, end in [(place_before(edits, claim.start), place_before(edits, claim.end - 1))]
            for place in claims
            if place[0] <= end and start < place[1] and _fails(claim, is_new=bool(changes.get(place)))
        }
        if not failing:
            if result.outcome != "passed" or not any(claim.citations for claim in result.claims()):
                break
            repairs = [_repair(draft.answer, edit) for edit in edits]
            kept = {"reasoning": draft.reasoning, "stressed": draft.stressed}
            return result.model_copy(update=kept | {"draft": draft, "repairs": repairs})
    return withheld(draft)


def _wordings(draft: Result, claim: Claim, rewriter: Rewriter | None) -> Iterator[str]:
    """A claim that fails only once its neighbours have changed gets none, and so is removed."""
    _, answer, reasoned = judged_part(draft)
    start, end = claim.start - reasoned, claim.end - reasoned
    is_code = any(own.kind == "code" and own.start <= start < own.end for own in find_statements(answer))

    def is_usable(text: str) -> bool:
        return text not in tried and (not is_json(answer) or is_json(answer[:start] + text + answer[end:]))

    def every() -> Iterator[str]:
        if rewriter and claim.support == "contradicted":
            for text in rewriter(draft, claim):
                if adds_nothing_new(claim, text, draft) and not may_undo_a_sum(claim, text, draft):
                    yield text
        if rewriter and claim.faults and not is_code:
            yield from without_faulty_clause(claim)

    tried = set[str]()
    for text in islice(filter(is_usable, every()), _MOST_WORDINGS):
        tried.add(text)
        yield text


def _fails(claim: Claim, is_new: bool) -> bool:
    return claim.is_flagged or (is_new and (claim.support != "supported" or (claim.p_supported or 0) < _SURE))


def _repair(answer: str, edit: Edit) -> Repair:
    before, kept = answer[edit.start : edit.end], iter(answer[edit.start : edit.end])
    is_shortened = all(letter in kept for letter in edit.text) and len(edit.text.split()) < len(
        before.split()
    )
    kind: Any = "removed" if not edit.text else "shortened" if is_shortened else "corrected"
    return Repair(kind=kind, start=edit.start, end=edit.end, before=before, after=edit.text)
