"""The pool gives results and errors in order, on no more threads than it has, whichever of them does the work."""

import threading
import time
from contextlib import closing

import pytest

from tensorprep.engine.runtime import threads
from tensorprep.engine.runtime.threads import ThreadPool


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(threads, "_SHORT_RUN_SECONDS", 0)
    before = threading.active_count()
    with closing(ThreadPool(3)) as made:
        yield made
    assert threading.active_count() <= before


def test_chained_and_nested_maps_keep_their_order(pool):
    def add_up(number):
        time.sleep(number % 3 / 5000)
        return sum(pool.map(abs, range(number + 1)))

    results = pool.map(str, pool.map(add_up, range(200)))
    assert list(results) == [str(number * (number + 1) // 2) for number in range(200)]


def test_as_many_tasks_run_at_once_as_it_has_threads(pool):
    barrier = threading.Barrier(3, timeout=20)
    assert sorted(pool.map(lambda _: barrier.wait(), range(3))) == [0, 1, 2]


def test_serial_calls_never_overlap(pool):
    busy = threading.Lock()

    def work(_):
        assert busy.acquire(blocking=False)
        time.sleep(0.0002)
        busy.release()

    assert len(list(pool.map(work, range(50), serial=True))) == 50


def test_the_first_error_in_order_is_raised_after_the_results_before_it(pool):
    def fail_from_five(number):
        time.sleep(0.02 * (number == 5))
        if number >= 5:
            raise ValueError(number)
        return number

    results = []
    with pytest.raises(ValueError, match="5"):
        results.extend(pool.map(fail_from_five, range(20)))
    assert results == [0, 1, 2, 3, 4]


def test_a_consumer_that_holds_a_lock_does_no_task_of_another_stream(pool):
    lock = threading.RLock()
    holders = []

    def needs_lock(_):
        with lock:
            assert not holders

    outer = pool.map(needs_lock, range(20))
    next(outer)
    with lock:
        holders.append(1)
        assert list(pool.map(abs, range(20))) == list(range(20))
        holders.clear()
    assert len(list(outer)) == 19
