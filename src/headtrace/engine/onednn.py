"""Products through oneDNN. torch sends float32 to MKL, which leaves AVX-512 unused on AMD processors."""

import platform
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

_MANY_ROWS = 192  # with fewer, the calls cost what the products gain
_ATTENDING_ROWS = 128  # at a time, so that their scores stay in the cache


def is_available() -> bool:
    """Whether this processor and this build of torch gain by it."""
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"  # with AVX2 alone, MKL is a fifth faster
        and torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


@cache
def is_amd() -> bool:
    """On Intel's processors, MKL is as quick on attention and on a few rows."""
    listing = Path("/proc/cpuinfo")
    return "AuthenticAMD" in (listing.read_text() if listing.exists() else platform.processor())


def fits(tensor: Any) -> bool:
    """Whether `linear` takes it."""
    return type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu and tensor.dtype == torch.float32


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As torch's own, without a gradient. A weight with gaps in its memory takes 100 times as long."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def packed(weight: Tensor) -> Tensor | None:
    """A bfloat16 weight laid out for `linear`. Every processor with AVX-512 can multiply by it."""
    is_suited = weight.is_cpu and weight.dtype == torch.bfloat16 and is_available()
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), None) if is_suited else None


def is_slow_in_torch(rows: Tensor) -> bool:
    """Whether the two functions below are quicker on these [..., rows, width] than torch's own."""
    is_plain = type(rows) is Tensor and rows.is_cpu and rows.dtype in (torch.float32, torch.bfloat16)
    is_long = rows.shape[-2] >= _MANY_ROWS
    return is_long and is_plain and not rows.requires_grad and is_amd() and is_available()


def pairwise_products(rows: Tensor, others: Tensor) -> Tensor:
    """`rows @ others.mT`, for a batch of matrices."""
    return (
        torch.stack(list(map(linear, rows, others.contiguous())))
        if is_slow_in_torch(rows)
        else rows @ others.mT
    )


def causal_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scaling: float
) -> Tensor:
    """[heads, rows, width] in, [rows, heads, width] out. The rows are those of the last keys."""
    key, value = key.contiguous(), value.contiguous()
    rows, earlier = query.shape[1], key.shape[1] - query.shape[1]
    grouped = (query * scaling).unflatten(0, (len(key), -1)).transpose(1, 2).contiguous()
    z, lowest = query.new_empty(rows, *grouped.shape[::2], value.shape[-1]), torch.finfo(query.dtype).min
    for start in range(0, rows, _ATTENDING_ROWS):
        block = slice(start, min(start + _ATTENDING_ROWS, rows))
        count, seen = block.stop - start, earlier + block.stop
        is_seen = torch.ones(count, count, dtype=torch.bool).tril() if mask is None else mask[block, :seen]
        bias = torch.where(is_seen, 0.0, lowest)[:, None]
        for head in range(len(key)):
            scores = linear(grouped[head, block], key[head, :seen])
            scores[..., -bias.shape[-1] :] += bias
            z[block, head] = linear(scores.softmax(-1), value[head, :seen].T)
    return z.flatten(1, 2)
