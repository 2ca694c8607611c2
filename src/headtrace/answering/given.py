"""For an answer that was written elsewhere: judge it without its reasoning."""

from dataclasses import dataclass, replace
from typing import Self, TypeVar

from headtrace.request import Request
from headtrace.results import Claim, Fault, Result, Span
from headtrace.text.reasoning import Split, split_reasoning

_Part = TypeVar("_Part", Span, Claim, Fault)


@dataclass(frozen=True)
class FinalAnswer:
    """A request on the final answer alone, and the way back to the caller's string."""

    request: Request
    whole: str
    split: Split

    @classmethod
    def of(cls, request: Request) -> Self:
        """A request with no answer, or no reasoning in it, stays as it is."""
        split = split_reasoning(whole := request.answer or "")
        return cls(replace(request, answer=split.answer) if split.start else request, whole, split)

    def restored(self, result: Result) -> Result:
        """The result on the final answer, with offsets into the whole."""
        if not self.split.start:
            return result
        claims = [
            claim.model_copy(update={"spans": self._moved(claim.spans), "faults": self._moved(claim.faults)})
            for claim in self._moved(result.claims())
        ]
        moved = {"spans": self._moved(result.spans), "judged_claims": claims}
        return result.model_copy(update=moved | {"answer": self.whole, "reasoning": self.split.reasoning})

    def _moved(self, parts: list[_Part]) -> list[_Part]:
        shift = self.split.start
        return [
            part.model_copy(update={"start": part.start + shift, "end": part.end + shift}) for part in parts
        ]
