"""A network with one small hidden layer, whose output can rise or fall with each input only as told."""

from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel
from scipy.optimize import minimize
from scipy.special import expit

_UNITS, _RESTARTS, _STEPS = 8, 3, 150


class Network(BaseModel):
    """Unlike a `Probe`, it can learn that a feature tells more in a short claim than in a long one."""

    inputs: dict[str, list[float]]  # by name: a weight for each hidden unit
    offsets: list[float]
    outputs: list[float]
    bias: float

    def probability(self, features: Mapping[str, np.ndarray | float]) -> np.ndarray:
        values = np.stack([np.asarray(features[name]) for name in self.inputs], -1)
        hidden = np.tanh(values @ np.array(list(self.inputs.values())) + self.offsets)
        return expit(hidden @ self.outputs + self.bias)


def fit_network(
    features: Mapping[str, np.ndarray],
    labels: np.ndarray,
    signs: Mapping[str, int],
    penalty: float,
    weights: np.ndarray,
) -> Network:
    """The mean of a few fits from fixed random starts. `signs` is as for `fit_binary`."""
    raw = np.stack([features[name] for name in signs], 1)
    mean, scale = raw.mean(0), np.where(raw.std(0) > 1e-6, raw.std(0), 1.0)
    x = np.column_stack([(raw - mean) / scale, np.ones(len(raw))])
    # Output weights are positive, so an input's direction is that of its weights into the hidden units.
    directions = np.concatenate([np.repeat([*signs.values(), 0], _UNITS), np.ones(_UNITS), [0]])
    bounds = [(0 if direction > 0 else None, 0 if direction < 0 else None) for direction in directions]
    penalties = penalty * np.concatenate([np.ones(len(signs) * _UNITS), np.full(2 * _UNITS + 1, 0.05)])

    def parts(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        return flat[: -_UNITS - 1].reshape(-1, _UNITS), flat[-_UNITS - 1 : -1], flat[-1]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        inner, outer, bias = parts(flat)
        hidden = np.tanh(x @ inner)
        logits = hidden @ outer + bias
        error = weights * (expit(logits) - labels)
        by_inner = x.T @ (error[:, None] * outer * (1 - hidden**2))
        gradient = np.concatenate([by_inner.ravel(), error @ hidden, [error.sum()]])
        value = weights @ (np.logaddexp(0, logits) - labels * logits) + penalties @ flat**2 / 2
        return value, gradient + penalties * flat

    fits = []
    for seed in range(_RESTARTS):
        start = np.random.default_rng(seed).normal(0, 0.3, len(directions))
        start = np.where(directions, directions * np.abs(start), start)
        fit = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": _STEPS})
        fits.append(parts(fit.x))
    inner = np.concatenate([fit[0] for fit in fits], 1)
    slopes = inner[:-1] / scale[:, None]
    return Network(
        inputs=dict(zip(signs, slopes.round(4).tolist(), strict=True)),
        offsets=(inner[-1] - mean @ slopes).round(4).tolist(),
        outputs=(np.concatenate([fit[1] for fit in fits]) / _RESTARTS).round(4).tolist(),
        bias=round(float(np.mean([fit[2] for fit in fits])), 4),
    )
