"""What the pipeline needs of whatever writes an answer, and of whatever observes a model reading it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from headtrace.judge.observation import Observation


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
