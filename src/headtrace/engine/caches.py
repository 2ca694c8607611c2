"""Key and value caches that are cheap to extend, to share and to take back."""

import copy
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

_SPARE_TOKENS = 64


class _PreallocatedLayer(DynamicLayer):
    """Writes new tokens into larger buffers, where transformers would copy the whole cache at each step."""

    keys: Tensor
    values: Tensor
    buffers: tuple[Tensor, ...] = ()  # `keys` and `values` are the beginnings of these
    is_ending = False  # whether no pass follows this one, so that nothing need be kept

    def update(self, keys: Tensor, values: Tensor, *more: Any, **named: Any) -> Any:
        if not (held := self.get_seq_length()):
            return super().update(keys, values, *more, **named)
        if self.is_ending:
            return torch.cat([self.keys, keys], 2), torch.cat([self.values, values], 2)
        length = held + keys.shape[2]
        if (
            not self.buffers
            or self.buffers[0].data_ptr() != self.keys.data_ptr()
            or self.buffers[0].shape[2] < length
        ):
            self.buffers = tuple(
                _grown(old, length + _SPARE_TOKENS, keys.dtype) for old in (self.keys, self.values)
            )
        for buffer, new in zip(self.buffers, (keys, values), strict=True):
            buffer[:, :, held:length] = new
        self.keys, self.values = (buffer[:, :, :length] for buffer in self.buffers)
        return self.keys, self.values

    def reorder_cache(self, slots: Tensor) -> None:
        super().reorder_cache(slots)
        self.buffers = ()


def _grown(old: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    buffer = old.new_empty(*old.shape[:2], length, old.shape[3], dtype=dtype)
    buffer[:, :, : old.shape[2]] = old
    return buffer


def new_cache(config: Any) -> Any:
    """An empty cache whose full-attention layers grow in place."""
    cache = DynamicCache(config=config)
    cache.layers = [_PreallocatedLayer() if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache


def sliding_windows(config: Any) -> dict[int, int]:
    """The window of each sliding layer."""
    layers = enumerate(DynamicCache(config=config).layers)
    return {at: layer.sliding_window for at, layer in layers if type(layer) is DynamicSlidingWindowLayer}


def holds_only_keys(cache: Any) -> bool:
    """Whether no layer has a recurrent state."""
    return all(type(layer) in (_PreallocatedLayer, DynamicSlidingWindowLayer) for layer in cache.layers)


def forked(cache: Any) -> Any:
    """A cache to go on from, which leaves this one as it is."""
    fork = copy.copy(cache)
    fork.layers = [
        copy.copy(old) if type(old) is _PreallocatedLayer else copy.deepcopy(old) for old in cache.layers
    ]
    for layer in fork.layers:
        if type(layer) is _PreallocatedLayer:
            layer.buffers = ()
    return fork


def store_in_float16(cache: Any) -> None:
    """A fork converts it back as it goes on."""
    most = torch.finfo(torch.float16).max
    for layer in cache.layers:
        if type(layer) is _PreallocatedLayer and layer.get_seq_length():
            layer.keys, layer.values = (own.clamp(-most, most).half() for own in (layer.keys, layer.values))
            layer.buffers = ()


def end_with_next_pass(cache: Any) -> None:
    """Spare the memory that a copy of each layer would take."""
    for layer in cache.layers if cache else ():
        layer.is_ending = True


def can_rewind(cache: Any) -> bool:
    """Sliding layers have dropped their oldest keys, and recurrent ones keep no history."""
    return all(type(layer) is _PreallocatedLayer for layer in cache.layers)


def rewind(cache: Any, length: int) -> None:
    """Keep only the first `length` tokens. Nothing is copied."""
    for layer in cache.layers:
        if layer.get_seq_length():
            layer.keys, layer.values = layer.keys[:, :, :length], layer.values[:, :, :length]
