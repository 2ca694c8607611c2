"""Ways to observe an answer. `narrowing.py` has those for what one pass cannot hold."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from headtrace.answering.offsets import Offsets
from headtrace.answering.retrieval import ChosenPassages
from headtrace.backends.session import Session
from headtrace.judge.observation import Observation
from headtrace.results.types import Narrowed
from headtrace.text.sample import Sample


class Pass(NamedTuple):
    """What a model read of an answer, and what it did meanwhile."""

    sample: Sample
    observation: Observation
    offsets: Offsets
    session: Session | None  # for further passes, unless another server made this one


class Observing(Protocol):
    """The strategy of a `Judging`."""

    @property
    def narrowed(self) -> Collection[Narrowed]:
        """What it has not read whole."""

    def passes(self, answer: str, start: int, end: int) -> Iterator[Pass]:
        """Those for the claims that end after `start` and by `end`, which is past a whole answer's end."""


@dataclass(frozen=True)
class OnePass:
    """The documents and the answer are read together, and no token twice.

    `observe` is the generator's where its own heads watched it write, and otherwise a reader's.
    """

    passages: ChosenPassages
    observe: Callable[[str], Observation]
    session: Session | None = None

    @property
    def narrowed(self) -> Collection[Narrowed]:
        is_chosen = self.passages.places is not None and self.passages.request.top_k == "auto"
        return ["documents"] if is_chosen else []

    def passes(self, answer: str, start: int, end: int) -> Iterator[Pass]:
        request, observation = self.passages.request, self.observe(answer[:end])
        sample = Sample(request.question, request.documents, observation.answer.text)
        yield Pass(replace(sample, start=start, end=end), observation, self.passages.offsets, self.session)
