"""Run the next tokens of several sequences as one pass, end to end and with no padding.

The weights are fetched once for all. Only attention tells them apart: each keeps its own cache and edits.
"""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from headtrace.engine.anatomy import Anatomy
from headtrace.engine.call import CacheFilled, Call, Packed, calling
from headtrace.engine.placement import to_device, working_device


class Pass(NamedTuple):
    """The tokens of one sequence at `call.positions`, of whose last `keep` the logits are wanted."""

    ids: np.ndarray
    call: Call
    cache: Any
    keep: int


@dataclass(frozen=True)
class Packer:
    """The work of a scheduler's round. Those of one model are equal, so their passes are batched."""

    module: Any
    anatomy: Anatomy = field(compare=False)

    def __call__(self, passes: list[Pass]) -> list[Tensor]:
        """[keep, vocabulary] for each. The hooks must be on the model."""
        calls, ends = [own.call for own in passes], list(accumulate(len(own.ids) for own in passes))
        device = working_device(self.module.get_input_embeddings())
        for own, end in zip(passes, ends, strict=True):
            own.call.packed = Packed(
                slice(end - len(own.ids), end), own.cache, self.anatomy.packed_windows or {}
            )
        if any(call.last_layer is None for call in calls):
            calls[0].last_layer = None
        kept = [row for own, end in zip(passes, ends, strict=True) for row in range(end - own.keep, end)]
        ids = to_device(np.concatenate([own.ids for own in passes]), device)
        positions = to_device(
            np.concatenate([np.arange(own.positions.start, own.positions.stop) for own in calls]), device
        )
        try:
            with torch.inference_mode(), calling(calls):
                logits = packed_forward(
                    self.module, self.anatomy, ids, positions, to_device(kept or [0], device)
                )
        except CacheFilled:
            logits = torch.zeros(0, len(self.module.get_input_embeddings().weight))
        finally:
            for call in calls:
                call.packed = None
        parts = logits[: len(kept)].split([own.keep for own in passes])
        return [part.to(torch.float32, copy=True) for part in parts]


def packed_forward(
    module: Any, anatomy: Anatomy, ids: Tensor, positions: Tensor, rows: Tensor | slice
) -> Tensor:
    """[rows, vocabulary], for the calls that are current."""
    # A finished mask keeps transformers from building one over all the tokens. It is never read.
    mask = torch.ones(1, 1, 1, 1, dtype=torch.bool, device=ids.device)
    arguments = {"input_ids": ids[None], "position_ids": positions[None], "attention_mask": mask}
    if anatomy.keeps_logits:
        return module(**arguments, use_cache=False, logits_to_keep=rows).logits[0]
    return module(**arguments, use_cache=False).logits[0, rows]
