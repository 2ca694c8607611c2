"""A model with its prompt format. Each engine fills in the few steps that run the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from headtrace.backends.fingerprint import Fingerprint
from headtrace.backends.protocols import Continuation, LanguageModel, Written
from headtrace.heads import Head
from headtrace.judge.observation import Observation
from headtrace.prompts.prompt import decode
from headtrace.prompts.prompt_format import PromptFormat
from headtrace.request import Request
from headtrace.text.documents import Document
from headtrace.text.sample import Sample

if TYPE_CHECKING:
    from headtrace.backends.session import Session

_STATE_DEPTHS = (0.5, 0.72)  # shares of the layers; the last ones mostly hold the next token


def state_layers(model: LanguageModel) -> tuple[int, ...]:
    """The layers whose residual stream a new claim probe reads."""
    return tuple(dict.fromkeys(model.layers[int(depth * len(model.layers))] for depth in _STATE_DEPTHS))


@dataclass(frozen=True)
class Backend(ABC):
    """An observation takes one pass with the documents, on `heads`, and one short pass without them."""

    engine: ClassVar[str]  # its name, for errors
    controls: ClassVar[frozenset[str]]  # those of `GENERATION_CONTROLS` that it honours

    model: LanguageModel
    prompt_format: PromptFormat
    heads: tuple[Head, ...]
    probed_layers: tuple[int, ...] = ()  # whose states a claim probe reads
    copying_heads: tuple[Head, ...] = ()  # from which quotations are guessed
    drafting: bool = False  # whether they are also where rounding may then change a token

    @staticmethod
    @abstractmethod
    def identify(model: Any) -> Fingerprint:
        """A fingerprint of the weights of one of this engine's models."""

    @abstractmethod
    def with_prefix_cache(self, tokens: int) -> Self:
        """The same, but this many tokens of recent documents stay read."""

    @abstractmethod
    def session(self, request: Request) -> "Session":
        """Begin one request."""

    @abstractmethod
    def observe(self, samples: Sequence[Sample], *, closed_book: bool = True) -> Iterator[Observation]:
        """Read given answers. The claim check alone needs no `closed_book` pass."""

    @abstractmethod
    def last_attention(self, sequences: Sequence[Sequence[int]], rows: int) -> list[np.ndarray]:
        """For each sequence, [heads, rows, tokens]: the attention from its last rows."""

    @abstractmethod
    def continued(self, sequences: Sequence[Sequence[int]], budget: int) -> list[Continuation]:
        """How each sequence goes on greedily, for at most `budget` tokens."""

    def in_chat(self, system: str | None, history: tuple[tuple[str, str], ...] = ()) -> Self:
        """The same, after these earlier turns and with this system prompt, unless that is None."""
        system = self.prompt_format.system if system is None else system
        return replace(self, prompt_format=replace(self.prompt_format, system=system, history=history))

    def split_reasoning(self, tokens: Sequence[int], is_unfinished: bool) -> Written | None:
        """Generated tokens as reasoning and answer, or None if they are an answer to the plain prompt."""
        split = self.prompt_format.split(tokens, is_growing=is_unfinished)
        if split.start or self.prompt_format.invites_reasoning:
            return Written(split.answer, is_unfinished, split.reasoning, len(tokens))
        return None

    def fits(
        self, question: str, documents: Sequence[Document], answer: str, limit: int | None = None
    ) -> bool:
        """Whether all of these have at most `limit` tokens, which by default is the model's window."""
        prompt = self.prompt_format.prompt(question, documents)
        length = len(prompt.ids) + len(self.prompt_format.answer(prompt, answer).ids)
        return (most := self.model.window if limit is None else limit) is None or length <= most

    def stop_rule(self, said: Sequence[int] = ()) -> Callable[[Sequence[int]], bool] | None:
        """For tokens that follow `said`. A chat model needs none, since it ends its own turn."""

        def has_moved_on(tokens: Sequence[int]) -> bool:
            text = decode(self.model.tokenizer, ids := [*said, *tokens])
            if self.prompt_format.own_turn(text) != text and (written := self.split_reasoning(ids, True)):
                text = written.text + text[len(text.rstrip()) :]  # reasoning has blank lines of its own
            return self.prompt_format.own_turn(text) != text

        return None if self.prompt_format.is_chat else has_moved_on
