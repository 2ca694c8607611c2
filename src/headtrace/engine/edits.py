"""Changes to attention heads. Each overrides one stage; a list of them applies in order."""

import math
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from headtrace.engine.placement import index_select, to_device
from headtrace.engine.rows import Rows, check_span
from headtrace.errors import InputError
from headtrace.heads import Head, HeadsLike, as_heads

STAGES = ("query", "scores", "weights", "output")


@dataclass(frozen=True)
class Site:
    """What the tensor handed to an edit holds: these heads of one layer, at these absolute positions."""

    heads: tuple[Head, ...]
    rows: range
    columns: range

    def mask(self, span: range, like: Tensor) -> Tensor:
        """[columns], true inside `span`. A sliding window may have dropped the span's keys."""
        positions = torch.arange(self.columns.start, self.columns.stop, device=like.device)
        return (positions >= span.start) & (positions < span.stop)


@dataclass(frozen=True, eq=False)
class Edit:
    """Base of all edits. Subclass it and override one stage, returning a new tensor of the same shape."""

    heads: HeadsLike
    _: KW_ONLY
    rows: Rows = "all"

    def __post_init__(self) -> None:
        object.__setattr__(self, "heads", as_heads(self.heads))
        if not self.heads:
            raise InputError(f"{type(self).__name__} has no heads. Name at least one, as in L10H7.")
        for name, value in vars(self).items():
            if isinstance(value, float) and not math.isfinite(value):
                raise InputError(f"{type(self).__name__}'s {name} is {value}. Give a finite number.")

    def check(self, length: int) -> None:
        """Raise if this edit cannot act on a run of `length` tokens."""

    def query(self, query: Tensor, site: Site) -> Tensor:
        """[heads, rows, head width], after the rotary embedding."""
        return query

    def scores(self, scores: Tensor, site: Site) -> Tensor:
        """[heads, rows, columns], scaled and capped, before the mask and the softmax."""
        return scores

    def weights(self, weights: Tensor, site: Site) -> Tensor:
        """[heads, rows, columns], after the softmax."""
        return weights

    def output(self, z: Tensor, site: Site) -> Tensor:
        """[heads, rows, head width], just before the output projection."""
        return z


def stages_of(edit: Edit) -> set[str]:
    """The stages that the edit's class overrides."""
    return {stage for stage in STAGES if getattr(type(edit), stage) is not getattr(Edit, stage)}


@dataclass(frozen=True, eq=False)
class _SpanEdit(Edit):
    span: range

    def check(self, length: int) -> None:
        check_span(self.span, length, f"{type(self).__name__}'s span")


@dataclass(frozen=True, eq=False)
class _VectorEdit(Edit):
    vectors: Tensor  # [heads, head width], in the order of `heads`
    scale: float = 1.0

    def _vectors(self, like: Tensor, site: Site) -> Tensor:
        heads = as_heads(self.heads)
        wanted = (len(heads), like.shape[-1])
        if self.vectors.shape != wanted:
            raise InputError(
                f"{type(self).__name__}'s vectors have shape {tuple(self.vectors.shape)}. "
                f"Give one per head: {wanted}."
            )
        own = index_select(self.vectors, [heads.index(head) for head in site.heads])
        return self.scale * to_device(own, like.device).to(like.dtype)[:, None]


@dataclass(frozen=True, eq=False)
class Ablate(Edit):
    """Zero the heads' outputs."""

    def output(self, z: Tensor, site: Site) -> Tensor:
        """Zeros in place of z."""
        return torch.zeros_like(z)


@dataclass(frozen=True, eq=False)
class Patch(_VectorEdit):
    """Replace the heads' outputs with `scale * vectors` (function vectors, arXiv 2505.15807)."""

    def output(self, z: Tensor, site: Site) -> Tensor:
        """The same vector at every row."""
        return self._vectors(z, site).expand_as(z)


@dataclass(frozen=True, eq=False)
class ShiftQuery(_VectorEdit):
    """Add `scale * vectors` to the heads' queries (focus directions, arXiv 2503.23306)."""

    def query(self, query: Tensor, site: Site) -> Tensor:
        """The same shift at every row."""
        return query + self._vectors(query, site)


@dataclass(frozen=True, eq=False)
class ScaleScores(_SpanEdit):
    """Multiply the scores on `span` before the softmax (arXiv 2402.11655)."""

    factor: float

    def scores(self, scores: Tensor, site: Site) -> Tensor:
        """A factor above 1 also pushes negative scores further down."""
        return torch.where(site.mask(self.span, scores), scores * self.factor, scores)


@dataclass(frozen=True, eq=False)
class ShiftScores(_SpanEdit):
    """Add `amount` to the scores on `span` before the softmax, which multiplies its odds by e ** amount."""

    amount: float

    def scores(self, scores: Tensor, site: Site) -> Tensor:
        """Scores outside the span stay as they are."""
        return scores + self.amount * site.mask(self.span, scores)


@dataclass(frozen=True, eq=False)
class ScaleWeights(_SpanEdit):
    """Multiply the weights on `span` after the softmax, without renormalising."""

    factor: float

    def weights(self, weights: Tensor, site: Site) -> Tensor:
        """Rows may no longer sum to 1."""
        return torch.where(site.mask(self.span, weights), weights * self.factor, weights)


@dataclass(frozen=True, eq=False)
class SplitSoftmax(_SpanEdit):
    """Move the mass p on `span` to p ** tau, and rescale the other weights (arXiv 2503.23306)."""

    tau: float

    def check(self, length: int) -> None:
        """Also refuse a negative `tau`."""
        super().check(length)
        if self.tau < 0:
            raise InputError(f"SplitSoftmax's tau is {self.tau}. Give 0 or more: below 1 raises attention.")

    def weights(self, weights: Tensor, site: Site) -> Tensor:
        """Each row keeps its total."""
        return _split(weights, site.mask(self.span, weights).to(weights), self.tau)


@dataclass(frozen=True, eq=False)
class Stress(Edit):
    """`SplitSoftmax` on any set of tokens. `shares` says how far each position is inside, from 0 to 1."""

    shares: Tensor  # [tokens]; later positions are outside
    tau: float

    def weights(self, weights: Tensor, site: Site) -> Tensor:
        inside = to_device(self.shares[site.columns.start : site.columns.stop], weights.device).to(
            weights.dtype
        )
        inside = torch.nn.functional.pad(inside, (0, len(site.columns) - len(inside)))
        return _split(weights, inside, self.tau)


def _split(weights: Tensor, inside: Tensor, tau: float) -> Tensor:
    within, without = weights * inside, weights * (1 - inside)
    mass, rest = within.sum(-1, keepdim=True), without.sum(-1, keepdim=True)
    total = mass + rest  # below 1 where the model has learned sinks
    target = total * (mass / total) ** tau
    # A row that sees only one side has nowhere to move its attention.
    moved = within / mass * target + without / rest * (total - target)
    return torch.where((mass > 0) & (rest > 0), moved, weights)
