"""Reach weights wherever they are: a model may span devices, or be partly offloaded by accelerate."""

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
