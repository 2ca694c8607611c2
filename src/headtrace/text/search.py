"""Lucene's BM25, on the same word stems as the rest of headtrace."""

import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np

from headtrace.text.words import content_stems, guess_language, is_unspaced

_K1, _B = 1.5, 0.75
_REMEMBERED = 2**16  # runs of characters between spaces
_LONGEST_RUN = 40  # characters; longer ones hardly come twice


def bm25_scores(query: str, texts: Sequence[str]) -> list[float]:
    """A score for each text. All are 0 if none shares a content word with the query."""
    return bm25_scorer(texts, guess_language(query))(query)


def bm25_scorer(texts: Sequence[str], language: str, pairs: bool = False) -> Callable[[str], list[float]]:
    """The same for many queries in one language, with the texts stemmed once.

    In a script without spaces each character is a term, and with `pairs` so are any two neighbours.
    """
    numbers: dict[str, int] = {}

    def numbered(run: str) -> list[int]:
        return [numbers.setdefault(stem, len(numbers)) for stem in content_stems(run, language)]

    # All stems stand end to end as numbers, which takes far less memory than a count for each text.
    remembered, stems, ends = lru_cache(_REMEMBERED)(numbered), array("i"), []
    for text in texts:
        runs = text.split()
        number = remembered if len(text) < _LONGEST_RUN * len(runs) else numbered
        stems.extend(chain.from_iterable(map(number, runs)))
        ends.append(len(stems))
    corpus, borders = np.frombuffer(stems, np.intc), np.array(ends)
    damping = _K1 * (1 - _B + _B * np.diff([0, *ends]) * len(texts) / max(len(corpus), 1))

    def places_of_terms(query: str) -> Iterator[np.ndarray]:
        asked = content_stems(query, language)
        places = {stem: np.flatnonzero(corpus == numbers[stem]) for stem in numbers.keys() & asked}
        yield from (places[stem] for stem in asked if stem in places)
        for first, second in pairwise(asked if pairs else ()):
            if all(is_unspaced(stem) and stem in places for stem in (first, second)):
                yield np.intersect1d(places[first] + 1, places[second], assume_unique=True)

    def scores_for(query: str) -> list[float]:
        scores = np.zeros(len(texts))
        for places in places_of_terms(query):
            holders, times = np.unique(np.searchsorted(borders, places, "right"), return_counts=True)
            rarity = math.log(1 + (len(texts) - len(holders) + 0.5) / (len(holders) + 0.5))
            scores[holders] += rarity * times / (times + damping[holders])
        return scores.tolist()

    return scores_for
