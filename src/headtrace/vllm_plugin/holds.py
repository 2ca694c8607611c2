"""Which requests are being observed. A finished one holds its cache blocks until it is read, or expires."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple


class Scheduled(NamedTuple):
    """A request's tokens in the next step, from its prompt's last one on."""

    request: str  # vLLM's id
    key: str  # by which it is fetched
    slots: dict[int, int]  # by position


class Finished(NamedTuple):
    """A request whose blocks the scheduler has not freed."""

    request: str
    key: str
    ids: list[int]  # of the prompt and all that was generated
    prompt_length: int
    computed: int  # how many of them the model has read
    blocks: list[int]
    cache_salt: str | None


@dataclass
class Hold:
    """`rows` is by position, and lacks those for which none was free."""

    request: str
    rows: dict[int, int] = field(default_factory=dict)
    finished: Finished | None = None
    deadline: float = float("inf")
    is_wanted: bool = True


class Holds:
    """Lends `rows` rows in all. A request that finds none free is still answered, but cannot be observed."""

    def __init__(self, rows: int, seconds: float) -> None:
        self._free, self._seconds = list(range(rows)), seconds
        self._holds: dict[str, Hold] = {}
        self._released: set[str] = set()

    def get(self, key: str) -> Hold | None:
        return self._holds.get(key)

    def lend(self, step: list[Scheduled]) -> dict[int, int]:
        """The row for each slot. A request that was preempted writes to its earlier rows again."""
        lent = {}
        for request, key, slots in step:
            hold = self._holds.setdefault(key, Hold(request))
            for position, slot in slots.items() if hold.request == request and hold.is_wanted else ():
                if position not in hold.rows and self._free:
                    hold.rows[position] = self._free.pop()
                if position in hold.rows:
                    lent[slot] = hold.rows[position]
        return lent

    def finish(self, finished: Finished) -> None:
        hold = self._holds.setdefault(finished.key, Hold(finished.request))
        if hold.request != finished.request:  # only the first of a request's several choices is kept
            self._released.add(finished.request)
            return
        hold.finished, hold.deadline = finished, time.monotonic() + self._seconds
        if not hold.is_wanted:
            self.release(finished.key)

    def release(self, key: str) -> None:
        """Its rows are free at once, and its blocks when it has finished."""
        if hold := self._holds.get(key):
            self._free += hold.rows.values()
            hold.rows, hold.is_wanted = {}, False
            if hold.finished:
                self._released.add(self._holds.pop(key).request)

    def take_released(self) -> set[str]:
        """The requests whose blocks may now be freed, each only once."""
        now = time.monotonic()
        for key in [key for key, hold in self._holds.items() if hold.deadline <= now]:
            self.release(key)
        released, self._released = self._released, set()
        return released
