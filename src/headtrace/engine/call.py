"""The state of one run. It lives in a ContextVar, so threads that share a model share nothing else."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from headtrace.engine.edits import Edit, Site, stages_of
from headtrace.engine.placement import index_on
from headtrace.engine.recorder import Recorder
from headtrace.engine.rows import overlap, within
from headtrace.heads import Head, as_heads


@dataclass(frozen=True)
class PlacedEdit:
    """One edit's part in one stage of one layer."""

    edit: Edit
    heads: tuple[Head, ...]
    rows: range


class CacheFilled(Exception):
    """Ends a pass once its last keys and values are stored, since nothing else of it is wanted."""


@dataclass(frozen=True)
class Packed:
    """A sequence's part in a pass that holds several end to end. The model itself then has no cache."""

    rows: slice
    cache: Any
    windows: Mapping[int, int]  # by sliding layer
    masks: dict[int | None, Tensor] = field(default_factory=dict)  # by window, since layers share them


@dataclass
class Call:
    """What the attention function and the hooks must do for one sequence of the pass now running."""

    recorder: Recorder | None = None
    edits: dict[tuple[int, str], list[PlacedEdit]] = field(default_factory=dict)  # by (layer, stage)
    positions: range = range(0)  # of the tokens being fed; any padding comes before them
    recorded_from: int = 0  # earlier rows were recorded before, and are being read again
    last_layer: int | None = None  # where a pass that only fills the cache may end
    packed: Packed | None = None
    row_by_row: bool = False  # whether each row attends alone, as in a step of decoding
    defers: bool = False  # whether a step's queries may be kept, and its attention be worked out later
    # Set while a model is being checked: compute every head explicitly, and note who called.
    callers: list[tuple[nn.Module, int]] | None = None

    def add(self, edit: Edit, rows: range) -> None:
        heads = as_heads(edit.heads)
        for layer in {head.layer for head in heads}:
            placed = PlacedEdit(edit, tuple(head for head in heads if head.layer == layer), rows)
            for stage in stages_of(edit):
                self.edits.setdefault((layer, stage), []).append(placed)

    def active(self, layer: int, stage: str) -> list[PlacedEdit]:
        edits = self.edits.get((layer, stage))
        return [placed for placed in edits if overlap(placed.rows, self.positions)] if edits else []

    def reweighted(self, layer: int) -> set[int]:
        """The heads whose scores or weights are being edited."""
        edits = self.active(layer, "scores") + self.active(layer, "weights")
        return {head.index for placed in edits for head in placed.heads}

    def untouched(self, length: int) -> int:
        """How many of the first `length` tokens come before every edit and the recording."""
        starts = [placed.rows.start for edits in self.edits.values() for placed in edits]
        return min(length, *starts, self.recorder.rows.start if self.recorder else length)

    def recorded_rows(self) -> range:
        new = range(max(self.positions.start, self.recorded_from), self.positions.stop)
        return overlap(self.recorder.rows, new) if self.recorder else range(0)

    def apply(
        self, layer: int, stage: str, tensor: Tensor, indices: Sequence[int], rows: range, columns: range
    ) -> Tensor:
        """Run a stage's edits on `tensor`, [heads `indices`, `rows`, ...], leaving the original alone."""
        edited = tensor
        for placed in self.active(layer, stage):
            at = overlap(placed.rows, rows)
            if not at:
                continue
            if edited is tensor:
                edited = tensor.clone()
            own = tuple(indices.index(head.index) for head in placed.heads)
            block = index_on(own, tensor.device), within(at, rows)
            changed = getattr(placed.edit, stage)(edited[block], Site(placed.heads, at, columns))
            edited[block] = changed.to(edited.dtype)
        return edited


# One call for each sequence of the batch.
CURRENT: ContextVar[Sequence[Call]] = ContextVar("headtrace_calls", default=())


@contextmanager
def calling(calls: Sequence[Call]) -> Iterator[None]:
    """Within this, the attention function and the hooks serve these calls in this thread."""
    token = CURRENT.set(calls)
    try:
        yield
    finally:
        CURRENT.reset(token)
