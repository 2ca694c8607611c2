"""Tell plain linear layers from quantised and adapted ones, and use those without knowing their format."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from headtrace.engine.call import calling
from headtrace.engine.int8 import Int8Linear
from headtrace.engine.placement import parameter_of


def is_packed(tensor: Tensor) -> bool:
    """Whether a tensor holds codes, rather than the values that they stand for."""
    is_code = tensor.dtype in (torch.int8, torch.uint8, torch.int16, torch.int32)
    is_tiny_float = tensor.is_floating_point() and tensor.element_size() < 2
    return is_code or is_tiny_float or type(tensor) not in (Tensor, nn.Parameter)


def is_quantised(module: Any) -> bool:
    """A model that was quantised in memory does not say so in its config."""
    matrices = (tensor for tensor in chain(module.parameters(), module.buffers()) if tensor.ndim > 1)
    return getattr(module.config, "quantization_config", None) is not None or any(map(is_packed, matrices))


def is_plain(part: Any) -> bool:
    """Whether `part` is a linear layer whose `weight` is all that it multiplies by."""
    return (
        type(part) in (nn.Linear, Conv1D)
        and {name for name, _ in part.named_parameters()} - {"bias"} == {"weight"}
        and not is_packed(part.weight)
    )


def matrix_of(part: Any) -> Tensor | None:
    """[outputs, inputs]: what a linear layer multiplies by, where it has that as one plain tensor."""
    if isinstance(part, Int8Linear):
        return part.weight
    if not is_plain(part):
        return None
    return parameter_of(part).T if isinstance(part, Conv1D) else parameter_of(part)


def pushed_through(module: Any, part: nn.Module, rows: Tensor) -> Tensor:
    """What a linear layer of `module` makes of `rows`, [..., width], less its bias. Dropout must be off."""
    # An offloaded layer fetches its input by itself.
    devices = (tensor.device for tensor in chain(part.parameters(), part.buffers()) if not tensor.is_meta)
    flat = rows.reshape(-1, rows.shape[-1])
    fed = torch.cat([flat, torch.zeros_like(flat[:1])])  # a row of zeros gives the bias
    with calling(()):
        given = part(fed[None].to(next(devices, rows.device), module.get_input_embeddings().weight.dtype))[0]
    return (given[:-1].float() - given[-1].float()).reshape(*rows.shape[:-1], -1)
