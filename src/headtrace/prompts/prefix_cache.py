"""A bounded cache of prefixes, so that documents which are asked about again are not read again."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

from headtrace.callers import caller
from headtrace.errors import InputError

_Prefix = TypeVar("_Prefix")


class PrefixCache(Generic[_Prefix]):
    """Keeps each caller's most recently used, up to `capacity` tokens in all. Threads can share it."""

    def __init__(self, capacity: int) -> None:
        if isinstance(capacity, bool) or not isinstance(capacity, int) or capacity < 0:
            raise InputError(f"cache_tokens is {capacity!r}. Give a whole number, or 0 to keep nothing.")
        self.capacity = capacity
        self._kept: OrderedDict[tuple[str, tuple[int, ...]], _Prefix] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, ids: tuple[int, ...]) -> _Prefix | None:
        with self._lock:
            if (key := (caller.get(), ids)) in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def put(self, ids: tuple[int, ...], prefix: _Prefix) -> None:
        with self._lock:
            self._kept[caller.get(), ids] = prefix
        self.evict()

    def evict(self, spare: int = 0) -> None:
        """Drop the oldest, until there is space for `spare` more tokens."""
        with self._lock:
            while sum(len(ids) for _, ids in self._kept) + spare > self.capacity:
                self._kept.popitem(last=False)
