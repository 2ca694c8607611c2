"""A faster float32 matrix product for CPUs, patched into a model's linear layers during a run."""

import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from headtrace.engine.attachment import forward_set_to
from headtrace.engine.call import CURRENT
from headtrace.engine.linears import is_plain


def plain_linears(module: nn.Module) -> tuple[nn.Module, ...]:
    """Quantised layers have products of their own."""
    return tuple(filter(is_plain, module.modules()))


def fast_products(linears: Sequence[nn.Module]) -> AbstractContextManager[None]:
    """torch sends float32 linear layers to MKL, which leaves AVX-512 unused on AMD processors."""
    return forward_set_to(_suited(linears), _product_in_our_calls)


def use_fast_products(module: nn.Module) -> None:
    """`fast_products` for good, on a model that has no other owner."""
    for layer in _suited(plain_linears(module)):
        vars(layer)["forward"] = partial(_product, layer)


def _suited(linears: Sequence[nn.Module]) -> list[nn.Module]:
    usable = (
        torch.backends.cpu.get_cpu_capability() == "AVX512"  # with AVX2 alone, MKL is a fifth faster
        and torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
    return [part for part in linears if usable and _fits(part.weight)]


def _fits(tensor: Any) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu and tensor.dtype == torch.float32


def _product_in_our_calls(layer: Any, rows: Tensor) -> Any:
    # With no call of ours in this thread, the owner is using the model.
    return _product(layer, rows) if CURRENT.get() else type(layer).forward(layer, rows)


def _product(layer: Any, rows: Tensor) -> Any:
    if rows.numel() < _fewest_rows() * rows.shape[-1] or not _fits(rows):
        return type(layer).forward(layer, rows)
    weight = layer.weight if type(layer) is nn.Linear else layer.weight.T
    return torch.ops.mkldnn._linear_pointwise(rows, weight, layer.bias, "none", [], "")


@cache
def _fewest_rows() -> int:
    """A few rows are bound by memory. MKL reaches that bound, except on AMD processors."""
    listing = Path("/proc/cpuinfo")
    return 1 if "AuthenticAMD" in (listing.read_text() if listing.exists() else platform.processor()) else 8
