"""Lucene's BM25, on the same word stems as the rest of headtrace."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from headtrace.text.words import find_words, guess_language, stop_words

_K1, _B = 1.5, 0.75


def bm25_scores(query: str, texts: Sequence[str]) -> list[float]:
    """A score for each text. All are 0 if none shares a content word with the query."""
    return bm25_scorer(texts, guess_language(query))(query)


def bm25_scorer(texts: Sequence[str], language: str) -> Callable[[str], list[float]]:
    """The same for many queries in one language, with the texts stemmed once."""
    skipped = stop_words(language)

    def stems(text: str) -> list[str]:
        return [word.stem for word in find_words(text) if word.form not in skipped]

    corpus = list(map(stems, texts))
    counts, total = list(map(Counter, corpus)), sum(map(len, corpus))

    def scores_for(query: str) -> list[float]:
        scores = [0.0] * len(texts)
        for stem in stems(query):
            holders = [at for at, count in enumerate(counts) if stem in count]
            rarity = math.log(1 + (len(texts) - len(holders) + 0.5) / (len(holders) + 0.5))
            for at in holders:
                times, relative_length = counts[at][stem], len(corpus[at]) * len(texts) / total
                scores[at] += rarity * times / (times + _K1 * (1 - _B + _B * relative_length))
        return scores

    return scores_for
