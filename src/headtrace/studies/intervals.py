"""Means with 95% intervals, for rows that come in groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import binomtest, t


def mean_and_margin(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis, skipping NaN. Rows of one group are alike, so the error is clustered by group."""
    present = ~np.isnan(values)
    _, owners = np.unique(groups, return_inverse=True)
    clusters = owners.max(initial=0) + 1
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, 0, dtype=float) / present.sum(0)
        errors = np.zeros((clusters, *values.shape[1:]))
        np.add.at(errors, owners, np.where(present, values - mean, 0))
        variance = np.square(errors).sum(0) * np.divide(clusters, clusters - 1)
        return mean, t.ppf(0.975, clusters - 1) * np.sqrt(variance) / present.sum(0)


def share(hits: np.ndarray, groups: np.ndarray) -> dict[str, float] | None:
    """A proportion. Its interval is never narrower than Wilson's, which holds at 0 and at 1 too."""
    if not len(hits):
        return None
    mean, margin = mean_and_margin(hits.astype(float), groups)
    count = len(hits) if margin > 0 else len(set(groups))  # with no spread to go by, count groups
    wilson = binomtest(round(float(mean) * count), count).proportion_ci(method="wilson")
    low, high = np.nanmin([wilson.low, mean - margin, mean]), np.nanmax([wilson.high, mean + margin, mean])
    return {"value": plain(mean), "low": plain(max(low, 0)), "high": plain(min(high, 1))}


def plain(values: np.ndarray | float) -> Any:
    """As JSON holds them: rounded, in nested lists, with None for NaN."""
    array = np.asarray(values, dtype=float).round(4)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()


def estimate(scores: np.ndarray | Sequence[float]) -> dict[str, Any]:
    """The mean of independent scores from 0 to 1."""
    return _padded_mean(scores, 0)


def difference(scores: np.ndarray | Sequence[float], base: np.ndarray | Sequence[float]) -> dict[str, Any]:
    """How far `scores` are above `base`, on the same rows."""
    return _padded_mean(np.subtract(scores, base, dtype=float), -1)


def smooth_mean(values: np.ndarray) -> dict[str, Any]:
    """Of independent rows whose values always vary, such as shares of attention."""
    mean, margin = mean_and_margin(values, np.arange(len(values)))
    value, low, high = plain(np.array([mean, mean - margin, mean + margin]))
    return {"value": value, "low": low, "high": high, "rows": len(values)}


def _padded_mean(values: np.ndarray | Sequence[float], least: float) -> dict[str, Any]:
    """A made-up row at each end keeps the interval open when few rows differ (after Agresti and Caffo)."""
    if not len(values):
        return {"value": None, "low": None, "high": None, "rows": 0}
    mean, padded = float(np.mean(values)), np.append(values, [least, 1])
    margin = t.ppf(0.975, len(padded) - 1) * padded.std(ddof=1) / np.sqrt(len(padded))
    low, high = np.clip([min(padded.mean() - margin, mean), max(padded.mean() + margin, mean)], least, 1)
    return {"value": plain(mean), "low": plain(low), "high": plain(high), "rows": len(values)}


def shown(score: dict[str, Any] | None, signed: bool = False) -> str:
    """An estimate as a table shows it, in points."""
    if not score or score["value"] is None:
        return "–"
    if score["low"] is None:
        return f"{100 * score['value']:{'+' * signed}.1f}"
    value, low, high = (f"{100 * score[key]:{'+' * signed}.1f}" for key in ("value", "low", "high"))
    return f"{value} ({low} to {high})"
