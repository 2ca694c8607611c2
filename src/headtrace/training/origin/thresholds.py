"""Fit a profile's thresholds to how often its probes are right on rows that they did not see."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit, logit

from headtrace.judge.origin.examples import Example
from headtrace.judge.origin.probes import PhraseScores, Thresholds
from headtrace.judge.probe import Probe, fit_binary
from headtrace.text.words import contains_words

Judged = Sequence[tuple[Example, PhraseScores]]
# How often each verdict is to be right at its threshold.
_WANTED = Thresholds(known=0.5, conflict=0.5, further_citation=0.25)
_PENALTY = 5.0
_BOUNDS = (0.05, 0.95)


def fit_thresholds(judged: Judged, recalled: Mapping[str, str]) -> Thresholds:
    """`judged` has held-out scores, and `recalled` the model's own answers to some of the questions."""
    read = [(scores.read, example.stated) for example, scores in judged]
    known = [
        (scores.known, contains_words(recalled[example.row.question], example.text))
        for example, scores in judged
        if example.row.question in recalled
    ]
    conflicts = [
        (scores.conflict.max(), scores.conflict.argmax() == example.sentence)
        for example, scores in judged
        if example.shows_conflicts
    ]
    runners_up = [
        (scores.citation[at], at == example.sentence)
        for example, scores in judged
        if example.stated and example.sentence is not None
        for at in np.argsort(-scores.citation)[1:3]
    ]
    return Thresholds(
        memory_below=_threshold(read, _WANTED.memory_below, even_odds=True),
        context_from=_threshold(read, _WANTED.context_from, even_odds=True),
        known=_threshold(known, _WANTED.known),
        conflict=_threshold(conflicts, _WANTED.conflict),
        further_citation=_threshold(runners_up, _WANTED.further_citation),
    )


def _threshold(cases: Sequence[tuple[float, bool]], frequency: float, even_odds: bool = False) -> float:
    """The score at which the label is true this often, by Platt's scaling. Few cases move it little.

    With `even_odds`, both labels weigh the same, whatever their shares among the cases.
    """
    labels = np.array([label for _, label in cases], dtype=bool)
    if labels.all() or not labels.any():
        return frequency
    logits = logit(np.clip([score for score, _ in cases], 1e-3, 1 - 1e-3))
    weights = 0.5 / np.where(labels, labels.mean(), 1 - labels.mean()) if even_odds else None
    fitted = fit_binary({"score": logits}, labels, {"score": 1}, _PENALTY, weights, Probe({"score": 1.0}))
    found = expit((logit(frequency) - fitted.bias) / max(fitted.weights["score"], 0.1))
    return round(float(np.clip(found, *_BOUNDS)), 3)
