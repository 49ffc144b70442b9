"""Runs a function over a stream on the run's threads, in order and with a bounded read-ahead."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

from tensorprep.engine.runtime.reporting import IDLE, Stage, current_stage

T = TypeVar("T")
R = TypeVar("R")
_SHORT_RUN_SECONDS = 0.002
"""A run that has no more work than this is better off without the cost of starting threads."""
_on_worker: ContextVar[bool] = ContextVar("on_worker", default=False)
stopping = threading.Event()
"""Set once a signal is ending the process, so that threads give up waiting for a server."""


class Stopped(BaseException):
    """Unwinds the stack on a signal, so that unfinished outputs are removed."""


class _Task(Generic[R]):
    """A call that the first thread to claim it makes, in the context of the thread that asked for it."""

    def __init__(self, stage: Stage, function: Callable[[T], R], item: T) -> None:
        self._context, self._call = copy_context(), [partial(_run_on_worker, stage, function, item)]
        self._results: list[R] = []
        self._error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    @property
    def is_done(self) -> bool:
        return not self._unfinished.locked()

    def run_unless_claimed(self, caught: type[BaseException]) -> None:
        try:
            call = self._call.pop()
        except IndexError:
            return
        try:
            self._results.append(self._context.run(call))
        except caught as error:
            self._error = error
        finally:
            self._unfinished.release()

    def cancel(self) -> None:
        self._call.clear()

    def result(self) -> R:
        with self._unfinished:
            if self._error:
                raise self._error
            return self._results.pop()


class ThreadPool:
    """Threads that are started only once a run has proved long enough to need them.

    The consumer counts as one of them, and does its own tasks rather than wait: waking a thread for each result
    leaves cores idle for a fifth of the time. Only while it sleeps does another take its place.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._seconds_alone = 0.0
        self._threads: list[threading.Thread] = []
        self._queue: deque[_Task[Any]] = deque()
        self._free = size - 1
        """How many more threads may start a task."""
        self._changed = threading.Condition()

    def map(
        self, function: Callable[[T], R], items: Iterable[T], *, serial: bool = False, lead: int | None = None
    ) -> Iterator[R]:
        """Yield `function` of each item, in order. With `serial`, calls never overlap, but still run one ahead.

        `lead` limits how many run ahead, for results that are larger than a block.
        Only the consumer's thread walks `items`, and a worker never waits for the pool, so chains cannot deadlock.
        """
        remaining = iter(items)
        head = deque(islice(remaining, 1))  # first, since making an item may itself prove the run long
        while head and self._seconds_alone < _SHORT_RUN_SECONDS:
            start = time.perf_counter()
            done = [function(head.pop())]
            self._seconds_alone += time.perf_counter() - start
            yield done.pop()
            head += islice(remaining, 1)
        if self.size > 1 and not _on_worker.get():
            head += islice(remaining, 1)
        if len(head) < 2:
            yield from map(function, _chain_and_release(head, remaining))
        else:
            most = 1 if serial else self.size + 2  # none is added while the consumer does one
            yield from self._map_ahead(function, _chain_and_release(head, remaining), min(most, lead or most))

    def _map_ahead(self, function: Callable[[T], R], items: Iterator[T], lead: int) -> Iterator[R]:
        """At most `lead` results wait for the consumer, which is what bounds the blocks in flight."""
        stage = current_stage()
        pending: deque[_Task[R]] = deque()
        try:
            for item in items:
                ready = [self._finish_first(pending)] if len(pending) == lead else []
                pending.append(self._submit(_Task(stage, function, item)))
                del item
                while ready:
                    yield ready.pop()
            while pending:
                yield self._finish_first(pending)
        finally:
            for task in pending:
                task.cancel()

    def _submit(self, task: _Task[R]) -> _Task[R]:
        with self._changed:
            self._queue.append(task)
            if len(self._threads) < self.size:
                thread = threading.Thread(target=self._work, args=(self._threads,), daemon=True)
                thread.start()
                self._threads.append(thread)
            if self._free > 0:
                self._changed.notify()
        return task

    def _finish_first(self, pending: deque[_Task[R]]) -> R:
        """Tasks of other streams are left alone, as they may need a lock that this thread holds."""
        with IDLE.active():
            for task in pending:
                if pending[0].is_done:
                    break
                task.run_unless_claimed(Exception)  # a signal must not wait for its turn
            first = pending.popleft()
            if first.is_done:
                return first.result()
            self._add_free(1)
            try:
                return first.result()
            finally:
                self._add_free(-1)

    def _add_free(self, count: int) -> None:
        with self._changed:
            self._free += count
            if self._queue and self._free > 0:
                self._changed.notify()

    def _work(self, crew: list[threading.Thread]) -> None:
        _on_worker.set(True)  # garbage is collected between tasks too
        while True:
            with self._changed:
                self._changed.wait_for(lambda: crew is not self._threads or (self._queue and self._free > 0))
                if crew is not self._threads:
                    return
                task = self._queue.popleft()
                self._free -= 1
            task.run_unless_claimed(BaseException)
            del task
            with self._changed:
                self._free += 1

    def close(self) -> None:
        """End the threads. A later `map` starts others. A worker gets here when it collects garbage."""
        with self._changed:
            threads, self._threads = self._threads, []
            self._queue.clear()
            self._changed.notify_all()
        for thread in [] if _on_worker.get() else threads:
            thread.join()


def _chain_and_release(head: deque[T], rest: Iterator[T]) -> Iterator[T]:
    """As `chain`, but letting go of the items that have passed."""
    while head:
        yield head.popleft()
    yield from rest


def _run_on_worker(stage: Stage, function: Callable[[T], R], item: T) -> R:
    _on_worker.set(True)
    with stage.active(nested=False):
        return function(item)
