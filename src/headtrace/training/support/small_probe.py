"""Fit a claim probe on about a hundred claims. It is too weak alone, so it joins the general combiners."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import logit

from headtrace.judge.probe import Probe, fit_binary
from headtrace.judge.support.weights import CHECKED, UNCHECKED, ClaimProbe, ClaimSettings, general_weights
from headtrace.training.support.claim_probe import STATE_PENALTY
from headtrace.training.support.examples import Example

_PENALTY = 1.5  # for each feature from the heads
_USUAL_SAY = Probe({"general": 1.0, "probe": 0.5})  # in logits for each standard deviation of the probe
_SAY_PENALTY = 10.0
_SHARES = {UNCHECKED: 1.0, "heads alone": 1.0, CHECKED: 0.5}  # the entailment model knows half of it already
_REACH = 1.5  # standard deviations; on unfamiliar text the probe can sway a verdict no further


def fit_small_probe(
    examples: Sequence[Example], layers: Sequence[int], head_features: int
) -> tuple[ClaimProbe, ClaimSettings]:
    """The examples must come from two sets of documents or more."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

    features = np.stack([example.features.mean(0, dtype=np.float32) for example in examples])
    centre = features.mean(0)
    scale = (features.std(0) + 1e-3) * np.where(np.arange(len(centre)) < head_features, 1, STATE_PENALTY**0.5)
    scaled, targets = (features - centre) / scale, [_target(example) for example in examples]
    ridge, groups = Ridge(_PENALTY * head_features), [example.row.group for example in examples]
    held_out = cross_val_predict(ridge, scaled, targets, groups=groups, cv=LeaveOneGroupOut())
    slopes = ridge.fit(scaled, targets).coef_ / scale
    weights = np.append(slopes, ridge.intercept_ - slopes @ centre).astype(np.float32)

    mean, spread = float(np.mean(targets)), float(ridge.predict(scaled).std()) + 1e-6
    say, combiners = _say(examples, (held_out - mean) / spread), dict(general_weights().combiners)
    for name, share in _SHARES.items():
        fault = combiners[name].fault.with_unit("probe", mean, _REACH * spread, _REACH * say * share)
        combiners[name] = combiners[name].model_copy(update={"fault": fault})
    rows = Counter(row.dataset for row in dict.fromkeys(example.row for example in examples))
    # So few words cannot teach a probe of their own, so that of claims serves for both.
    return ClaimProbe(np.stack([weights, weights])), ClaimSettings(
        layers=list(layers), combiners=combiners, rows=rows
    )


def _target(example: Example) -> float:
    """The mean of the row's own label and the entailment model's, where that was asked."""
    signs = example.signs.of_claim
    doubt = signs["neutral"] + signs["contradicted"] if "neutral" in signs else example.is_faulty
    return (example.is_faulty + doubt) / 2


def _say(examples: Sequence[Example], held_out: np.ndarray) -> float:
    """How much the probe adds to the general verdict, on documents that it did not see."""
    general = general_weights().combiners[UNCHECKED].fault
    chances = np.clip([general.probability(example.signs.of_claim) for example in examples], 1e-4, 1 - 1e-4)
    features, signs = {"general": logit(chances), "probe": held_out}, {"general": 1, "probe": 1}
    labels = np.array([example.is_faulty for example in examples])
    return min(fit_binary(features, labels, signs, _SAY_PENALTY, prior=_USUAL_SAY).weights["probe"], 1.0)
