"""Lucene's BM25, on the same word stems as the rest of headtrace."""

import math
from collections import Counter
from collections.abc import Sequence

from headtrace.text.words import find_words, guess_language, stop_words

_K1, _B = 1.5, 0.75


def bm25_scores(query: str, texts: Sequence[str]) -> list[float]:
    """A score for each text. All are 0 if none shares a content word with the query."""
    skipped = stop_words(guess_language(query))
    asked, *corpus = (
        [word.stem for word in find_words(text) if word.form not in skipped] for text in (query, *texts)
    )
    counts, scores, total = list(map(Counter, corpus)), [0.0] * len(texts), sum(map(len, corpus))
    for stem in asked:
        holders = [at for at, count in enumerate(counts) if stem in count]
        rarity = math.log(1 + (len(texts) - len(holders) + 0.5) / (len(holders) + 0.5))
        for at in holders:
            times, relative_length = counts[at][stem], len(corpus[at]) * len(texts) / total
            scores[at] += rarity * times / (times + _K1 * (1 - _B + _B * relative_length))
    return scores
