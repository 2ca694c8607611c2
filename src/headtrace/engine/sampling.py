"""Choosing the next token."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from headtrace.errors import InputError


def token_chooser(temperature: float, top_p: float, seed: int | None) -> Callable[[Tensor], int]:
    """Greedy at temperature 0, else nucleus sampling. A checkpoint's own penalties never apply."""
    if not (math.isfinite(temperature) and temperature >= 0):
        raise InputError(f"temperature is {temperature}. Give 0 for greedy decoding, or a positive number.")
    if not 0 < top_p <= 1:
        raise InputError(f"top_p is {top_p}. Give a number above 0 and at most 1.")
    if temperature == 0:
        return lambda logits: int(logits.argmax())
    # Our own generator, on the CPU: the global one is left alone and threads cannot disturb each other.
    generator = torch.Generator()
    if seed is None:
        generator.seed()
    else:
        generator.manual_seed(seed % 2**64)

    def sample(logits: Tensor) -> int:
        shifted = (logits - logits.max()).cpu().double()
        probabilities, tokens = (shifted / temperature).softmax(-1).sort(descending=True)
        nucleus = probabilities * (probabilities.cumsum(-1) - probabilities < top_p)
        return int(tokens[torch.multinomial(nucleus, 1, generator=generator)])

    return sample
