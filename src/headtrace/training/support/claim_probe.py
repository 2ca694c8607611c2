"""Fit the claim probe by ridge regression, and score each example with a probe that did not see it."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve

from headtrace.datasets.rows import LabelledRow
from headtrace.judge.support.weights import ClaimProbe
from headtrace.training.support.examples import Example

FOLDS = 5
_CLAIM_PENALTY, _WORD_PENALTY = 5_000.0, 15_000.0  # on features of unit variance
STATE_PENALTY = 10  # times more, since states say much about a topic and heads do not
_COARSE_WEIGHT = 0.33  # RAGTruth marks whole clauses, so many of its marked words are sound
_BLOCK = 256  # examples whose words are multiplied at once


def fold_of(row: LabelledRow) -> int:
    """Rows that share documents or a question are held out together."""
    return zlib.crc32(row.group.encode(errors="replace")) % FOLDS


@dataclass
class _Moments:
    """All that a least-squares fit needs of its rows. The last feature is the constant 1."""

    gram: np.ndarray
    target: np.ndarray

    @classmethod
    def of(cls, examples: Sequence[Example], by_word: bool, centre: np.ndarray) -> "_Moments":
        total = cls(np.zeros((len(centre) + 1,) * 2, np.float32), np.zeros(len(centre) + 1, np.float32))
        for start in range(0, len(examples), _BLOCK):
            block = examples[start : start + _BLOCK]
            if by_word:
                rows = np.concatenate([example.features for example in block], dtype=np.float32)
                labels = np.concatenate([example.faulty_words for example in block])
                coarse = [example.row.dataset.startswith("ragtruth") for example in block]
                sizes = [len(example.features) for example in block]
                roots = np.repeat(np.where(coarse, _COARSE_WEIGHT**0.5, 1), sizes).astype(np.float32)
            else:
                roots = np.ones(len(block), np.float32)
                rows = np.stack([example.features.mean(0, dtype=np.float32) for example in block])
                labels = np.array([example.is_faulty for example in block])
            rows = np.column_stack([rows - centre, np.ones(len(rows), np.float32)]) * roots[:, None]
            total.gram += rows.T @ rows
            total.target += (labels * roots) @ rows
        return total

    def solved(self, penalties: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Weights for features that are not centred, and then the bias."""
        scale = np.sqrt(np.diag(self.gram) / max(self.gram[-1, -1], 1) + 1e-6)
        system = self.gram / scale / scale[:, None]
        system[np.diag_indices_from(system)] += np.append(penalties, 1)
        weights = solve(system, self.target / scale, assume_a="pos", check_finite=False) / scale
        return np.append(weights[:-1], weights[-1] - weights[:-1] @ centre)


def fit_claim_probe(examples: Sequence[Example], head_features: int) -> tuple[ClaimProbe, list[np.ndarray]]:
    """The probe fitted on all, and each example's word scores from a probe fitted on the other folds.

    The first `head_features` features are from heads, and the rest from states.
    """
    centre = np.mean([example.features.mean(0, dtype=np.float32) for example in examples], 0)
    folds = [[example for example in examples if fold_of(example.row) == fold] for fold in range(FOLDS)]
    readings, factors = [], np.where(np.arange(len(centre)) < head_features, 1, STATE_PENALTY)
    for by_word, penalty in ((False, _CLAIM_PENALTY), (True, _WORD_PENALTY)):
        parts = [_Moments.of(fold, by_word, centre) for fold in folds]
        whole = _Moments(np.sum([part.gram for part in parts], 0), np.sum([part.target for part in parts], 0))
        others = (_Moments(whole.gram - part.gram, whole.target - part.target) for part in parts)
        readings.append([moments.solved(penalty * factors, centre) for moments in (*others, whole)])
    *held_out, probe = (ClaimProbe(np.stack(pair).astype(np.float32)) for pair in zip(*readings, strict=True))
    return probe, [held_out[fold_of(example.row)].scores(example.features) for example in examples]
