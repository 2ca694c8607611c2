"""What the judge needs of the model that reads a claim beside its evidence."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

ENTAILED, NEUTRAL, CONTRADICTED, NO_CLAIM = range(4)


class Checker(Protocol):
    """Says whether evidence entails a claim."""

    name: str
    is_tuned: bool  # whether it reads a claim in its place, and knows NO_CLAIM. A stock model does neither.

    def __call__(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        """For each (evidence, claim) pair, the probabilities of the four classes."""


# Gives the checker for English text (True) or for other text (False), or raises `ModelError`.
CheckerSource = Callable[[bool], Checker]
