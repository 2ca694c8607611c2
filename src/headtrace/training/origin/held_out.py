"""Score the whole fit, choice of heads included, on each part of the rows in turn."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from headtrace.datasets.built_in.rows import PARTS
from headtrace.datasets.rows import LabelledRow
from headtrace.jobs.runner import Progress
from headtrace.judge.origin.examples import Example
from headtrace.judge.probe import Probe
from headtrace.stats import Score, auc, balanced_accuracy, measure
from headtrace.training.origin.probes import fit_origin_probes
from headtrace.training.origin.thresholds import Judged, fit_thresholds


def held_out_verdicts(
    examples: Sequence[Example],
    recalled: Mapping[str, str],
    progress: Progress,
    priors: Mapping[str, Probe] | None = None,
) -> Judged:
    """Each row's answer, with its scores by probes that were fitted on the other parts."""
    from sklearn.model_selection import LeaveOneGroupOut

    judged = []
    folds = list(LeaveOneGroupOut().split(examples, groups=[_part(example.row) for example in examples]))
    for done, (rest, held) in enumerate(folds):
        progress("Fitting", done, len(folds))
        probes, _ = fit_origin_probes([examples[at] for at in rest], recalled, priors=priors)
        tested = [examples[at] for at in held if examples[at].is_main]
        judged += [(example, probes.phrase(example.features, example.phrase)) for example in tested]
    progress("Fitting", len(folds), len(folds))
    return judged


def held_out_scores(judged: Judged, recalled: Mapping[str, str]) -> dict[str, Score]:
    """Each part is judged by the thresholds of the others. The baseline searches for the answer's words."""
    parts = [_part(example.row) for example, _ in judged]
    fitted = {
        part: fit_thresholds([pair for pair in judged if _part(pair[0].row) != part], recalled)
        for part in set(parts)
    }
    memory_below, context_from = np.array(
        [(fitted[at].memory_below, fitted[at].context_from) for at in parts]
    ).T
    groups = np.array([example.row.group for example, _ in judged])
    stated = np.array([example.stated for example, _ in judged])
    read = np.array([scores.read for _, scores in judged])
    right = np.where(stated, read >= context_from, read < memory_below)
    matches = [example.features.phrase_words(example.phrase)["exact"] for example, _ in judged]
    found = np.array([match.any() for match in matches])
    gold = np.array([-1 if example.sentence is None else example.sentence for example, _ in judged])
    first = np.array([scores.citation.argmax() for _, scores in judged])
    cited = (first == gold) & (read >= memory_below)
    searched = (np.array([match.argmax() for match in matches]) == gold) & found
    everywhere, sourced = np.ones(len(judged), dtype=bool), stated & (gold >= 0)

    scores = {}
    figures: list[tuple[str, Callable[..., float], np.ndarray, tuple[Any, ...], tuple[Any, ...]]] = [
        ("source AUC", auc, everywhere, (stated, read), (stated, found)),
        ("source AUC, answer in the documents", auc, found, (stated, read), (stated, found)),
        ("balanced accuracy", balanced_accuracy, everywhere, (stated, right), (stated, found == stated)),
        ("first citation", np.mean, sourced, (cited,), (searched,)),
    ]
    for name, metric, rows, ours, baseline in figures:
        if score := measure(metric, groups[rows], *(column[rows] for column in ours)):
            score.baseline = round(float(metric(*(column[rows] for column in baseline))), 4)
            scores[name] = score
    return scores


def _part(row: LabelledRow) -> int:
    """Which held-out part a row is in. Built-in rows come in parts that share no text."""
    return hashlib.sha256(row.group.encode()).digest()[1] % PARTS if row.part is None else row.part
