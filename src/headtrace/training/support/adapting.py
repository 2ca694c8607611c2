"""Learn from a user's own labels, however few: a small correction to the weights in use, if it helps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.special import expit, logit
from sklearn.model_selection import StratifiedGroupKFold

from headtrace.judge.probe import Probe, fit_binary, stacked
from headtrace.judge.support.weights import ClaimProbe, Combiner
from headtrace.stats import Score, auc, measure
from headtrace.training.support.examples import Example

_FOLDS, _FEWEST = 5, 8  # and the fewest sources of each label
_PENALTY, _PROBE_PENALTY = 30.0, 3.0  # towards no change; the second is for each feature
_SURE = 1e-4


class Adapted(NamedTuple):
    """`combiner` and `probe` are those to use. They are the old ones unless the labels have helped."""

    combiner: Combiner
    probe: ClaimProbe | None
    faults: np.ndarray  # [examples]: each one's probability of a fault, by weights that did not see it
    before: Score | None = None  # the AUC
    after: Score | None = None
    is_better: bool = False


def adapted(examples: Sequence[Example], combiner: Combiner, probe: ClaimProbe | None) -> Adapted:
    """The correction reads the combiner's own signs and, where heads and states are observed, a new probe."""
    signs = [own.signs.with_probe(probe.scores(own.features)) if probe else own.signs for own in examples]
    features = stacked([own.of_claim for own in signs])
    labels, groups = (
        np.array([own.is_faulty for own in examples]),
        np.array([own.row.group for own in examples]),
    )
    least = np.array([own.least_fault for own in examples])
    old = np.maximum(combiner.probability(features), least)
    kept = Adapted(combiner, probe, old, measure(auc, groups, labels, old))
    if min(len(set(groups[labels])), len(set(groups[~labels]))) < _FEWEST:
        return kept
    features = {name: features[name] for name in combiner.fault.inputs} | {
        "uncorrected": logit(combiner.fault.probability(features).clip(_SURE, 1 - _SURE))
    }
    means = np.stack([own.features.mean(0, dtype=np.float32) for own in examples]) if probe else None
    rows, new = _Rows(features, means, labels, groups), np.zeros(len(labels))
    for seen, unseen in rows.folds(np.arange(len(labels))):
        new[unseen] = np.maximum(rows.predicted(*rows.fitted(seen), unseen), least[unseen])
    kept = kept._replace(after=measure(auc, groups, labels, new))
    gain = measure(
        lambda truth, ours, theirs: auc(truth, ours) - auc(truth, theirs), groups, labels, new, old
    )
    # With few labels, luck alone often gives a small gain. So it must pass its own standard error.
    if gain is None or gain.value <= (gain.high - gain.low) / 4:
        return kept
    correction, own_probe = rows.fitted(np.arange(len(labels)))
    if probe and own_probe is not None:
        probe = ClaimProbe(np.vstack([probe.weights[:2], own_probe]).astype(np.float32))
    corrected = combiner.model_copy(update={"correction": correction})
    return kept._replace(combiner=corrected, probe=probe, faults=new, is_better=True)


class _Rows(NamedTuple):
    features: dict[str, np.ndarray]
    means: np.ndarray | None  # [examples, features of a claim probe]
    labels: np.ndarray
    groups: np.ndarray

    def folds(self, among: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        splitter = StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=0)
        return [
            (among[a], among[b]) for a, b in splitter.split(among, self.labels[among], self.groups[among])
        ]

    def fitted(self, seen: np.ndarray) -> tuple[Probe, np.ndarray | None]:
        features, own_probe = {name: values[seen] for name, values in self.features.items()}, None
        if self.means is not None:  # the correction must learn how far to trust the probe on unseen rows
            scores, own_probe = np.zeros(len(self.labels)), self._ridge(self.means, seen)
            for inner, outer in self.folds(seen):
                scores[outer] = _scores(self._ridge(self.means, inner), self.means[outer])
            features["own_probe"] = scores[seen]
        directions = (
            dict.fromkeys(features, 0) | {"uncorrected": 1} | dict.fromkeys({"own_probe"} & {*features}, 1)
        )
        prior = Probe({"uncorrected": 1.0})
        return fit_binary(features, self.labels[seen], directions, _PENALTY, prior=prior), own_probe

    def predicted(self, correction: Probe, own_probe: np.ndarray | None, unseen: np.ndarray) -> np.ndarray:
        features = {name: values[unseen] for name, values in self.features.items()}
        if own_probe is not None and self.means is not None:
            features["own_probe"] = _scores(own_probe, self.means[unseen])
        return correction.probability(features)

    def _ridge(self, means: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """It learns what the weights in use get wrong. There are far fewer rows than features."""
        centre, scale = means[seen].mean(0), means[seen].std(0) + 1e-3
        x, errors = (
            (means[seen] - centre) / scale,
            self.labels[seen] - expit(self.features["uncorrected"][seen]),
        )
        kernel = x @ x.T + _PROBE_PENALTY * x.shape[1] * np.eye(len(x))
        weights = x.T @ solve(kernel, errors - errors.mean(), assume_a="pos") / scale
        return np.append(weights, -weights @ centre)


def _scores(weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    return means @ weights[:-1] + weights[-1]
