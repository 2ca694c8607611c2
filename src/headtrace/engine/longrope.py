"""Feed a model whose rotary embedding changes, for every token of a pass, once the pass is long enough.

Phi's longrope does so at its original window. Here, as in generation, the logits at each row of an answer are
those of a pass that ends at that row. So they depend on no prefix, neighbour or way of cutting up the answer.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from headtrace.engine.anatomy import Anatomy
from headtrace.engine.call import Call
from headtrace.engine.feeding import Feeder
from headtrace.engine.jobs import Prefix


def feeder_for(
    module: Any, anatomy: Anatomy, calls: list[Call], longest: int, cached: bool
) -> "Feeder | LongropeFeeder":
    """The feeder for sequences that may grow to `longest` tokens."""
    if anatomy.rescales_past is not None and longest > anatomy.rescales_past:
        return LongropeFeeder(module, anatomy, calls, anatomy.rescales_past)
    return Feeder(module, anatomy, calls, cached)


class LongropeFeeder:
    """A `Feeder` that gives each sequence its own passes, and reads it again when it passes `limit`."""

    can_rewind = False

    def __init__(self, module: Any, anatomy: Anatomy, calls: list[Call], limit: int) -> None:
        self._module, self._anatomy, self._calls, self._limit = module, anatomy, calls, limit
        self._feeders = [self._fresh([call]) for call in calls]
        self._tokens: list[tuple[int, ...]] = []
        self._running = list(range(len(calls)))

    def running(self) -> AbstractContextManager[None]:
        return self._fresh([]).running()

    def resume(self, prefix: Prefix | None, prompts: Sequence[tuple[int, ...]]) -> None:
        """A prefix is used only where it was read with the same rotary embedding as its prompt needs."""
        self._tokens = list(prompts)
        self._fresh(self._calls).check(prefix, prompts)
        if prefix and len(prefix.sequences) == 1:
            for feeder, prompt in zip(self._feeders, prompts, strict=True):
                if (len(prefix.sequences[0]) > self._limit) == (len(prompt) > self._limit):
                    feeder.resume(prefix, [prompt])

    def start(self, sequences: Sequence[tuple[int, ...]], keep: int) -> Tensor:
        found = []
        for at, sequence in enumerate(sequences):
            prompt = len(self._tokens[at])
            self._tokens[at] = first = sequence if prompt > self._limit else sequence[: self._limit]
            logits = self._feeders[at].start([first], keep=len(first) - prompt + 1)[0]
            logits = torch.cat([logits, *self._extended(at, sequence[len(first) :])])
            found.append(torch.nn.functional.pad(logits, (0, 0, keep - len(logits), 0)))
        return torch.stack(found)

    def step(self, going: Sequence[int], tokens: Sequence[int]) -> Tensor:
        self._running = [self._running[slot] for slot in going]
        pairs = zip(self._running, tokens, strict=True)
        return torch.cat([logits for at, token in pairs for logits in self._extended(at, [token])])

    def extend(self, tokens: Sequence[int], as_steps: bool = False) -> Tensor:
        return torch.cat(self._extended(0, tokens))

    def use_static_cache(self, longest: int) -> bool:
        return False

    def flush(self) -> None:
        """Nothing is ever put off."""

    def rewind(self, count: int) -> None:
        assert not count

    def _extended(self, at: int, tokens: Sequence[int]) -> list[Tensor]:
        """The logits after each of these tokens, in pieces of [tokens, vocabulary]."""
        remaining = self._limit - len(self._tokens[at])
        self._tokens[at] += tuple(tokens)
        if not 0 <= remaining < len(tokens):
            return [self._feeders[at].extend(tokens)] if tokens else []
        before = [self._feeders[at].extend(tokens[:remaining])] if remaining else []
        self._calls[at].recorded_from = self._limit
        self._feeders[at] = self._fresh([self._calls[at]])
        return [*before, self._feeders[at].start([self._tokens[at]], keep=len(tokens) - remaining)[0]]

    def _fresh(self, calls: list[Call]) -> Feeder:
        return Feeder(self._module, self._anatomy, calls, cached=True)
