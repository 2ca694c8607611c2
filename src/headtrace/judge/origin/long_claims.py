"""Plain words in a long sentence. Alone they are weak evidence, since writers reword what they read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from headtrace.judge.origin.probes import MEMORY_BELOW, PhraseScores, Thresholds
from headtrace.text.phrases import is_name_or_number
from headtrace.text.sample import Sample

_LONG = 4  # phrases
_NEIGHBOUR = 0.3  # the weight of each other phrase, beside 1 for its own


def plain_in_long_claims(sample: Sample) -> dict[int, list[int]]:
    """By index, each such phrase with all the phrases of its claim. Names and numbers stand alone."""
    claims: dict[tuple[int, int], list[int]] = defaultdict(list)
    for at, phrase in enumerate(sample.phrases):
        claims[phrase.claim].append(at)
    long = {at: phrase for at, phrase in enumerate(sample.phrases) if len(claims[phrase.claim]) >= _LONG}
    texts = {at: sample.answer[phrase.start : phrase.end] for at, phrase in long.items()}
    return {at: claims[phrase.claim] for at, phrase in long.items() if not is_name_or_number(texts[at])}


def weighed_with_neighbours(
    sample: Sample, scores: Sequence[PhraseScores], thresholds: Thresholds
) -> list[PhraseScores]:
    """Neighbours can make a verdict surer, or `unsure`, but never turn it round or hide a conflict."""
    logits, weighed = logit(np.clip([score.read for score in scores], 1e-4, 1 - 1e-4)), list(scores)
    for at, claim in plain_in_long_claims(sample).items():
        own = scores[at]
        if own.read < MEMORY_BELOW and own.conflict.max() >= thresholds.conflict:
            continue
        mean = np.average(logits[claim], weights=[1 if other == at else _NEIGHBOUR for other in claim])
        weighed[at] = replace(own, read=float(expit(mean)) if mean * logits[at] > 0 else 0.5)
    return weighed
