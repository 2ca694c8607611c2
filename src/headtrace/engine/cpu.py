"""A faster float32 matrix product for reading prompts on a CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# With fewer rows the product is bound by memory, and the default is as fast.
_MIN_ROWS = 8


class _OneDnnLinear(TorchFunctionMode):
    """torch sends float32 linear layers to MKL, which leaves AVX-512 unused on AMD processors."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and len(args) == 3:
            given = [tensor for tensor in args if tensor is not None]
            plain = all(type(tensor) in (torch.Tensor, torch.nn.Parameter) for tensor in given)
            if plain and args[0].numel() and all(t.is_cpu and t.dtype == torch.float32 for t in given):
                return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return func(*args, **(kwargs or {}))


def fast_linear(rows: int, device: torch.device) -> AbstractContextManager[object]:
    """Use oneDNN for linear layers in this thread, where that pays."""
    usable = (
        rows >= _MIN_ROWS
        and device.type == "cpu"
        and torch.backends.cpu.get_cpu_capability() == "AVX512"  # with AVX2 alone, MKL is a fifth faster
        and torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
        and torch.backends.mkldnn.enabled
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
    return _OneDnnLinear() if usable else nullcontext()
