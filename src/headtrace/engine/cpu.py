"""Faster matrix products for CPUs, patched into a model's linear layers."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from headtrace.engine import onednn
from headtrace.engine.attachment import forward_set_to
from headtrace.engine.call import CURRENT
from headtrace.engine.linears import is_plain


def plain_linears(module: nn.Module) -> tuple[nn.Module, ...]:
    """Quantised layers have products of their own."""
    return tuple(filter(is_plain, module.modules()))


def fast_products(linears: Sequence[nn.Module]) -> AbstractContextManager[None]:
    """Patched into these layers during a run."""
    return forward_set_to(_suited(linears), _product_in_our_calls)


def use_fast_products(module: nn.Module) -> None:
    """`fast_products` for good, on a model that has no other owner."""
    for layer in _suited(plain_linears(module)):
        vars(layer)["forward"] = partial(_product, layer)


def use_packed_weights(module: nn.Module) -> None:
    """Keep a second copy of bfloat16 weights in oneDNN's layout, on a model whose weights never change.

    torch lays them out anew for every product, which takes over half of the time of writing a token.
    """
    for layer in plain_linears(module):
        if type(layer) is nn.Linear and (packed := onednn.packed(layer.weight)) is not None:
            vars(layer)["forward"] = partial(_packed_product, layer, packed)


def _packed_product(layer: nn.Linear, packed: Tensor, rows: Tensor) -> Tensor:
    if torch.is_grad_enabled() or rows.dtype != packed.dtype:
        return nn.Linear.forward(layer, rows)
    return onednn.linear(rows.contiguous(), packed, layer.bias)


def _suited(linears: Sequence[nn.Module]) -> list[nn.Module]:
    return [part for part in linears if onednn.fits(part.weight)] if onednn.is_available() else []


def _product_in_our_calls(layer: Any, rows: Tensor) -> Any:
    # With no call of ours in this thread, the owner is using the model.
    return _product(layer, rows) if CURRENT.get() else type(layer).forward(layer, rows)


def _product(layer: Any, rows: Tensor) -> Any:
    # A few rows are bound by memory. MKL reaches that bound, except on AMD processors.
    are_few = rows.numel() < (1 if onednn.is_amd() else 8) * rows.shape[-1]
    if are_few or not onednn.fits(rows) or torch.is_grad_enabled():  # oneDNN's product passes no gradient on
        return type(layer).forward(layer, rows)
    return onednn.linear(rows, layer.weight if type(layer) is nn.Linear else layer.weight.T, layer.bias)
