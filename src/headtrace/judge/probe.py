"""Linear probes over named features, and how they are fitted."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

Features = Mapping[str, np.ndarray]  # arrays of one shape


@dataclass(frozen=True)
class Probe:
    """Features are named, so a stored probe keeps working when later releases add more."""

    weights: dict[str, float]
    bias: float = 0.0

    def logit(self, features: Mapping[str, np.ndarray | float]) -> np.ndarray:
        return np.asarray(self.bias + sum(weight * features[name] for name, weight in self.weights.items()))

    def probability(self, features: Mapping[str, np.ndarray | float]) -> np.ndarray:
        return expit(self.logit(features))


def fit_binary(
    features: Features,
    labels: np.ndarray,
    signs: Mapping[str, int],
    penalty: float,
    weights: np.ndarray | None = None,
    prior: Probe | None = None,
) -> Probe:
    """Logistic regression on the features named in `signs`.

    A sign of 1 or -1 lets a weight point only that way, and 0 either way. That keeps the fit from playing
    two near copies of one signal against each other, which does not carry over to other text.
    The penalty pulls the weights towards those of `prior`, or else towards zero.
    """
    x, mean, scale = _standardised(features, signs)
    importance = np.ones(len(labels)) if weights is None else weights
    expected = _weights_of(prior, signs)
    centre = np.append(expected * scale, expected @ mean + (prior.bias if prior else 0))
    # The slight pull on the bias keeps it finite where every label is the same.
    pull = np.append(np.full(len(signs), penalty), 1 if prior else 0.01)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = x @ parameters[:-1] + parameters[-1], parameters - centre
        error = importance * (expit(logits) - labels)
        value = importance @ (np.logaddexp(0, logits) - labels * logits) + pull @ away**2 / 2
        return value, np.append(x.T @ error, error.sum()) + pull * away

    fitted = _minimise(loss, [*signs.values(), 0])
    slopes = fitted[:-1] / scale
    return Probe(dict(zip(signs, slopes.tolist(), strict=True)), float(fitted[-1] - slopes @ mean))


def fit_choice(
    options: Sequence[Features],
    right: Sequence[int],
    signs: Mapping[str, int],
    penalty: float,
    prior: Probe | None = None,
) -> Probe:
    """A softmax over each case's options, fitted to pick the right one."""
    x, _, scale = _standardised(stacked(options), signs)
    sizes = [len(next(iter(case.values()))) for case in options]
    starts = np.cumsum([0, *sizes[:-1]])
    chosen, centre = starts + np.array(right), _weights_of(prior, signs) * scale

    def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        logits = x @ slopes
        logs = logits - np.repeat(np.logaddexp.reduceat(logits, starts), sizes)
        gradient, away = x.T @ np.exp(logs) - x[chosen].sum(0), slopes - centre
        return -logs[chosen].sum() + penalty * away @ away / 2, gradient + penalty * away

    return Probe(dict(zip(signs, (_minimise(loss, list(signs.values())) / scale).tolist(), strict=True)))


def stacked(cases: Sequence[Mapping[str, np.ndarray | float]]) -> dict[str, np.ndarray]:
    """The cases' values end to end, for each feature."""
    return {name: np.concatenate([np.atleast_1d(case[name]) for case in cases]) for name in cases[0]}


def _weights_of(prior: Probe | None, names: Iterable[str]) -> np.ndarray:
    return np.array([prior.weights.get(name, 0.0) if prior else 0.0 for name in names])


def _standardised(features: Features, names: Iterable[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x = np.stack([features[name] for name in names], axis=1).astype(float)
    mean, scale = x.mean(0), np.where(x.std(0) > 1e-6, x.std(0), 1.0)
    return (x - mean) / scale, mean, scale


def _minimise(loss: Callable[[np.ndarray], tuple[float, np.ndarray]], signs: list[int]) -> np.ndarray:
    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in signs]
    return minimize(loss, np.zeros(len(signs)), jac=True, method="L-BFGS-B", bounds=bounds).x
