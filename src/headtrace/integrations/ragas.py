"""For RAGAS: a metric that needs no API key."""

import asyncio
from typing import Any

from headtrace.defaults import DEFAULT_MODEL
from headtrace.errors import needs_extra
from headtrace.integrations.common import scored, shared_tracer
from headtrace.results.support import failure_report

with needs_extra("ragas", "The RAGAS metric"):
    from ragas.dataset_schema import SingleTurnSample
    from ragas.metrics.base import MetricType, SingleTurnMetric
    from ragas.metrics.collections.base import BaseMetric
    from ragas.metrics.result import MetricResult


class ClaimSupport(BaseMetric, SingleTurnMetric):
    """The share of the claims in `response` that `retrieved_contexts` support.

    It has `score` and `ascore` for experiments, and `ragas.evaluate` takes it too.

    Args:
        tracer: A tracer, a model's name or folder, or a server's address.
    """

    def __init__(self, tracer: Any = DEFAULT_MODEL, name: str = "claim_support") -> None:
        BaseMetric.__init__(self, name=name)
        self.required_columns = {
            MetricType.SINGLE_TURN: {"user_input:optional", "response", "retrieved_contexts"}
        }
        self.tracer = shared_tracer(tracer)

    async def ascore(
        self, user_input: str | None = None, *, response: str, retrieved_contexts: list[str]
    ) -> MetricResult:
        """`reason` has each flagged claim, and `traces["output"]` is the whole `Result` as JSON."""
        score, result = await asyncio.to_thread(scored, self.tracer, user_input, retrieved_contexts, response)
        return MetricResult(score, failure_report(result), {"output": result.model_dump(mode="json")})

    def init(self, run_config: Any) -> None:
        """`evaluate` calls this. The tracer is ready already."""

    async def single_turn_ascore(
        self, sample: SingleTurnSample, callbacks: Any = None, timeout: float | None = None
    ) -> float:
        """`timeout` is ignored: `evaluate` would leave a slow answer out of its mean, unchecked."""
        return await super().single_turn_ascore(sample, callbacks)

    async def _single_turn_ascore(self, sample: SingleTurnSample, callbacks: Any) -> float:
        given = {"response": sample.response, "retrieved_contexts": sample.retrieved_contexts}
        return (await self.ascore(sample.user_input, **given)).value
