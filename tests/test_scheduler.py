"""The scheduler on plain functions."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from headtrace.jobs.scheduler import Scheduler, batched, member_count, reserve


class Doubling:
    def __init__(self):
        self.batches = []

    def __call__(self, items):
        self.batches.append(items)
        return [2 * item for item in items]


def test_steps_are_batched_in_order_as_members_come_and_go():
    double = Doubling()

    def doubled(times):
        value = times
        for _ in range(times):
            value = batched(double, value)
        return value

    assert Scheduler().map(doubled, [1, 3, 2]) == [2, 24, 8]
    assert double.batches == [[1, 3, 2], [6, 4], [12]]
    assert (doubled(2), member_count()) == (8, 0)


def test_a_step_that_may_lag_waits_for_its_kind_but_not_for_long():
    step, check = Doubling(), Doubling()

    def request(steps):
        for _ in range(steps):
            batched(step, 0)
        return batched(check, steps, lag=2)

    assert Scheduler().map(request, [1, 2, 9]) == [2, 4, 18]
    assert check.batches == [[1, 2], [9]]


def test_a_failure_reaches_its_batch_and_stops_the_rest():
    double, scheduler = Doubling(), Scheduler()

    def request(is_bad):
        while True:
            batched((lambda _: 1 / 0) if is_bad else double, 1)

    with pytest.raises(ZeroDivisionError):
        scheduler.map(request, [True, False])
    assert not scheduler.members
    assert scheduler.map(lambda item: batched(double, item), [4, 5]) == [8, 10]


def test_members_wait_for_room_in_order_and_one_alone_may_pass_the_capacity():
    double = Doubling()

    def request(size):
        reserve(size, lambda: None)
        batched(double, size)
        batched(double, size)

    Scheduler(capacity=10).map(request, [6, 3, 40, 1, 2])
    assert [batch for at, batch in enumerate(double.batches) if at % 2] == [[6, 3], [40], [1, 2]]


def test_a_member_that_is_busy_elsewhere_does_not_hold_up_the_rest():
    scheduler, double, others_done = Scheduler(patience=0.01), Doubling(), threading.Event()

    def slow():
        with scheduler.joined():
            batched(double, 0)
            return others_done.wait(30)

    with ThreadPoolExecutor() as threads:
        waited = threads.submit(slow)
        while not double.batches:
            time.sleep(0.001)
        with scheduler.joined():
            assert [batched(double, item) for item in range(3)] == [0, 2, 4]
        others_done.set()
        assert waited.result()
