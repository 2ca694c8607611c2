"""What a model did while it read or wrote an answer, as plain arrays. Any engine can supply them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headtrace.prompts.prompt import Prompt

_BLOCK = 256  # tokens


class Place:
    """Where the attention lies. It is by far the largest array, so an engine may leave it on its device.

    It is only ever sliced, indexed and multiplied there, and only the results are fetched.
    """

    def send(self, array: np.ndarray) -> Any:
        return array

    def fetch(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        return np.concatenate(arrays, axis)


@dataclass(frozen=True)
class Observation:
    """An answer of T tokens has T + 1 rows: row i predicts token i, and row i + 1 has read it."""

    prompt: Prompt
    answer: Prompt
    # [heads, rows, prompt tokens], for the observed heads. Rows run from the prompt's idle ones to the end.
    attention: Any
    logit_shares: np.ndarray  # [heads, T]: what each head adds directly to each token's logit
    # [2, T, 2]: with the documents and without; of each token, and of the model's own choice in its place.
    log_probs: np.ndarray
    closed_book_choices: np.ndarray  # [T]: those choices without the documents
    # Only a claim probe reads these two, so they are observed only where there is one.
    # [T + 1, all heads, 3]: attention on the documents, on the answer so far, and its peak in the documents
    shares: np.ndarray | None = None
    states: np.ndarray | None = None  # [T + 1, layers, hidden]
    place: Place = field(default_factory=Place)

    def rows(self, positions: range) -> slice:
        """The rows of `attention` for the tokens at these positions of the prompt and answer."""
        first = len(self.prompt.ids) + len(self.answer.ids) - self.attention.shape[1]
        return slice(positions.start - first, positions.stop - first)

    def rows_predicting(self, tokens: range) -> slice:
        """Those that predict these tokens of the answer."""
        shift = len(self.prompt.ids) - 1
        return self.rows(range(tokens.start + shift, tokens.stop + shift))

    def predicting(self, tokens: range) -> np.ndarray:
        """[heads, prompt tokens]: the mean attention from the rows that predict these answer tokens."""
        return self.place.fetch(self.attention[:, self.rows_predicting(tokens)].mean(1))

    def picked(self, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """[heads, pairs]: the attention from each of these rows on the token beside it."""
        return self.place.fetch(self.attention[:, self.place.send(rows), self.place.send(tokens)])

    def mixed(self, weights: np.ndarray) -> np.ndarray:
        """[mixes, heads] -> [mixes, the answer's rows, prompt tokens]."""
        rows = self.attention[:, -len(self.answer.ids) - 1 :]
        # A product for each row, since one for all would first copy the attention.
        return self.place.fetch(self.place.send(weights) @ rows.swapaxes(0, 1)).swapaxes(0, 1)

    def summed(self, owners: np.ndarray, count: int) -> np.ndarray:
        """[heads, rows, count]: the attention on each part. `owners` has each token's part, rising, or -1.

        A block of tokens holds few parts, so small dense products do it in one pass over the attention.
        """
        heads, rows, length = self.attention.shape
        blocks = [slice(start, start + _BLOCK) for start in range(0, length, _BLOCK)]
        held = [owners[block][owners[block] >= 0] for block in blocks]
        parts = [np.arange(own[0], own[-1] + 1) if len(own) else own for own in held]
        members = np.zeros((length, max(map(len, parts))), np.float32)
        for block, own in zip(blocks, parts, strict=True):
            members[block, : len(own)] = owners[block, None] == own
        flat, members = self.attention.reshape(heads * rows, length), self.place.send(members)
        sums = [flat[:, block] @ members[block, : len(own)] for block, own in zip(blocks, parts, strict=True)]
        found, first = self.place.fetch(self.place.join(sums, 1)), 0
        total = np.zeros((heads * rows, count), np.float32)
        for own in filter(len, parts):  # a part that crosses into the next block has a sum in each
            total[:, own[0] : own[-1] + 1] += found[:, first : first + len(own)]
            first += len(own)
        return total.reshape(heads, rows, count)

    def followed_by(self, later: "Observation") -> "Observation":
        """`later` has the whole answer, but arrays for the new tokens only. Its first row is our last."""

        def joined(name: str, axis: int, repeated: int) -> Any:
            ours, new = getattr(self, name), getattr(later, name)
            if ours is None:
                return None
            return np.concatenate([ours, np.split(new, [repeated], axis)[1]], axis)

        return Observation(
            self.prompt,
            later.answer,
            self.place.join([self.attention, later.attention[:, 1:]], 1),
            joined("logit_shares", 1, 0),
            joined("log_probs", 1, 0),
            joined("closed_book_choices", 0, 0),
            joined("shares", 0, 1),
            joined("states", 0, 1),
            self.place,
        )
