"""The figures that every task of `headtrace eval` gives back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from headtrace.answering.pipeline import Pipeline
from headtrace.stats import Score, measure, paired_change
from headtrace.training.support.thresholds import TradeOff


class Figure(BaseModel):
    """One measure, for headtrace and then for each baseline."""

    measure: str
    rows: int
    methods: dict[str, Score]


class Report(BaseModel):
    """The output of `headtrace eval`."""

    model: str
    figures: list[Figure]
    cells: dict[str, dict[str, int]] = {}  # verdicts by whether the documents state it and the model knows it
    trade_off: TradeOff | None = Field(default=None, exclude_if=lambda own: own is None)  # for --false-alarms


def figure_of(
    name: str,
    groups: Sequence[str],
    by_method: Mapping[str, Any],
    metric: Callable[..., float] = np.mean,
    labels: Any = None,
) -> Figure:
    """Each method's `metric(values)` or `metric(labels, values)`, where that is defined."""
    scores = {
        method: measure(metric, groups, *([values] if labels is None else [labels, values]))
        for method, values in by_method.items()
    }
    defined = {method: score for method, score in scores.items() if score}
    return Figure(measure=name, rows=len(groups), methods=defined)


def change_of(name: str, ours: Sequence[float], base: Sequence[float]) -> Figure:
    """Paired, so the interval is that of the difference."""
    score = paired_change(ours, base)
    return Figure(measure=name, rows=len(ours), methods={"headtrace": score} if score else {})


def report_of(pipeline: Pipeline, figures: Iterable[Figure]) -> Report:
    """Those of the figures that are defined."""
    return Report(model=pipeline.backend.model.name, figures=[figure for figure in figures if figure.methods])


def settings_of(pipeline: Pipeline) -> object:
    """All of a pipeline that stored results depend on, beside the model's weights."""
    checker = pipeline.checkers and pipeline.checkers(True)
    # A folder keeps its name when its model is trained further.
    identity = getattr(checker, "identity", checker.name) if checker else None
    summary, prompt_format = pipeline.profile.summary, pipeline.backend.prompt_format
    return [summary.model_dump(), prompt_format.digest(), prompt_format.system, identity]
