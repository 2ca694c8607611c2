"""Recognise a model's weights, whatever name, device or precision they were loaded under."""

import hashlib
from typing import Any

import numpy as np
from pydantic import BaseModel

from headtrace.engine.placement import parameter_of

_SAMPLE = 4096  # values taken from each tensor
_SIZE_GROUPS = 16
_SIZE_TOLERANCE = 0.005  # above what rounding to bfloat16 can do


class Weights(BaseModel):
    """Rounding changes no sign, while fine-tuning flips some. The sizes catch a mere rescaling."""

    signs: str
    sizes: list[float]

    def matches(self, other: "Weights") -> bool:
        return self.signs == other.signs and np.allclose(
            self.sizes, other.sizes, rtol=_SIZE_TOLERANCE, atol=0
        )


def identify(module: Any) -> Weights:
    signs, sizes = hashlib.sha256(), []
    tied = getattr(module.config, "tie_word_embeddings", False)
    for name in sorted(name for name, _ in module.named_parameters()):
        owner, _, own_name = name.rpartition(".")
        if tied and module.get_submodule(owner) is module.get_output_embeddings():
            continue  # offloading makes a tied matrix show up twice
        parameter = parameter_of(module.get_submodule(owner), own_name)
        flat = parameter.detach().reshape(-1)
        # An odd stride does not fall on the same few columns of a matrix.
        sample = flat[:: len(flat) // _SAMPLE | 1].float().cpu().numpy()
        signs.update(repr(tuple(parameter.shape)).encode() + np.packbits(np.signbit(sample)).tobytes())
        sizes.append(np.abs(sample).mean())
    grouped = [float(f"{group.sum():.6g}") for group in np.array_split(np.array(sizes), _SIZE_GROUPS)]
    return Weights(signs=signs.hexdigest()[:16], sizes=grouped)
