"""What the model's steps leave behind, in tensors of a fixed size.

Anything that a later request may take from the prefix cache is stored by its slot in that cache, and so stays
valid exactly as long. The rest is needed for answer tokens only, which are lent rows of a smaller table.
Every write has a fixed shape and reads no value on the host, as a CUDA graph requires.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from headtrace.errors import ModelError
from headtrace.heads import Head


@dataclass(frozen=True)
class Layout:
    """A model's sizes, and what its profile reads."""

    layers: int
    heads: int  # in each layer
    key_heads: int
    width: int  # of a head
    hidden: int
    observed: tuple[Head, ...]
    probed_layers: tuple[int, ...]  # without these there is no claim probe, which reads every head

    def observed_in(self, layer: int) -> list[int]:
        return [head.index for head in self.observed if head.layer == layer]

    def key_head_of(self, head: int) -> int:
        return head * self.key_heads // self.heads

    def keys_in(self, layer: int) -> list[int]:
        """The key heads that are kept."""
        read = range(self.heads) if self.probed_layers else self.observed_in(layer)
        return sorted(set(map(self.key_head_of, read)))

    @property
    def slot_values(self) -> int:
        """How many numbers are kept for each token of the KV cache."""
        keys = sum(len(self.keys_in(layer)) for layer in range(self.layers))
        return (keys + len(self.observed)) * self.width + self.hidden

    @property
    def row_values(self) -> int:
        """How many more are kept for each token of a running answer."""
        queries = self.layers * self.heads if self.probed_layers else 0
        return (queries + len(self.observed)) * self.width + len(self.probed_layers) * self.hidden

    def cache_share(self, budget: int, rows: int, value_bytes: int) -> int:
        """The bytes that the KV cache may take of a budget that it shares with the store."""
        cached = 2 * self.layers * self.key_heads * self.width
        if budget <= (for_rows := rows * self.row_values * value_bytes):
            raise ModelError(
                f"The headtrace plug-in needs {for_rows >> 20:,} MiB for its answer_tokens, and vLLM has "
                f"only {budget >> 20:,} MiB left. Lower that option, or raise --gpu-memory-utilization."
            )
        return (budget - for_rows) * cached // (cached + self.slot_values)


@dataclass(frozen=True)
class LayerStore:
    """Each tensor's last entry is a spare one, which takes padding and the tokens that were lent no row."""

    observed: Tensor  # indices of heads
    kept_keys: Tensor
    keys: Tensor  # [slots, kept key heads, width]
    queries: Tensor  # [slots, observed heads, width]
    outputs: Tensor  # [rows, observed heads, width]
    all_queries: Tensor  # [rows, heads or 0, width]


class Store:
    """Call `lend` before a step. In the step, `begin` comes first, and then each layer's writes."""

    def __init__(
        self,
        layout: Layout,
        slots: int,
        rows: int,
        step_tokens: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        def table(entries: int, *shape: int) -> Tensor:
            # Zeros claim the memory now, which a CPU would otherwise do under load.
            return torch.zeros(entries + 1, *shape, dtype=dtype, device=device)

        def layer_store(layer: int) -> LayerStore:
            observed, keys, width = layout.observed_in(layer), layout.keys_in(layer), layout.width
            return LayerStore(
                self.indices(observed),
                self.indices(keys),
                table(slots, len(keys), width),
                table(slots, len(observed), width),
                table(rows, len(observed), width),
                table(rows, layout.heads if layout.probed_layers else 0, width),
            )

        self.layout, self._device, self._spare_slot, self._spare_row = layout, device, slots, rows
        self.layers = list(map(layer_store, range(layout.layers)))
        self.states = {layer: table(rows, layout.hidden) for layer in layout.probed_layers}
        self.last_states = table(slots, layout.hidden)
        # The token that each row found most likely, and its log-probability.
        self.choices, self.best = self.indices([0]).repeat(rows), torch.zeros(rows, device=device)
        self._row_of_slot, self._lent = self.indices([rows]).repeat(slots + 1), self.indices([])
        self._slots, self._rows = (self.indices([spare]).repeat(step_tokens) for spare in (slots, rows))

    def indices(self, numbers: Sequence[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.long).to(self._device, non_blocking=True)

    def lend(self, rows: dict[int, int]) -> None:
        """Give the row for each slot that the next step writes an answer's token to."""
        self._row_of_slot.index_fill_(0, self._lent, self._spare_row)
        self._lent = self.indices(list(rows))
        self._row_of_slot.index_copy_(0, self._lent, self.indices(list(rows.values())))

    def begin(self, tokens: int, slots: Tensor | None) -> None:
        """`slots` has -1 for padding, or ends before it. A warm-up step has none."""
        own = self._slots[:tokens].fill_(self._spare_slot)
        if slots is not None:
            own[: len(slots)] = slots[:tokens].remainder(self._spare_slot + 1)
        self._rows[:tokens] = self._row_of_slot[own]

    def keep_inputs(self, layer: int, queries: Tensor, keys: Tensor) -> None:
        """Both are [tokens, heads, width], after the rotary embedding."""
        own, slots = self.layers[layer], self._slots[: queries.shape[0]]
        if self.states:
            own.keys.index_copy_(0, slots, keys)
            own.all_queries.index_copy_(0, self._rows[: queries.shape[0]], queries)
        elif own.observed.numel():
            own.keys.index_copy_(0, slots, keys.index_select(1, own.kept_keys))
        if own.observed.numel():
            own.queries.index_copy_(0, slots, queries.index_select(1, own.observed))

    def keep_outputs(self, layer: int, outputs: Tensor) -> None:
        """[tokens, heads, width], before the output projection."""
        if (own := self.layers[layer]).observed.numel():
            own.outputs.index_copy_(0, self._rows[: outputs.shape[0]], outputs.index_select(1, own.observed))

    def keep_states(self, layer: int, states: Tensor) -> None:
        """[tokens, hidden]: the residual stream after a layer."""
        if layer in self.states:
            self.states[layer].index_copy_(0, self._rows[: states.shape[0]], states)
        if layer == self.layout.layers - 1:
            self.last_states.index_copy_(0, self._slots[: states.shape[0]], states)
