"""Batch the steps of requests that run side by side, each as plain code in a thread of its own.

A thread that reaches a costly step hands it to `batched`, and waits. The scheduler does all waiting steps
of one kind as one batch, and then lets each thread in turn run on to its next step. So requests join and
leave between any two steps, and no two threads fight for the interpreter.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")
_IDLE_SECONDS = 0.002


@dataclass(eq=False)
class _Step:
    work: Callable[[list[Any]], Sequence[Any]]
    item: Any
    lag: int  # rounds that it may still wait for others of its kind
    value: Any = None
    error: BaseException | None = None


@dataclass(eq=False)
class _Member:
    scheduler: "Scheduler"
    step: _Step | None = None  # None while its thread runs
    size: int = 0  # of the capacity, that it holds or waits for
    is_admitted: bool = False
    is_cancelled: bool = False
    turn: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))

    def take_turn(self) -> None:
        self.turn.acquire()
        if self.is_cancelled:
            raise InterruptedError


_MEMBER: ContextVar[_Member | None] = ContextVar("headtrace_member", default=None)


class Scheduler:
    """Runs the steps of its members in rounds.

    Args:
        patience: Seconds for which a round waits for a member that is busy with other work. With None, the
            batches of `map` depend on its items alone.
        capacity: The most that members may `reserve` together.
    """

    def __init__(self, patience: float | None = None, capacity: int = 32_768) -> None:
        self.patience, self.capacity = patience, capacity
        self.members: list[_Member] = []
        self._changed, self._is_looping = threading.Condition(), False
        # Always the same thread, since each one that computes gets a pool of its own from torch.
        self._thread = ThreadPoolExecutor(1, "headtrace-scheduler")

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Within this, the steps of this thread are batched with those of the others."""
        (member,) = self._admitted([_Member(self)])
        with self._serving(member):
            yield

    def map(self, function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
        """Run the function on all items side by side."""

        def run(member: _Member, item: Item) -> Value:
            with self._serving(member):
                member.take_turn()
                return function(item)

        members = self._admitted([_Member(self, _Step(_nothing, None, 0)) for _ in items])
        threads = ThreadPoolExecutor(max(len(items), 1), "headtrace")
        try:
            return list(threads.map(run, members, items))
        finally:  # after an error or Ctrl-C, the rest stop at their next step
            with self._changed:
                for member in members:
                    member.is_cancelled = True
                self._changed.notify()
            threads.shutdown()
            self._leave(members)  # those whose thread never started

    def wait_for(self, member: _Member, step: _Step) -> Any:
        """Hand in a member's step, and return its value in the member's next turn."""
        with self._changed:
            member.step = step
            self._changed.notify()
        member.take_turn()
        if step.error:
            raise step.error
        return step.value

    def _admitted(self, members: list[_Member]) -> list[_Member]:
        with self._changed:
            self.members = [*self.members, *members]
            self._changed.notify()
            if not self._is_looping:
                self._thread.submit(self._loop)
                self._is_looping = True
        return members

    @contextmanager
    def _serving(self, member: _Member) -> Iterator[None]:
        token = _MEMBER.set(member)
        try:
            yield
        finally:
            _MEMBER.reset(token)
            self._leave([member])

    def _leave(self, leaving: list[_Member]) -> None:
        with self._changed:
            self.members = [member for member in self.members if member not in leaving]
            self._changed.notify()

    def _loop(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: not self.members or any(own.step for own in self.members))
                if not self.members:
                    self._is_looping = False
                    return
                waiting = {member: member.step for member in self.members if member.step}
            self._round(waiting)
            del waiting  # its steps hold tensors

    def _round(self, waiting: dict[_Member, _Step]) -> None:
        kinds: dict[object, dict[_Member, _Step]] = defaultdict(dict)
        for member, step in waiting.items():
            kinds[step.work][member] = step
            step.lag -= 1
        if kinds.keys() == {_nothing}:
            time.sleep(_IDLE_SECONDS)
        is_idle = all(step.lag >= 0 or step.work is _nothing for step in waiting.values())
        for batch in kinds.values():
            if is_idle or any(step.lag < 0 for step in batch.values()):
                _do(list(batch.values()))
                for member in batch:
                    self._give_turn(member)

    def _give_turn(self, member: _Member) -> None:
        with self._changed:
            member.step = None
            member.turn.release()
            self._changed.wait_for(
                lambda: member.step or member.is_cancelled or member not in self.members, self.patience
            )


def batched(work: Callable[[list[Item]], Sequence[Value]], item: Item, lag: int = 0) -> Value:
    """The value of `work` for one item, from a batch of all members that hand in an equal `work`.

    It may wait `lag` rounds for more of them, while there are other steps to do. Outside a scheduler it is
    done at once. Never call it while holding a lock that another member may want.
    """
    member = _MEMBER.get()
    return member.scheduler.wait_for(member, _Step(work, item, lag)) if member else work([item])[0]


def in_turn(work: Callable[[], Value]) -> Value:
    """A step that cannot be batched still takes its turn."""
    return batched(_each, work)


def member_count() -> int:
    """How many members this thread's scheduler has, or 0 outside one."""
    return len(member.scheduler.members) if (member := _MEMBER.get()) else 0


def wait_until(is_ready: Callable[[], bool]) -> None:
    """Let the other members run until this holds."""
    while member_count() and not is_ready():
        batched(_nothing, None)


def reserve(size: int, interrupt: Callable[[], None]) -> None:
    """Wait for this much of the capacity, in order of joining. It is held until the member leaves."""
    if (member := _MEMBER.get()) is None or member.is_admitted:
        return
    scheduler, member.size = member.scheduler, size

    def is_admitted() -> bool:
        interrupt()
        members = scheduler.members
        place = members.index(member)
        taken = sum(other.size for at, other in enumerate(members) if at < place or other.is_admitted)
        member.is_admitted = not taken or taken + size <= scheduler.capacity
        return member.is_admitted

    wait_until(is_admitted)


def _each(works: list[Callable[[], Value]]) -> list[Value]:
    return [work() for work in works]


def _nothing(items: list[Any]) -> list[Any]:
    return items


def _do(steps: list[_Step]) -> None:
    try:
        for step, value in zip(steps, steps[0].work([step.item for step in steps]), strict=True):
            step.value = value
    except BaseException as error:  # every member of the batch raises it
        for step in steps:
            step.error = error
