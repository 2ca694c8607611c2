"""What a caller gets of an answer. Every reply leaves through one of these."""

from dataclasses import dataclass
from typing import ClassVar

from headtrace.answering.offsets import Offsets
from headtrace.results import Claim, Result
from headtrace.results.support import explained, judged_part

NO_ANSWER = "The documents do not answer the question."
_MAY_ANSWER = 0.25  # above this probability of an answer, NO_ANSWER could well be false


@dataclass(frozen=True)
class Policy:
    """The answer stays as it is, and only its result tells of faults.

    The operator chooses the class. A caller can only add `require_context` or `repair`, which tighten it.
    """

    require_context: bool = False
    repair: bool = False
    marks: ClassVar[bool] = False  # whether `mark` gives any
    seals: ClassVar[bool] = False  # whether the caller may see checked text only

    @property
    def repairs(self) -> bool:
        """Whether a flagged answer is repaired before the policy is applied to it."""
        return self.repair and not self.seals

    @property
    def holds(self) -> bool:
        """Whether the answer may yet be replaced, so that none of it may be sent early."""
        return self.require_context or self.repairs or self.seals

    @property
    def is_enforced(self) -> bool:
        """Whether the operator relies on the verdicts, so that no request may weaken the check."""
        return self.marks or self.seals

    def withholds(self, result: Result) -> bool:
        return self.require_context and is_ungrounded(result)

    def mark(self, claim: Claim | None) -> str:
        """What follows a claim or, for None, text that was not checked."""
        return ""

    def applied(self, result: Result) -> Result:
        """The result as it is recorded."""
        return withheld(result) if self.withholds(result) and not result.abstained else result

    def shown(self, applied: Result) -> Result:
        """What the caller may see of that."""
        return applied


class Mark(Policy):
    """Faults show in the text itself."""

    marks = True

    def mark(self, claim: Claim | None) -> str:
        return " [not checked]" if claim is None else f" [{claim.support}]" * claim.is_flagged


class Withhold(Policy):
    """Only an answer that passed is delivered, and no reasoning or draft, since those are never cleared."""

    seals = True

    def withholds(self, result: Result) -> bool:
        return result.outcome != "passed" or super().withholds(result)

    def shown(self, applied: Result) -> Result:
        _, answer, start = judged_part(applied)
        moved = Offsets(shift=-start).moved
        parts = {
            "spans": list(map(moved, applied.spans)),
            "judged_claims": list(map(moved, applied.claims())),
        }
        return applied.model_copy(update=parts | {"answer": answer, "reasoning": None, "draft": None})


class Repairing(Withhold):
    """The same, after a flagged answer has been repaired. The caller may see what was changed."""

    @property
    def repairs(self) -> bool:
        return True

    def shown(self, applied: Result) -> Result:
        shown = super().shown(applied)
        if not (applied.repairs and applied.draft):
            return shown
        start = judged_part(applied.draft).start
        repairs = [
            own.model_copy(update={"start": own.start - start, "end": own.end - start})
            for own in applied.repairs
        ]
        return shown.model_copy(update={"draft": super().shown(applied.draft), "repairs": repairs})


def withheld(result: Result) -> Result:
    """The answer gives way to the reason, and keeps its risk."""
    unused = [document.model_copy(update={"used": False}) for document in result.documents]
    emptied = {
        "answer": _reason(result),
        "spans": [],
        "judged_claims": [],
        "documents": unused,
        "repairs": [],
    }
    return result.model_copy(update=emptied | {"abstained": True, "draft": result})


def as_written(result: Result) -> Result:
    """The result of what the generator wrote, before it was repaired or withheld. Counts go by that."""
    return result.draft if result.repairs and result.draft else explained(result)


def is_ungrounded(result: Result) -> bool:
    """Whether `require_context` withholds it: it did not pass, or no claim is supported."""
    return result.outcome != "passed" or not any(claim.citations for claim in result.claims())


def _reason(draft: Result) -> str:
    if draft.error:
        return f"The answer was withheld, because it was not checked. {draft.error}"
    supports = {claim.support for claim in draft.claims()}
    if "contradicted" in supports:
        return "The answer was withheld, because the documents contradict it."
    if "supported" in supports:
        return "The answer was withheld, because the documents support only part of it."
    by_heads = [document.relevance for document in draft.documents]
    if max(by_heads if draft.p_answerable is None else [draft.p_answerable], default=0) >= _MAY_ANSWER:
        return "The answer was withheld, because the documents do not support it."
    return NO_ANSWER
