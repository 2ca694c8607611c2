"""Find useful heads, from forward passes alone.

Pointing heads look at the source sentence. Telling heads look there only when it truly answers, and
not when it merely has the answer's words. Each view of attention gets its own heads of both kinds.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from headtrace.errors import InputError
from headtrace.judge.origin.examples import Example
from headtrace.judge.origin.features import VIEWS, Mixes

HEADS_PER_VIEW = 12
_NOISE = 0.05  # added to variances, so that a head that hardly moves cannot seem telling


def telling_scores(examples: Sequence[Example], sources: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """By view and head: how many standard deviations part stated answers from decoys, at the likely source.

    The "lens" score is how much more a head adds to the answer's logits when the documents state it.
    """
    found = [
        (example, source)
        for example, source in zip(examples, sources, strict=True)
        if example.is_main and example.features.phrase_words(example.phrase)["exact"].any()
    ]
    stated = np.array([example.stated for example, _ in found], dtype=bool)
    if stated.all() or not stated.any():
        raise InputError("Finding heads needs both stated answers and decoys. Give more scenes.")
    levels = np.array([example.features.levels(example.phrase, source) for example, source in found])
    spread = np.sqrt((levels[stated].var(0) + levels[~stated].var(0)) / 2 + _NOISE)
    distance = (levels[stated].mean(0) - levels[~stated].mean(0)) / spread
    lens = np.array([example.features.pooled.lens[example.phrase] for example, _ in found])
    scores = {f"{view}_telling": by_head for view, by_head in zip(VIEWS, distance, strict=True)}
    return scores | {"lens": lens[stated].mean(0) - lens[~stated].mean(0)}


def best_heads(scores: Mapping[str, np.ndarray]) -> Mixes:
    """For each score, the plain mean of its best heads."""
    mixes = {}
    for name, by_head in scores.items():
        best = np.argsort(-by_head, kind="stable")[:HEADS_PER_VIEW]
        mixes[name] = np.zeros(len(by_head))
        mixes[name][best] = 1 / len(best)
    return mixes
