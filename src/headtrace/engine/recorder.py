"""Gather a recording from the pieces that layers and decoding steps produce."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from headtrace.engine.placement import index_on
from headtrace.engine.recording import Record, Recording, Stream
from headtrace.engine.rows import overlap, within
from headtrace.errors import InputError
from headtrace.heads import Head


@dataclass
class Deferred:
    """The queries of a layer's latest steps. One product with the keys costs less than one for each step."""

    work: Callable[["Recorder", "Deferred"], None]  # records their attention
    start: int  # the first one's position
    queries: list[Tensor] = field(default_factory=list)  # [rows, heads, width]
    key: Any = None  # the cache's, as of the latest

    def add(self, queries: Tensor, key: Tensor) -> None:
        self.queries.append(queries)
        self.key = key


class Recorder:
    """Collects pieces as layers and decoding steps produce them."""

    def __init__(self, record: Record, heads: tuple[Head, ...], rows: range, device: Any = "cpu") -> None:
        """`device` is where the recording is put together."""
        self.device = device
        self.record = record
        self.heads = heads
        self.rows = rows
        self.indices: dict[int, list[int]] = defaultdict(list)  # layer -> its recorded heads
        self._slots: dict[int, list[int]] = defaultdict(list)  # layer -> where they are in `heads`
        for slot, head in enumerate(heads):
            self.indices[head.layer].append(head.index)
            self._slots[head.layer].append(slot)
        self._patterns: list[tuple[int, range, range, Tensor]] = []
        self._reserved: Tensor | None = None  # the recording's patterns, where their size is known early
        self._keys: list[tuple[int, range, Tensor]] = []
        # By kind and layer: pieces whose first axis is the rows.
        self._pieces: dict[str, dict[Any, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
        self.deferred: dict[int, Deferred] = {}  # by layer

    def reserve(self, length: int) -> None:
        """For a run that is taken once, at this length. Its attention then goes straight to its place."""
        if self.record.patterns:
            self._reserved = self._empty_patterns(self.rows, length)

    def flush(self, layers: Iterable[int] | None = None) -> None:
        """Work out what has been deferred, in these layers or in all."""
        for layer in list(self.deferred if layers is None else layers):
            if layer in self.deferred:
                with torch.inference_mode():
                    (steps := self.deferred.pop(layer)).work(self, steps)

    def only_step(self) -> dict[tuple[str, Any], Tensor]:
        """By kind and layer, all that was kept of the one step that this has seen. Its attention is not."""
        queries = {("queries", layer): steps.queries[0] for layer, steps in self.deferred.items()}
        return queries | {
            (kind, at): own[0] for kind, kept in self._pieces.items() for at, own in kept.items()
        }

    # Pieces stay on their device until the run ends, so that a GPU is not synchronised per layer.
    def add_pattern(self, layer: int, rows: range, columns: range, weights: Tensor) -> None:
        if self._reserved is not None and self._reserved.device == weights.device:
            self._place(self._reserved, self.rows, layer, rows, columns, weights)
        else:
            self._patterns.append((layer, rows, columns, weights))

    def add_keys(self, layer: int, columns: range, keys: Tensor) -> None:
        seen = max((at.stop for own, at, _ in self._keys if own == layer), default=columns.start)
        self._keys.append((layer, range(seen, columns.stop), keys[:, seen - columns.start :].clone()))

    def add(self, kind: str, layer: int | None, rows: Tensor) -> None:
        """`rows` must be the recorder's to keep, and no view of something larger."""
        self._pieces[kind][layer].append(rows)

    def pooled(self, columns: range, weights: Tensor) -> Tensor:
        """[heads, rows, columns] -> [heads, rows, regions, 2]."""
        pooled = weights.new_zeros(*weights.shape[:2], len(self.record.regions), 2)
        for number, region in enumerate(self.record.regions):
            if seen := overlap(region, columns):
                inside = weights[..., within(seen, columns)]
                pooled[:, :, number, 0], pooled[:, :, number, 1] = inside.sum(-1), inside.amax(-1)
        return pooled

    def newest_attention(self, heads: Sequence[Head]) -> Tensor:
        """[tokens]: the mean attention of these heads from the last row so far. No layer may slide."""
        wanted, by_layer = {head.layer for head in heads}, dict[int, Tensor]()
        self.flush(wanted)
        for layer, _, _, weights in takewhile(lambda _: wanted - by_layer.keys(), reversed(self._patterns)):
            by_layer.setdefault(layer, weights)
        rows = [by_layer[head.layer][self.indices[head.layer].index(head.index), -1] for head in heads]
        return torch.stack([row.to(rows[0].device) for row in rows]).mean(0)

    def rewind(self, length: int, dropped: int) -> None:
        """Forget the last `dropped` rows of the last pass, which leaves `length` tokens."""
        self.flush()
        patterns, self._patterns = self._patterns, []
        for layer, rows, columns, weights in patterns:
            if columns.stop <= length:
                self.add_pattern(layer, rows, columns, weights)
            elif kept := overlap(rows, range(length)):
                self.add_pattern(layer, kept, range(length), weights[:, : len(kept), :length])
        self._keys = [
            (layer, range(at.start, min(at.stop, length)), keys[:, : length - at.start])
            for layer, at, keys in self._keys
        ]
        for by_layer in self._pieces.values():
            for pieces in by_layer.values():
                pieces[-1] = pieces[-1][:-dropped]

    def take(self, length: int) -> Recording:
        """Hand over the rows among the first `length` tokens. The last of them also opens the next take."""
        self.flush()
        rows = range(self.rows.start, min(self.rows.stop, length))
        if not rows:
            raise InputError(f"Nothing to record: the run ended at {length} tokens, before row {rows.start}.")
        record, self.rows = self.record, range(rows[-1], self.rows.stop)
        taken = {kind: self._take_rows(kind, len(rows)) for kind in list(self._pieces)}
        regions = [pooled.transpose(0, 1) for _, pooled in sorted(taken.get("regions", {}).items())]
        return Recording(
            self.heads,
            rows,
            self._take_patterns(rows, length) if record.patterns else None,
            self._by_head(taken["outputs"]) if record.outputs else None,
            _stream_of(taken) if record.stream else None,
            taken.get("scales", {}),
            self._join_keys(length) if record.keys else None,
            torch.cat(regions) if regions else None,
            torch.stack([taken["states"][layer] for layer in record.states]) if record.states else None,
        )

    def _take_rows(self, kind: str, count: int) -> dict[Any, Tensor]:
        joined = {layer: torch.cat(pieces) for layer, pieces in self._pieces[kind].items()}
        self._pieces[kind].update({layer: [rows[count - 1 :].clone()] for layer, rows in joined.items()})
        return {layer: rows[:count].to(self.device, torch.float32) for layer, rows in joined.items()}

    def _take_patterns(self, rows: range, length: int) -> Tensor:
        patterns = self._empty_patterns(rows, length) if self._reserved is None else self._reserved
        later = []
        while self._patterns:
            layer, at, columns, weights = self._patterns.pop()
            self._place(patterns, rows, layer, at, columns, weights)
            if kept := overlap(at, self.rows):
                later.append((layer, kept, columns, weights[:, within(kept, at)].clone()))
        self._patterns = later[::-1]
        return patterns

    def _empty_patterns(self, rows: range, length: int) -> Tensor:
        return torch.zeros(len(self.heads), len(rows), length, dtype=torch.float32, device=self.device)

    def _place(
        self, patterns: Tensor, rows: range, layer: int, at: range, columns: range, weights: Tensor
    ) -> None:
        """Copy what a piece with the rows `at` has of these patterns, whose own rows are `rows`."""
        if due := overlap(at, rows):
            seen = overlap(columns, range(patterns.shape[2]))
            block = weights[:, within(due, at), within(seen, columns)]
            slots = index_on(tuple(self._slots[layer]), patterns.device)
            patterns[slots, within(due, rows), seen.start : seen.stop] = block.to(patterns.device)

    def _join_keys(self, length: int) -> Tensor:
        width = max(keys.shape[-1] for *_, keys in self._keys)
        joined = torch.zeros(len(self.heads), length, width, device="cpu")
        for layer, at, keys in self._keys:
            joined[self._slots[layer], at.start : at.stop, : keys.shape[-1]] = keys.cpu()
        return joined

    def _by_head(self, outputs: dict[int, Tensor]) -> Tensor:
        by_slot: dict[int, Tensor] = {}
        for layer, rows in outputs.items():
            by_slot.update(zip(self._slots[layer], rows.unbind(1), strict=True))
        # Where layers differ in head width, narrower heads are padded with zeros.
        columns = [by_slot[slot].T for slot in range(len(self.heads))]
        return torch.nn.utils.rnn.pad_sequence(columns, batch_first=True).transpose(1, 2)


def _stream_of(taken: dict[str, dict[int, Tensor]]) -> Stream:
    layers, parts = sorted(taken["after"]), ("before", "attention", "after")
    before, attention, after = (torch.stack([taken[part][at] for at in layers]) for part in parts)
    # By difference, which holds for parallel blocks and for mixtures of experts too.
    return Stream(after, attention, after - before - attention)
