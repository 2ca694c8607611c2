"""Recognise a model's weights, whatever name, device or precision they were loaded under."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headtrace.backends.fingerprint import Fingerprint
from headtrace.engine.adapters import unwrapped
from headtrace.engine.attachment import exclusively, without_dropout
from headtrace.engine.linears import is_packed, is_plain, pushed_through
from headtrace.engine.placement import parameter_of

_SAMPLE = 4096  # values taken from each tensor
_COLUMNS = 8  # measured of each quantised or adapted linear layer
_SIZE_GROUPS = 16


def identify(module: Any) -> Fingerprint:
    """A fingerprint from a sample of each tensor, so that a large model takes no longer."""
    if known := getattr(module, "exact_weights", None):  # taken before they were rounded to 8 bits
        return known
    signs, sizes = hashlib.sha256(), []
    for tensor in _tensors(unwrapped(module)):
        flat = tensor.detach().reshape(-1)
        # An odd stride does not fall on the same few columns of a matrix.
        sample = flat[:: len(flat) // _SAMPLE | 1].cpu()
        signs.update(repr(tuple(tensor.shape)).encode())
        if is_packed(sample):  # the sign of a code says nothing
            signs.update(sample.contiguous().view(torch.uint8).numpy().tobytes())
        else:
            values = sample.float().numpy()
            signs.update(np.packbits(np.signbit(values)).tobytes())
            sizes.append(np.abs(values).mean())
    grouped = [float(f"{group.sum():.6g}") for group in np.array_split(np.array(sizes), _SIZE_GROUPS)]
    return Fingerprint(signs=signs.hexdigest()[:16], sizes=grouped)


def _tensors(module: Any) -> Iterator[Tensor]:
    measured: dict[str, Any] = {}
    names = {name for name, _ in module.named_parameters()}
    for name, part in module.named_modules():
        own = [*part.parameters(recurse=False), *part.buffers(recurse=False)]
        is_coded = any(is_packed(tensor) and tensor.ndim > 1 for tensor in own)
        is_linear = getattr(part, "in_features", 0) and not is_plain(part)
        # A LoRA layer around an embedding or a stack of experts also has `in_features`.
        is_adapted = is_plain(base := getattr(part, "base_layer", None)) or hasattr(base, "in_features")
        if is_linear and (is_coded or is_adapted) and not name.startswith(tuple(measured)):
            measured[f"{name}."] = part
        elif is_coded:
            names.update(buffer for buffer, _ in part.named_buffers(name, recurse=False))
    tied = getattr(module.config, "tie_word_embeddings", False)
    for name in sorted(name for name in names if not name.startswith(tuple(measured))):
        owner, _, own_name = name.rpartition(".")
        if tied and module.get_submodule(owner) is module.get_output_embeddings():
            continue  # offloading makes a tied matrix show up twice
        yield from _stored(parameter_of(module.get_submodule(owner), own_name))
    for name in sorted(measured):
        yield _measured(module, measured[name])


def _stored(tensor: Any) -> Iterator[Tensor]:
    """torchao's tensors are shells around their codes and scales."""
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            yield from _stored(getattr(tensor, name))
    else:
        yield tensor.data


def _measured(module: Any, linear: Any) -> Tensor:
    """Some columns of the matrix that a layer multiplies by, however it packs, scales or adapts it."""
    width = linear.in_features
    picks = torch.nn.functional.one_hot(torch.linspace(0, width - 1, _COLUMNS).long(), width)
    with exclusively(module), without_dropout(module), torch.no_grad():
        return pushed_through(module, linear, picks) + 0.0  # which turns -0.0 into 0.0
