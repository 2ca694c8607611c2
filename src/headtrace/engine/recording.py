"""What to record during a run, and what was recorded."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from headtrace.engine.rows import Rows
from headtrace.errors import InputError
from headtrace.heads import Head, HeadsLike, as_heads

_Part = TypeVar("_Part")


@dataclass(frozen=True)
class Record:
    """Ask for these heads (all by default) at these rows. Memory grows with heads x rows x tokens."""

    heads: HeadsLike | None = None
    _: KW_ONLY
    rows: Rows = "answer"
    patterns: bool = True
    outputs: bool = False
    stream: bool = False  # the residual stream, in every attention layer whichever heads are named
    keys: bool = False
    # For every head, whichever are named: its total and its largest weight on each range of positions.
    regions: Sequence[range] = ()
    states: Sequence[int] = ()  # layers after which the residual stream is kept


class Stream(NamedTuple):
    """The residual stream after each attention layer, and what that layer's two parts added to it."""

    residual: Tensor  # each is [layers, rows, ...]
    attention: Tensor
    mlp: Tensor


@dataclass(frozen=True, eq=False)
class Recording:
    """Float32 tensors on the CPU, after any edits. Row i is the token at position `rows[i]`."""

    heads: tuple[Head, ...]
    rows: range
    _patterns: Tensor | None
    _outputs: Tensor | None
    _stream: Stream | None
    # [rows]: what each norm divided by. By layer for norms after attention; None is the final norm.
    norm_scales: dict[int | None, Tensor]
    _keys: Tensor | None = None
    _regions: Tensor | None = None
    _states: Tensor | None = None

    @property
    def regions(self) -> Tensor:
        """[all heads of the model, rows, regions, 2]: the total and the largest weight in each region."""
        return _given(self._regions, "No regions were recorded. Run with Record(regions=[range(...)]).")

    @property
    def states(self) -> Tensor:
        """[layers named, rows, hidden]: the residual stream after each."""
        return _given(self._states, "No states were recorded. Run with Record(states=[layer]).")

    @property
    def keys(self) -> Tensor:
        """[heads, tokens, head width], rotated and scaled: a query shift d adds `keys @ d` to scores."""
        return _given(self._keys, "Keys were not recorded. Run with Record(keys=True).")

    @property
    def patterns(self) -> Tensor:
        """Attention weights, [heads, rows, tokens]. Column j is the token at position j."""
        return _given(self._patterns, "Attention patterns were not recorded. Run with Record(patterns=True).")

    @property
    def outputs(self) -> Tensor:
        """Each head's z, [heads, rows, head width]."""
        return _given(self._outputs, "Head outputs were not recorded. Run with Record(outputs=True).")

    @property
    def stream(self) -> Stream:
        """Three tensors of [layers, rows, hidden]."""
        return _given(self._stream, "The residual stream was not recorded. Run with Record(stream=True).")

    def pattern(self, head: Head | str) -> Tensor:
        """One head's attention weights, [rows, tokens]."""
        (wanted,) = as_heads([head])
        if wanted not in self.heads:
            raise InputError(f"Head {wanted} was not recorded. Name it in Record(heads).")
        return self.patterns[self.heads.index(wanted)]


def _given(part: _Part | None, if_missing: str) -> _Part:
    if part is None:
        raise InputError(if_missing)
    return part


def join_rows(recordings: Sequence[Recording], last_only: bool = False) -> Recording:
    """Recordings of the same heads, end to end and without patterns, so that a lens reads them at once."""
    first, at = recordings[0], slice(-1 if last_only else None, None)
    outputs, stream = None, None
    if first._outputs is not None:  # noqa: SLF001
        outputs = torch.cat([recording.outputs[:, at] for recording in recordings], 1)
    if first._stream is not None:  # noqa: SLF001
        parts = zip(*(recording.stream for recording in recordings), strict=True)
        stream = Stream(*(torch.cat([piece[:, at] for piece in pieces], 1) for pieces in parts))
    scales = {key: torch.cat([part.norm_scales[key][at] for part in recordings]) for key in first.norm_scales}
    rows = range(sum(len(recording.rows[at]) for recording in recordings))
    return Recording(first.heads, rows, None, outputs, stream, scales)
