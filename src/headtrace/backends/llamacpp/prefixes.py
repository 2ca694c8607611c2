"""A bounded store of caches, so that documents which are asked about again are not read again."""

import threading
from collections import OrderedDict

from headtrace.backends.llamacpp.context import Saved


class Prefixes:
    """Keeps the most recently used, up to `capacity` tokens in all. Threads can share it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._kept: OrderedDict[tuple[int, ...], Saved] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, ids: tuple[int, ...]) -> Saved | None:
        with self._lock:
            if ids in self._kept:
                self._kept.move_to_end(ids)
            return self._kept.get(ids)

    def put(self, ids: tuple[int, ...], saved: Saved) -> None:
        with self._lock:
            self._kept[ids] = saved
            while sum(map(len, self._kept)) > self.capacity:
                self._kept.popitem(last=False)
