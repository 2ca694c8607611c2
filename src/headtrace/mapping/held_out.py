"""Score the whole fit, choice of heads included, on each part of the rows in turn."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from headtrace.mapping.examples import Example
from headtrace.mapping.fitting import fit_judge
from headtrace.mapping.judge import Judgement
from headtrace.mapping.profile import Thresholds
from headtrace.mapping.recorded import Progress
from headtrace.mapping.scores import Score, auc, balanced_accuracy, measure


def held_out_scores(
    examples: Sequence[Example],
    parts: Sequence[int],
    recalled: Mapping[str, str],
    thresholds: Thresholds,
    progress: Progress,
) -> dict[str, Score]:
    """Each score's baseline is a search for the answer's words."""
    judged: list[tuple[Example, Judgement]] = []
    numbers = sorted(set(parts))
    for done, held in enumerate(numbers):
        progress("Fitting", done, len(numbers))
        rest = [example for example, part in zip(examples, parts, strict=True) if part != held]
        judge, _ = fit_judge(rest, recalled)
        tested = [
            example for example, part in zip(examples, parts, strict=True) if part == held and example.is_main
        ]
        judged += [(example, judge.phrase(example.features, example.phrase)) for example in tested]
    progress("Fitting", len(numbers), len(numbers))

    groups = np.array([example.row.group for example, _ in judged])
    stated = np.array([example.stated for example, _ in judged])
    read = np.array([judgement.read for _, judgement in judged])
    right = np.where(stated, read >= thresholds.context_from, read < thresholds.memory_below)
    matches = [example.features.phrase_words(example.phrase)["exact"] for example, _ in judged]
    found = np.array([match.any() for match in matches])
    gold = np.array([-1 if example.sentence is None else example.sentence for example, _ in judged])
    cited = (np.array([one.citation.argmax() for _, one in judged]) == gold) & (
        read >= thresholds.memory_below
    )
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
