"""One sequence that stays open, so that its answer can grow with no token read twice."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from headtrace.backends.llamacpp.attention import cached, last_row, weight_blocks
from headtrace.backends.llamacpp.context import BATCH, Context, Tap
from headtrace.backends.llamacpp.model import GgufModel
from headtrace.backends.llamacpp.sampling import log_sum
from headtrace.decoding import check_fit
from headtrace.heads import Head
from headtrace.prompts.guessing import CopyGuesser, ReadAhead

_MOST_LOGITS = 256  # rows in one pass; each is as long as the vocabulary


@dataclass(frozen=True)
class Watch:
    """What a run must keep to be observed. Without `documents`, there is no claim probe."""

    heads: Sequence[Head]
    first_row: int
    documents: slice | None = None  # their tokens
    states: Sequence[int] = ()  # the layers after which the residual stream is kept


class Watched(NamedTuple):
    """The arrays of an `Observation` of the same names."""

    attention: np.ndarray
    logit_shares: np.ndarray
    shares: np.ndarray | None
    states: np.ndarray | None


class Run:
    """Extend the answer with `read` or `decode`, and take what has been found since the last time."""

    def __init__(
        self,
        model: GgufModel,
        prompt: Sequence[int],
        answer: Sequence[int] = (),
        watch: Watch | None = None,
        context: Context | None = None,
    ) -> None:
        """Read the prompt and the answer. A given `context` may hold the prompt's first tokens already."""
        check_fit(model, len(prompt), len(answer))
        self._model, self._prompt, self._watch = model, prompt, watch
        self.answer, self._taken = list[int](), 0
        self._scores: list[tuple[float, float, int]] = []
        self._tap, self._next_row = self._tap_for(watch), watch.first_row if watch else 0
        self._context = context = context or Context(model, len(prompt) + len(answer))
        self._ahead = _read_ahead(context, self._tap)
        unread = prompt[context.length :]
        early = max(len(unread) - _MOST_LOGITS, 0)  # the rest share a pass with the answer
        for start in range(0, early, BATCH):
            context.feed(unread[start : min(start + BATCH, early)], 0, self._tap)
        first = answer[: _MOST_LOGITS - 1]
        self._note(first, context.feed([*unread[early:], *first], len(first) + 1, self._tap))
        self.read(answer[len(first) :])

    def read(self, tokens: Sequence[int]) -> None:
        """Add these tokens to the answer."""
        check_fit(self._model, len(self._prompt), len(self.answer) + len(tokens))
        self._ahead.drop()
        for start in range(0, len(tokens), _MOST_LOGITS):
            block = tokens[start : start + _MOST_LOGITS]
            self._note(block, [self.logits, *self._context.feed(block, len(block), self._tap)])

    def decode(
        self,
        longest: int,
        choose: Callable[[np.ndarray], int],
        stop: Callable[[Sequence[int]], bool],
        guess_from: Sequence[Head] = (),
    ) -> Iterator[int]:
        """Add and yield chosen tokens, until the turn ends or `stop(answer with the newest)` rejects one.

        With heads to `guess_from`, quotations are read ahead. That rounds otherwise, and may change a token.
        """
        guess = CopyGuesser(self._prompt, partial(self._attention_on, guess_from)) if guess_from else None
        while len(self.answer) < longest:
            token = choose(self.logits)
            if self._model.tokenizer.ends_turn(token) or stop([*self.answer, token]):
                return
            after = self._ahead.logits_after([*self.answer, token], guess, longest)
            self._note([token], [self.logits, after])
            yield token

    def scores(self, start: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """From this token on: [T, 2] log-probabilities, of it and of the model's choice; [T] choices."""
        scores = np.array(self._scores[start:]).reshape(-1, 3)
        return scores[:, :2].astype(np.float32), scores[:, 2].astype(np.int64)

    def take(self) -> Watched:
        """The rows that no earlier take had, after the last row of the take before."""
        watch = self._watch
        assert watch is not None
        self._ahead.drop()
        tap, model, length, asked = self._tap, self._model, self._context.length, len(self._prompt)
        new, rows = self.answer[self._taken :], length - self._next_row
        self._taken, self._next_row = len(self.answer), length - 1
        states = {name: tap.rows(name, len(new) + 1) for name in tap.names}
        directions = model.lens.directions(new, states[_state(model.layers[-1])][:-1]) if new else None
        attention = np.empty((len(watch.heads), rows, asked), np.float32)
        logit_shares = np.empty((len(watch.heads), len(new)), np.float32)
        shares = np.empty((len(model.layers), len(model.heads) // len(model.layers), rows, 3), np.float32)
        slots: dict[int, dict[int, int]] = defaultdict(dict)  # by layer and head: its place in the arrays
        for slot, head in enumerate(watch.heads):
            slots[head.layer][head.index] = slot
        for layer, (keys, _, scale) in tap.attended.items():
            own, outputs = slots[layer], tap.rows(("outputs", layer), len(new) + 1)[:-1]
            if own and directions is not None:
                logit_shares[list(own.values())] = model.lens.shares(layer, list(own), outputs, directions)
            queries = tap.rows(("queries", layer), rows) * scale
            for heads, block, weights in weight_blocks(queries, cached(keys, length)):
                for index in own.keys() & range(heads.start, heads.stop):
                    attention[own[index], block] = weights[index - heads.start, :, :asked]
                if watch.documents:
                    read = weights[..., watch.documents]
                    pooled = read.sum(-1), weights[..., asked:].sum(-1), read.max(-1, initial=0)
                    shares[layer, heads, block] = np.stack(pooled, -1)
        if not watch.documents:
            return Watched(attention, logit_shares, None, None)
        by_row = shares.reshape(-1, rows, 3).swapaxes(0, 1)[-len(new) - 1 :]
        return Watched(
            attention, logit_shares, by_row, np.stack([states[_state(at)] for at in watch.states], 1)
        )

    def _attention_on(self, heads: Sequence[Head], places: list[int]) -> list[float]:
        """A run that is not watched keeps no queries, and so guesses by matching tokens alone."""
        total = np.zeros(len(places))
        for head in heads if self._watch else ():
            keys, _, scale = self._tap.attended[head.layer]
            queries = self._tap.pieces["queries", head.layer][-1][-1] * scale
            total += last_row(queries, head.index, keys, self._context.length)[places]
        return (total / len(heads)).tolist()

    def _tap_for(self, watch: Watch | None) -> Tap:
        if watch is None:
            return Tap()
        layers = self._model.layers if watch.documents else [head.layer for head in watch.heads]
        return Tap(set(layers), set(map(_state, [*watch.states, self._model.layers[-1]])))

    def _note(self, tokens: Sequence[int], logits: Sequence[np.ndarray] | np.ndarray) -> None:
        """`logits` has the row before each token, and then the one after the last."""
        for token, row in zip(tokens, logits, strict=False):
            best, total = int(row.argmax()), log_sum(row)
            self._scores.append((row[token] - total, row[best] - total, best))
        self.answer += tokens
        self.logits: np.ndarray = logits[-1].copy()  # for the next token


def _read_ahead(context: Context, tap: Tap) -> ReadAhead[np.ndarray]:
    """It does not refer to the run, since a cycle would keep the context's memory."""

    def rewind(count: int) -> None:
        context.rewind(count)
        tap.rewind(count)

    return ReadAhead(lambda tokens: context.feed(tokens, len(tokens), tap), rewind)


def _state(layer: int) -> bytes:
    return f"l_out-{layer}".encode()
