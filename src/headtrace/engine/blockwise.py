"""Run the MLPs of a long pass on a block of rows at a time. Their wide middle is the peak of its memory."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from headtrace.engine.anatomy import Anatomy
from headtrace.engine.attachment import forward_set_to
from headtrace.engine.call import CURRENT

_BLOCK_ROWS = 2048


def blockwise_mlps(anatomy: Anatomy) -> AbstractContextManager[None]:
    """Only dense ones, in which rows never meet."""
    mlps: list[Any] = [getattr(layer.block, "mlp", None) for layer in anatomy.layers.values()]
    dense = [mlp for mlp in mlps if isinstance(getattr(mlp, "down_proj", None), nn.Module)]
    return forward_set_to(dense, _in_blocks)


def _in_blocks(mlp: Any, *given: Any, **named: Any) -> Any:
    forward = partial(type(mlp).forward, mlp)
    is_plain = CURRENT.get() and len(given) == 1 and not named and not torch.is_grad_enabled()
    if not is_plain or given[0].shape[-2] <= _BLOCK_ROWS:
        return forward(*given, **named)
    rows: Tensor = given[0]
    return torch.cat([forward(block) for block in rows.split(_BLOCK_ROWS, -2)], -2)
