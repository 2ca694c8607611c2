"""A bounded store of caches, so that documents which are asked about again are not read again."""

import threading
from collections import OrderedDict

from headtrace.backends.llamacpp.context import Saved
from headtrace.callers import caller


class Prefixes:
    """Keeps the most recently used, up to `capacity` tokens in all. Threads can share it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._kept: OrderedDict[tuple[str, tuple[int, ...]], Saved] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, ids: tuple[int, ...]) -> Saved | None:
        with self._lock:
            if (key := (caller.get(), ids)) in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def put(self, ids: tuple[int, ...], saved: Saved) -> None:
        with self._lock:
            self._kept[caller.get(), ids] = saved
            while sum(len(kept) for _, kept in self._kept) > self.capacity:
                self._kept.popitem(last=False)
