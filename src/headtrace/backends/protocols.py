"""What the pipeline needs of a model, of whatever writes an answer, and of whatever observes one."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from headtrace.heads import Head
from headtrace.judge.observation import Observation


class LanguageModel(Protocol):
    """A loaded model, in any engine. Only its engine's `Backend` runs it."""

    name: str
    tokenizer: Any
    window: int | None
    layers: tuple[int, ...]  # those with attention
    heads: tuple[Head, ...]

    @property
    def precision(self) -> str:
        """How its weights are stored, such as "float32"."""


class Continuation(NamedTuple):
    """The tokens that a model went on with, and the log-probability of each."""

    ids: tuple[int, ...]
    log_probs: np.ndarray


class Written(NamedTuple):
    """All of an answer so far. `split_reasoning` parts a model's text into `reasoning` and `text`."""

    text: str  # the final answer alone
    is_cut_short: bool = False  # by the limit on new tokens
    reasoning: str | None = None
    tokens: int = 0  # all that were generated, where some of them are not the answer's


class Generator(Protocol):
    """Writes the answer to one request."""

    @property
    def controls(self) -> Collection[str]:
        """Those of `GENERATION_CONTROLS` that it honours. A request that uses another is refused."""

    def write(self) -> Iterator[Written]:
        """Yield the answer each time that it grows. The last one is the whole."""


class Observer(Protocol):
    """Follows the answer to one request, and reads no token of it twice."""

    def observe(self, answer: str) -> Observation:
        """Observe at least this much of the answer, which goes on from that of the call before."""


class Generation(Generator, Observer, Protocol):
    """A model that observes its own answer as it writes it."""


class Scorer(Protocol):
    """A model that tells how well passages answer a question."""

    @property
    def is_cross_encoder(self) -> bool:
        """Whether it reads each text anew for each question."""

    def scores(self, question: str, texts: Sequence[str]) -> np.ndarray:
        """One score for each text. Higher is better."""
