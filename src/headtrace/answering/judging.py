"""The one way from an answer's text to its result, whoever writes it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from headtrace.answering.observing import Observing
from headtrace.answering.offsets import unread
from headtrace.answering.verification import verified
from headtrace.judge.diagnosis import Diagnosed, diagnosed
from headtrace.judge.findings import Findings
from headtrace.judge.judging import Judge
from headtrace.judge.markers import markers_of
from headtrace.judge.support.cases import checker_for
from headtrace.request import Request
from headtrace.results import Result, StressedText
from headtrace.results.types import with_documents
from headtrace.text.growing import closed_end
from headtrace.text.reasoning import Split
from headtrace.text.sample import Sample

_ONLY_REASONING = "The model gave only reasoning, and no answer. Allow it more tokens."


class Judged(NamedTuple):
    """The sentences up to `end` are over. `result` has their verdicts, no later ones, and no risk yet."""

    result: Result
    end: int


class Judging:
    """Push an answer in as it grows, or all at once. A verdict that was given stands.

    Each call takes all of the text so far, and the `Split` that says where its answer is.
    A failure is raised, unless `cause_of` turns it into the `error` of a result that was not checked.
    """

    def __init__(
        self,
        judge: Judge,
        request: Request,
        observing: Observing,
        cause_of: Callable[[Exception], str] | None = None,
    ) -> None:
        self._judge, self._request, self._observing, self._cause_of = judge, request, observing, cause_of
        self._found = [Findings([], unread(request.documents))]
        self._done = 0  # characters of the answer
        self._error: str | None = None
        self._diagnosed = Diagnosed()

    def feed(self, text: str, split: Split) -> Judged | None:
        """Judge the sentences that have ended since. None if there is no further verdict."""
        if (end := closed_end(split.answer)) <= self._done or not self._judged_to(end, split):
            return None
        return Judged(self._result(text[: split.start + end], split), split.start + end)

    def finish(
        self, text: str, split: Split, stressed: Sequence[StressedText] = (), draft: Result | None = None
    ) -> Result:
        """Judge the rest. `stressed` and `draft` tell how the answer was written."""
        if split.reasoning and not split.answer:
            self._error = _ONLY_REASONING
        return self._result(text, split, self._judged_to(sys.maxsize, split), stressed, draft)

    def _judged_to(self, end: int, split: Split) -> bool:
        if self._error:
            return False
        try:
            for sample, observation, offsets, session in self._observing.passes(
                split.answer, self._done, end
            ):
                found = self._judge.findings(sample, observation)
                if self._request.verify and session:
                    found = verified(session, observation, found)
                found = replace(offsets, shift=offsets.shift + split.start).restored(found)
                self._add_markers(found, sample, offsets.shift + split.start)
                self._found.append(found)
            if end == sys.maxsize and self._judge.diagnoses:
                found, request = Findings.joined(self._found), self._request
                self._diagnosed = diagnosed(
                    request.question, request.documents, found.candidates, found.claims, self._judge.relevance
                )
        except Exception as error:
            if self._cause_of is None:
                raise
            self._error = self._cause_of(error)
            return False
        self._done = end
        return True

    def _add_markers(self, found: Findings, sample: Sample, shift: int) -> None:
        """They count the caller's documents, of which the pass may have read only passages."""
        statements = {own.start + shift: own for own in sample.statements}
        request, checker = self._request, checker_for(sample, self._judge.checkers)
        for claim in found.claims:
            claim.markers = markers_of(
                claim, statements[claim.start], request.question, request.documents, checker, request.numbered
            )

    def _result(
        self,
        text: str,
        split: Split,
        is_checked: bool = False,
        stressed: Sequence[StressedText] = (),
        draft: Result | None = None,
    ) -> Result:
        found = Findings.joined(self._found)
        result = Result(
            model=self._judge.model,
            question=self._request.question,
            answer=text,
            spans=found.spans,
            documents=found.documents,
            claims=found.claims,
            risk=found.risk if is_checked else None,
            checker=found.checker,
            dtype=self._judge.dtype,
            error=self._error,
            reasoning=split.reasoning,
            narrowed=sorted(self._observing.narrowed),
            stressed=list(stressed),
            draft=draft,
            flag_below=self._judge.claim_judge.flag_below,
            review_error=found.review_error,
            **self._diagnosed._asdict(),
        )
        return with_documents(result, self._request.documents)
