"""The seam between the judge and an entailment model."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

ENTAILED, NEUTRAL, CONTRADICTED = range(3)


class Checker(Protocol):
    """Says whether evidence entails a claim."""

    name: str

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        """For each (evidence, claim) pair, the probabilities of entailed, neutral and contradicted."""


# Gives the checker for English text (True) or for other text (False), or raises `ModelError`.
CheckerSource = Callable[[bool], Checker]
