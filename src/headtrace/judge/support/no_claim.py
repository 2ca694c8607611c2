"""Tell that a statement claims nothing: by its words and, where it reads, by our own checker."""

import zlib
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.special import logit

from headtrace.judge.checker import CONTRADICTED, NEUTRAL, NO_CLAIM
from headtrace.text.claims import Statement
from headtrace.text.words import find_words

SLOTS = 2**15
WEIGHTS_FILE = Path(__file__).with_name("no_claim.npy")  # one for each slot, and then the bias
_SURE = 0.95  # it is a way past a gate, so the checker decides alone only from here
_TOGETHER = -2.0  # in logits. On held-out rows it found 92% of 200 non-claims, and let 4 of 686 faults by.
_FAULTY = 0.7  # no words outweigh this. Beside documents, no held-out non-claim reached it.
_WORDED_AS_CLAIM = -3.0  # in logits. With no documents, the checker takes some short claims for none.


def slots_of(statement: Statement) -> np.ndarray:
    """Where its features are among the weights: words, pairs of words, its kind, its end and its length."""
    words = ["0" if word.is_number else word.form for word in find_words(statement.text)]
    traits = [f"<{statement.kind}>", f"<ends {statement.text[-1]}>", f"<{min(len(words) // 3, 10)}>"]
    pairs = (f"{left} {right}" for left, right in pairwise(["<", *words, ">"]))
    return np.unique([zlib.crc32(name.encode()) % SLOTS for name in (*words, *pairs, *traits)])


def is_idle(statement: Statement, reading: np.ndarray | None, has_documents: bool = True) -> bool:
    """`reading` is the checker's. A stock one gives this class no probability at all."""
    by_checker = 0.0 if reading is None else float(reading[NO_CLAIM])
    by_words = _weights()[slots_of(statement)].sum(dtype=float) + _weights()[-1]
    if not has_documents and by_words < _WORDED_AS_CLAIM:
        return False
    if by_checker >= _SURE:
        return True
    if statement.kind == "prose" and statement.text[-1].isalnum():  # a bare value, whatever its words
        return False
    if reading is None or not by_checker:
        return bool(by_words > 0)
    return bool(reading[[NEUTRAL, CONTRADICTED]].sum() < _FAULTY and by_words + logit(by_checker) > _TOGETHER)


@cache
def _weights() -> np.ndarray:
    return np.load(WEIGHTS_FILE)
