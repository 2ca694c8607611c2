"""What an inverted index says of some terms. A term's postings are the places of the texts that have it."""

from collections.abc import Sequence

import numpy as np

Postings = dict[str, list[int]]


def incidence(postings: Sequence[Sequence[int]], texts: int) -> np.ndarray:
    """[terms, texts]: whether each text has each term."""
    has = np.zeros((len(postings), texts), dtype=bool)
    for row, places in zip(has, postings, strict=True):
        if places:
            row[places] = True
    return has


def rarities(postings: Sequence[Sequence[int]]) -> np.ndarray:
    """Weights that sum to 1. A term that many texts share says less about any one of them."""
    weights = np.array([max(1, len(places)) ** -0.5 for places in postings])
    return weights / max(weights.sum(), 1e-9)
