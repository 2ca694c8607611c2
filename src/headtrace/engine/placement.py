"""Reach weights wherever they are: a model may span devices, or be partly offloaded by accelerate."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor


def working_device(part: Any) -> torch.device:
    """Where a module with a weight computes."""
    return torch.device(part._hf_hook.execution_device) if part.weight.is_meta else part.weight.device


def parameter_of(part: Any, name: str = "weight") -> Tensor:
    """The values of one of a module's own parameters."""
    parameter = getattr(part, name)
    return part._hf_hook.weights_map[name] if parameter.is_meta else parameter


def to_device(values: Any, device: torch.device) -> Tensor:
    """A tensor of these values on the device. A plain copy to CUDA would wait for all its queued work."""
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")


def index_select(tensor: Tensor, indices: Sequence[int], axis: int = 0) -> Tensor:
    """As indexing by a list, which sends the list to the device each time and waits for it."""
    return tensor.index_select(axis, index_on(tuple(indices), tensor.device))


@lru_cache(maxsize=4096)
def index_on(indices: tuple[int, ...], device: torch.device) -> Tensor:
    """These few indices as a tensor that stays on the device."""
    with torch.inference_mode(False):  # gradients may pass through it too
        return to_device(torch.tensor(indices, dtype=torch.long), device)
