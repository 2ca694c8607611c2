"""A bounded store of prefixes, so that documents which are asked about again are not read again."""

import threading
from collections import OrderedDict

from torch import Tensor

from headtrace.callers import caller
from headtrace.decoding import check_cache_tokens
from headtrace.engine.adapters import adapter_settings
from headtrace.engine.jobs import Prefix
from headtrace.engine.model import Model
from headtrace.jobs.scheduler import wait_until

_Key = tuple[str, tuple[int, ...]]  # the caller, and the tokens


class PrefixStore:
    """Keeps the most recently used prefixes, up to `capacity` tokens in all. Threads can share it."""

    def __init__(self, model: Model, capacity: int) -> None:
        check_cache_tokens(capacity)
        self._model = model
        self._capacity = capacity
        self._kept: OrderedDict[_Key, Prefix] = OrderedDict()
        self._weights: list[object] = []
        self._lock, self._reading = threading.Lock(), set[_Key]()

    def get(self, ids: tuple[int, ...]) -> Prefix | None:
        """None if it is too long to keep. Found or read now, it is the same, so results have no history."""
        if not 0 < len(ids) <= self._capacity:
            return None
        key = caller.get(), ids
        wait_until(lambda: key not in self._reading)  # under a scheduler, requests share the first reading
        # Training, moving or casting the model shows here, and so does switching its adapter.
        module = self._model.module
        stamps = [_stamp(weight) for weight in module.parameters() if not weight.is_meta]
        weights: list[object] = [*stamps, *adapter_settings(module)]
        with self._lock:
            if weights != self._weights:
                self._kept, self._weights = OrderedDict(), weights
            kept = self._kept
            if key in kept:
                kept.move_to_end(key)
                return kept[key]
            self._make_room(len(ids))
            self._reading.add(key)
        try:
            prefix = self._model.prefill(ids)
        finally:
            self._reading.discard(key)
        with self._lock:
            self._make_room(len(ids))
            kept[key] = prefix
        return prefix

    def _make_room(self, tokens: int) -> None:
        while sum(len(ids) for _, ids in self._kept) + tokens > self._capacity:
            self._kept.popitem(last=False)


def _stamp(parameter: Tensor) -> tuple[int, int]:
    return parameter.data_ptr(), 0 if parameter.is_inference() else parameter._version
