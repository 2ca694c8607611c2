"""A bounded queue before the scheduler. Work runs in threads, and stops when its client leaves."""

import asyncio
import math
import threading
import time
import traceback
from collections import deque
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from statistics import fmean
from typing import Any

from starlette.requests import ClientDisconnect, Request

from headtrace.jobs.scheduler import Scheduler
from headtrace.server.refusals import Refusal

_END = object()
_PATIENCE = 0.05  # seconds for which the batch waits for a request that is busy away from the model


class Channel:
    """From the working thread to its request."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.events: asyncio.Queue[Any] = asyncio.Queue()
        self.abandoned = threading.Event()

    def send(self, event: object) -> None:
        with suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self.events.put_nowait, event)

    def abandon(self) -> None:
        """Stop the work, and tell whoever reads its events that the client has left."""
        self.abandoned.set()
        self.send(ClientDisconnect())

    def check(self) -> None:
        """Call it often: it raises once nobody is waiting for the work."""
        if self.abandoned.is_set():
            raise ClientDisconnect


class WorkQueue:
    """Runs `workers` requests at once, lets `waiting` more wait, and refuses the rest with 429."""

    def __init__(self, workers: int, waiting: int) -> None:
        self._threads = ThreadPoolExecutor(workers, "headtrace")
        self._room, self._lock = workers + waiting, threading.Lock()
        self._scheduler, self._workers = Scheduler(_PATIENCE), workers
        self._took: deque[float] = deque(maxlen=4 * workers)  # seconds, by the latest requests
        self._started: dict[Channel, float] = {}  # of those running
        self.taken = 0

    async def events(self, request: Request, work: Callable[[Channel], None]) -> AsyncGenerator[Any]:
        """What `work` sends, and then what it raises. The request's body must have been read."""
        with self._lock:
            if self.taken >= self._room:
                wait = str(math.ceil(self._wait()))
                message = f"The queue is full. Try again in {wait} s."
                raise Refusal(429, message, "queue_full", headers={"Retry-After": wait})
            self.taken += 1
        channel = Channel()
        future = self._threads.submit(copy_context().run, self._run, work, channel)
        future.add_done_callback(lambda _: self._release(channel))
        watcher = asyncio.create_task(on_disconnect(request, channel.abandon))
        try:
            while (event := await channel.events.get()) is not _END:
                if isinstance(event, Exception):
                    raise event
                yield event
        finally:
            channel.abandoned.set()
            watcher.cancel()
            future.cancel()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _run(self, work: Callable[[Channel], None], channel: Channel) -> None:
        with self._lock:
            self._started[channel] = time.monotonic()
        is_done = False
        try:
            channel.check()
            with self._scheduler.joined():
                work(channel)
            is_done = True
        except Exception as error:
            # Its frames hold the run's tensors, which would otherwise wait for the garbage collector.
            traceback.clear_frames(error.__traceback__)
            channel.send(error)
        with self._lock:
            took = time.monotonic() - self._started.pop(channel)
            self._took += [took] * is_done  # a refusal takes no time, and says nothing of the rest

    def _wait(self) -> float:
        """Seconds until a request that came now would start, at the pace of the latest ones."""
        ages = [time.monotonic() - started for started in self._started.values()] or [0.0]
        each = max(fmean(self._took or [1.0]), fmean(ages))
        return each * (self.taken - self._workers + 1) / self._workers

    def _release(self, channel: Channel) -> None:
        with self._lock:
            self.taken -= 1
        channel.send(_END)


async def on_disconnect(request: Request, act: Callable[[], object]) -> None:
    """Call `act` once the client has left. The request's body must have been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    act()
