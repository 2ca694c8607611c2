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
class Record:
    """What a run must keep to be observed. Without `documents`, there is no claim probe."""

    heads: Sequence[Head]
    first_row: int
    documents: range | None = None  # their tokens
    states: Sequence[int] = ()  # the layers after which the residual stream is kept


class Recording(NamedTuple):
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
        record: Record | None = None,
        context: Context | None = None,
    ) -> None:
        """Read the prompt and the answer. A given `context` may hold the prompt's first tokens already."""
        check_fit(model, len(prompt), len(answer))
        self._model, self._prompt, self._record = model, prompt, record
        self._taken = 0
        self._scores: list[tuple[float, float, int]] = []
        self._tap, self._next_row = self._tap_for(record), record.first_row if record else 0
        self._context = context = context or Context(model, len(prompt) + len(answer))
        self._ahead = _read_ahead(context, self._tap)
        unread = prompt[context.length :]
        early = max(len(unread) - _MOST_LOGITS, 0)  # the rest share a pass with the answer
        for start in range(0, early, BATCH):
            context.feed(unread[start : min(start + BATCH, early)], 0, self._tap)
        self.answer = list(answer[: _MOST_LOGITS - 1])
        logits = context.feed([*unread[early:], *self.answer], len(self.answer) + 1, self._tap)
        self._score(self.answer, logits)
        self.read(answer[len(self.answer) :])

    def read(self, tokens: Sequence[int]) -> None:
        """Add these tokens to the answer."""
        check_fit(self._model, len(self._prompt), len(self.answer) + len(tokens))
        self._ahead.drop()
        for start in range(0, len(tokens), _MOST_LOGITS):
            block = tokens[start : start + _MOST_LOGITS]
            self._score(block, [self.logits, *self._context.feed(block, len(block), self._tap)])
            self.answer += block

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
        for logits in self._ahead.decode(
            self.answer,
            longest,
            choose=lambda: choose(self.logits),
            rejects=lambda answer: self._model.tokenizer.ends_turn(answer[-1]) or stop(answer),
            guess=CopyGuesser(self._prompt, partial(self._attention_on, guess_from)) if guess_from else None,
        ):
            self._score(self.answer[-1:], [self.logits, logits])
            yield self.answer[-1]

    def scores(self, start: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """From this token on: [T, 2] log-probabilities, of it and of the model's choice; [T] choices."""
        scores = np.array(self._scores[start:]).reshape(-1, 3)
        return scores[:, :2].astype(np.float32), scores[:, 2].astype(np.int64)

    def take(self) -> Recording:
        """The rows that no earlier take had, after the last row of the take before."""
        record = self._record
        assert record is not None
        self._ahead.drop()
        tap, model, length, asked = self._tap, self._model, self._context.length, len(self._prompt)
        new, rows = self.answer[self._taken :], length - self._next_row
        self._taken, self._next_row = len(self.answer), length - 1
        states = {name: tap.rows(name, len(new) + 1) for name in tap.names}
        directions = model.lens.directions(new, states[_state(model.layers[-1])][:-1]) if new else None
        attention = np.empty((len(record.heads), rows, asked), np.float32)
        logit_shares = np.empty((len(record.heads), len(new)), np.float32)
        shares = np.empty((len(model.layers), len(model.heads) // len(model.layers), rows, 3), np.float32)
        slots: dict[int, dict[int, int]] = defaultdict(dict)  # by layer and head: its place in the arrays
        for slot, head in enumerate(record.heads):
            slots[head.layer][head.index] = slot
        for layer, (keys, _, scale) in tap.attended.items():
            own, outputs = slots[layer], tap.rows(("outputs", layer), len(new) + 1)[:-1]
            if own and directions is not None:
                logit_shares[list(own.values())] = model.lens.shares(layer, list(own), outputs, directions)
            queries = tap.rows(("queries", layer), rows) * scale
            for heads, block, weights in weight_blocks(queries, cached(keys, length)):
                for index in own.keys() & range(heads.start, heads.stop):
                    attention[own[index], block] = weights[index - heads.start, :, :asked]
                if record.documents is not None:
                    read = weights[..., record.documents.start : record.documents.stop]
                    pooled = read.sum(-1), weights[..., asked:].sum(-1), read.max(-1, initial=0)
                    shares[layer, heads, block] = np.stack(pooled, -1)
        if record.documents is None:
            return Recording(attention, logit_shares, None, None)
        by_row = shares.reshape(-1, rows, 3).swapaxes(0, 1)[-len(new) - 1 :]
        return Recording(
            attention, logit_shares, by_row, np.stack([states[_state(at)] for at in record.states], 1)
        )

    def _attention_on(self, heads: Sequence[Head], places: list[int]) -> list[float]:
        """A run that is not recorded keeps no queries, and so guesses by matching tokens alone."""
        total = np.zeros(len(places))
        for head in heads if self._record else ():
            keys, _, scale = self._tap.attended[head.layer]
            queries = self._tap.pieces["queries", head.layer][-1][-1] * scale
            total += last_row(queries, head.index, keys, self._context.length)[places]
        return (total / len(heads)).tolist()

    def _tap_for(self, record: Record | None) -> Tap:
        if record is None:
            return Tap()
        if record.documents is None:
            return Tap({head.layer for head in record.heads}, {_state(self._model.layers[-1])})
        return Tap(set(self._model.layers), set(map(_state, [*record.states, self._model.layers[-1]])))

    def _score(self, tokens: Sequence[int], logits: Sequence[np.ndarray] | np.ndarray) -> None:
        """`logits` has the row before each token, and then the one after the last."""
        for token, row in zip(tokens, logits, strict=False):
            best, total = int(row.argmax()), log_sum(row)
            self._scores.append((row[token] - total, row[best] - total, best))
        self.logits: np.ndarray = logits[-1].copy()  # for the next token


def _read_ahead(context: Context, tap: Tap) -> ReadAhead[np.ndarray]:
    """It does not refer to the run, since a cycle would keep the context's memory."""

    def rewind(count: int) -> None:
        context.rewind(count)
        tap.rewind(count)

    return ReadAhead(lambda tokens: context.feed(tokens, len(tokens), tap), rewind)


def _state(layer: int) -> bytes:
    return f"l_out-{layer}".encode()
