"""For DeepEval: a metric that needs no API key."""

import asyncio
from typing import Any

from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import InputError, needs_extra
from headtrace.integrations.common import scored, shared_tracer
from headtrace.integrations.remote import RemoteTracer
from headtrace.results import Result
from headtrace.results.support import failure_report

with needs_extra("deepeval", "The DeepEval metric"):
    from deepeval.errors import MissingTestCaseParamsError
    from deepeval.metrics import BaseMetric
    from deepeval.test_case import LLMTestCase


class ClaimSupportMetric(BaseMetric):
    """The share of the claims in `actual_output` that `retrieval_context` supports.

    Args:
        tracer: A tracer, a model's name or folder, or a server's address.
        threshold: The lowest score that passes. At 1, one flagged claim fails, as in `assert_supported`.
    """

    include_reason = True
    result: Result | None = None
    score: float | None
    reason: str | None
    error: str | None

    def __init__(self, tracer: Any = DEFAULT_MODEL, threshold: float = 1.0) -> None:
        if not (isinstance(threshold, int | float) and 0 < threshold <= 1):
            raise InputError(
                f"threshold is {threshold!r}. Give a share that is above 0, and at most 1. "
                "An answer that was not checked scores 0, and must not pass."
            )
        # DeepEval copies a metric for each test case, by passing the attributes that have these names.
        self.tracer, self.threshold = shared_tracer(tracer), threshold
        is_remote = isinstance(self.tracer, RemoteTracer)
        self.evaluation_model = self.tracer.url.rpartition("@")[2] if is_remote else self.tracer.model.name

    @property
    def __name__(self) -> str:
        return "Claim Support"

    def measure(self, test_case: LLMTestCase, *_: Any, **__: Any) -> float:
        """Check the answer. `result` then has all that was found, and `reason` each flagged claim."""
        return self._note(*scored(self.tracer, *self._begin(test_case)))

    async def a_measure(self, test_case: LLMTestCase, *_: Any, **__: Any) -> float:
        """The same, without holding up other metrics."""
        return self._note(*await asyncio.to_thread(scored, self.tracer, *self._begin(test_case)))

    def _begin(self, test_case: LLMTestCase) -> tuple[str, list[Any], str]:
        # The last case's verdict must not outlive a failure or a timeout.
        self.score = self.result = self.reason = self.error = self.success = None
        for name in ("actual_output", "retrieval_context"):
            if getattr(test_case, name) is None:
                raise MissingTestCaseParamsError(f"The test case has no {name}, which {self.__name__} needs.")
        documents = [
            own if isinstance(own, str) else {"text": own.context, "id": own.source}
            for own in test_case.retrieval_context
        ]
        return test_case.input, documents, test_case.actual_output

    def _note(self, score: float, result: Result) -> float:
        self.score, self.result, self.reason = score, result, failure_report(result)
        self.error = self.reason if result.outcome == "not_checked" else None
        self.is_successful()
        return score
