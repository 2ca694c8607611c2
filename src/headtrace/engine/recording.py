"""What to record during a run, and what was recorded."""

from collections import defaultdict
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from headtrace.engine.heads import Head, HeadsLike, as_heads
from headtrace.engine.rows import Rows
from headtrace.errors import InputError


@dataclass(frozen=True)
class Record:
    """Ask for these heads (all by default) at these rows. Memory grows with heads x rows x tokens."""

    heads: HeadsLike | None = None
    _: KW_ONLY
    rows: Rows = "answer"
    patterns: bool = True
    outputs: bool = False


@dataclass(frozen=True, eq=False)
class Recording:
    """Float32 tensors on the CPU, after any edits. Row i is the token at position `rows[i]`."""

    heads: tuple[Head, ...]
    rows: range
    _patterns: Tensor | None
    _outputs: Tensor | None
    # [rows]: what each norm divided by. By layer for norms after attention; None is the final norm.
    _norm_scales: dict[int | None, Tensor]

    @property
    def patterns(self) -> Tensor:
        """Attention weights, [heads, rows, tokens]. Column j is the token at position j."""
        if self._patterns is None:
            raise InputError("Attention patterns were not recorded. Run with Record(patterns=True).")
        return self._patterns

    @property
    def outputs(self) -> Tensor:
        """Each head's z, [heads, rows, head width]."""
        if self._outputs is None:
            raise InputError("Head outputs were not recorded. Run with Record(outputs=True).")
        return self._outputs

    def pattern(self, head: Head | str) -> Tensor:
        """One head's attention weights, [rows, tokens]."""
        (wanted,) = as_heads([head])
        if wanted not in self.heads:
            raise InputError(f"Head {wanted} was not recorded. Name it in Record(heads).")
        return self.patterns[self.heads.index(wanted)]


class Recorder:
    """Collects pieces as layers and decoding steps produce them."""

    def __init__(self, record: Record, heads: tuple[Head, ...], rows: range) -> None:
        self.record = record
        self.heads = heads
        self.rows = rows
        self.indices: dict[int, list[int]] = defaultdict(list)  # layer -> its recorded heads
        self._slots: dict[int, list[int]] = defaultdict(list)  # layer -> where they are in `heads`
        for slot, head in enumerate(heads):
            self.indices[head.layer].append(head.index)
            self._slots[head.layer].append(slot)
        self._patterns: list[tuple[int, range, range, Tensor]] = []
        self._outputs: dict[int, list[Tensor]] = defaultdict(list)
        self._scales: dict[int | None, list[Tensor]] = defaultdict(list)

    # Pieces stay on their device until the run ends, so that a GPU is not synchronised per layer.
    def add_pattern(self, layer: int, rows: range, columns: range, weights: Tensor) -> None:
        self._patterns.append((layer, rows, columns, weights))

    def add_output(self, layer: int, z: Tensor) -> None:
        self._outputs[layer].append(z.float())

    def add_scale(self, layer: int | None, scale: Tensor) -> None:
        self._scales[layer].append(scale)

    def finish(self, length: int) -> Recording:
        rows = range(self.rows.start, min(self.rows.stop, length))
        if not rows:
            raise InputError(f"Nothing to record: the run ended at {length} tokens, before row {rows.start}.")
        patterns = self._join_patterns(rows, length) if self.record.patterns else None
        outputs = self._join_outputs() if self.record.outputs else None
        scales = {layer: torch.cat(pieces).cpu() for layer, pieces in self._scales.items()}
        return Recording(self.heads, rows, patterns, outputs, scales)

    def _join_patterns(self, rows: range, length: int) -> Tensor:
        patterns = torch.zeros(len(self.heads), len(rows), length, dtype=torch.float32, device="cpu")
        while self._patterns:
            layer, at, columns, weights = self._patterns.pop()
            top = at.start - rows.start
            patterns[self._slots[layer], top : top + len(at), columns.start : columns.stop] = weights.cpu()
        return patterns

    def _join_outputs(self) -> Tensor:
        by_slot: dict[int, Tensor] = {}
        for layer, pieces in self._outputs.items():
            by_slot.update(zip(self._slots[layer], torch.cat(pieces, dim=1).cpu(), strict=True))
        # Where layers differ in head width, narrower heads are padded with zeros.
        columns = [by_slot[slot].T for slot in range(len(self.heads))]
        return torch.nn.utils.rnn.pad_sequence(columns, batch_first=True).transpose(1, 2)
