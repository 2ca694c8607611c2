"""Metrics, one kind of interval, and one paired test."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any
from warnings import catch_warnings

import numpy as np
from pydantic import BaseModel

_RESAMPLES = 1000


class Score(BaseModel):
    """A figure with its row count and confidence interval."""

    value: float
    low: float  # the 95% interval
    high: float
    rows: int
    baseline: float | None = None

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """The area under the ROC curve, or NaN where one label is missing."""
    from scipy.stats import rankdata  # a bootstrap would spend nearly all its time in scikit-learn's checks

    positives, negatives = np.count_nonzero(labels), np.count_nonzero(labels == 0)
    if not (positives and negatives):
        return np.nan
    return float((rankdata(scores)[labels != 0].mean() - (positives + 1) / 2) / negatives)


def balanced_accuracy(labels: np.ndarray, right: np.ndarray) -> float:
    """The mean of the two labels' accuracies, or NaN where one label is missing."""
    if labels.all() or not labels.any():
        return np.nan
    return float(right[labels].mean() + right[~labels].mean()) / 2


def f1(labels: np.ndarray, flagged: np.ndarray) -> float:
    """The harmonic mean of precision and recall, or NaN where nothing is labelled or flagged."""
    total = labels.sum() + flagged.sum()
    return float(2 * (labels & flagged).sum() / total) if total else np.nan


def calibration_error(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean gap between probability and frequency, over ten bins."""
    return float(np.abs(_gaps_by_bin(labels, probabilities).mean(0)).sum())


def _gaps_by_bin(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """[rows, bins]: each row's gap, in its own bin."""
    bins = np.minimum((probabilities * 10).astype(int), 9)
    return np.eye(10)[bins] * (probabilities - labels)[:, None]


def measure(metric: Callable[..., float], groups: Any, *columns: Any) -> Score | None:
    """`metric(*columns)` with its bootstrap interval, or None where it is undefined.

    Rows of one group share text, so a group is resampled whole.
    """
    from scipy.stats import binomtest  # which takes a while to import, and checking needs none of it

    arrays = [np.array(column) for column in columns]
    if not len(groups) or np.isnan(value := metric(*arrays)):
        return None
    counts, count = _resampled(groups), len(set(groups))
    if metric is np.mean:
        low, high = np.nanpercentile(counts @ arrays[0] / counts.sum(1), [2.5, 97.5])
    elif metric is calibration_error:
        # Noise adds to a sum of absolute gaps, so its resamples lie too high. It is off by no more than
        # the gaps together are, and resampling does tell that.
        gaps = _gaps_by_bin(*arrays)
        moves = counts @ gaps / counts.sum(1, keepdims=True) - gaps.mean(0)
        margin = np.percentile(np.abs(moves).sum(1), 95)
        low, high = max(value - margin, 0), min(value + margin, 1)
    else:
        resampled = [metric(*(array.repeat(times, 0) for array in arrays)) for times in counts]
        low, high = np.nanpercentile(resampled, [2.5, 97.5])
    is_share = metric is np.mean and np.isin(arrays[0], (0, 1)).all()
    if (is_share or count < 5 or value in (0, 1)) and 0 <= value <= 1:
        # Resampling sees too little spread near 0 or 1 and in a few groups, so widen to Wilson's interval.
        trials = count if low == high else len(groups)
        wilson = binomtest(round(value * trials), trials).proportion_ci(method="wilson")
        low, high = min(low, wilson.low), max(high, wilson.high)
    return Score(value=round(value, 4), low=round(low, 4), high=round(high, 4), rows=len(groups))


def mean_and_margin(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Many means at once, over the first axis and skipping NaN, each with half the width of that interval."""
    counts, present, filled = _resampled(groups).astype(np.float32), ~np.isnan(values), np.nan_to_num(values)
    with np.errstate(invalid="ignore", divide="ignore"), catch_warnings(action="ignore"):
        resampled = np.tensordot(counts, filled, 1) / np.tensordot(counts, present, 1)
        low, high = np.nanpercentile(resampled, [2.5, 97.5], axis=0)
        return filled.sum(0, dtype=float) / present.sum(0), (high - low) / 2


def _resampled(groups: Any) -> np.ndarray:
    """[resamples, rows]: how often each row is drawn."""
    names, owners = np.unique(groups, return_inverse=True)
    return _draws(len(names), _RESAMPLES)[:, owners]


@lru_cache(maxsize=4)
def _draws(count: int, resamples: int) -> np.ndarray:
    draws = np.random.default_rng(0).integers(count, size=(resamples, count))
    return np.array([np.bincount(draw, minlength=count) for draw in draws], np.int32)


def paired_change(scores: Any, base: Any) -> Score | None:
    """How far `scores` are above `base` on the same independent rows, with a t interval.

    A made-up gain and loss keep the interval open when few rows differ (after Agresti and Caffo).
    """
    from scipy.stats import t

    if not len(changes := np.subtract(scores, base, dtype=float)):
        return None
    step = 1 if np.isin(scores, (0, 1)).any() else np.abs(changes).max()
    value, padded = changes.mean(), np.append(changes, [-step, step])
    margin = t.ppf(0.975, len(padded) - 1) * padded.std(ddof=1) / np.sqrt(len(padded))
    centre = padded.mean()
    most = (
        1 if 0 <= np.min([scores, base]) <= np.max([scores, base]) <= 1 else np.inf
    )  # shares move no further
    low, high = np.clip([min(centre - margin, value), max(centre + margin, value)], -most, most).round(4)
    return Score(value=round(value, 4), low=low, high=high, rows=len(changes))
