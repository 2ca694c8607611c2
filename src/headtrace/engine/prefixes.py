"""The cached prefixes of a transformers model, whose owner may change its weights between runs."""

from torch import Tensor

from headtrace.callers import caller
from headtrace.engine.adapters import adapter_settings
from headtrace.engine.jobs import Prefix
from headtrace.engine.model import Model
from headtrace.jobs.scheduler import wait_until
from headtrace.prompts.prefix_cache import PrefixCache


class PrefixStore:
    """Reads a prefix unless it is in the cache. Threads can share it."""

    def __init__(self, model: Model, capacity: int) -> None:
        self._model, self._cache = model, PrefixCache[Prefix](capacity)
        self._weights: object = None
        self._reading = set[object]()

    def get(self, ids: tuple[int, ...]) -> Prefix | None:
        """None if it is too long to keep. Found or read now, it is the same, so results have no history."""
        if not 0 < len(ids) <= self._cache.capacity:
            return None
        key, module = (caller.get(), ids), self._model.module
        wait_until(lambda: key not in self._reading)  # under a scheduler, requests share the first reading
        # Training, moving or casting the model shows here, and so does switching its adapter.
        stamps = [_stamp(weight) for weight in module.parameters() if not weight.is_meta]
        if (weights := [*stamps, *adapter_settings(module)]) != self._weights:
            self._cache, self._weights = PrefixCache(self._cache.capacity), weights
        if prefix := (cache := self._cache).get(ids):
            return prefix
        cache.evict(len(ids))  # before the new one takes memory
        self._reading.add(key)
        try:
            cache.put(ids, prefix := self._model.prefill(ids))
        finally:
            self._reading.discard(key)
        return prefix


def _stamp(parameter: Tensor) -> tuple[int, int]:
    return parameter.data_ptr(), 0 if parameter.is_inference() else parameter._version
