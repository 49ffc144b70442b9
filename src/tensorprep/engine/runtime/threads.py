"""Runs a function over a stream on the run's threads, in order and with a bounded read-ahead."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar, copy_context
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from tensorprep.engine.runtime.reporting import IDLE, Stage, current_stage

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")
_SHORT_RUN_SECONDS = 0.002
"""A run that has no more work than this is better off without the cost of starting threads."""
_on_worker: ContextVar[bool] = ContextVar("on_worker", default=False)
stopping = threading.Event()
"""Set once a signal is ending the process, so that threads give up waiting for a server."""


class ThreadPool:
    """Threads that are started only once a run has proved long enough to need them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._executor: ThreadPoolExecutor | None = None
        self._seconds_alone = 0.0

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
            most = 1 if serial else self.size + 1
            yield from self._map_ahead(function, _chain_and_release(head, remaining), min(most, lead or most))

    def _map_ahead(self, function: Callable[[T], R], items: Iterator[T], lead: int) -> Iterator[R]:
        """At most `lead` results wait for the consumer, which is what bounds the blocks in flight."""
        from concurrent.futures import ThreadPoolExecutor

        self._executor = executor = self._executor or ThreadPoolExecutor(self.size)
        stage = current_stage()
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                ready = [_wait(pending.popleft())] if len(pending) == lead else []
                pending.append(executor.submit(copy_context().run, _run_on_worker, stage, function, item))
                del item
                while ready:
                    yield ready.pop()
            while pending:
                yield _wait(pending.popleft())
        finally:
            for future in pending:
                future.cancel()

    def close(self) -> None:
        """End the threads. A later `map` starts others. A worker gets here when it collects garbage."""
        if self._executor is not None:
            self._executor.shutdown(wait=not _on_worker.get(), cancel_futures=True)
            self._executor = None


def _chain_and_release(head: deque[T], rest: Iterator[T]) -> Iterator[T]:
    """As `chain`, but letting go of the items that have passed."""
    while head:
        yield head.popleft()
    yield from rest


def _run_on_worker(stage: Stage, function: Callable[[T], R], item: T) -> R:
    _on_worker.set(True)
    with stage.active(nested=False):
        return function(item)


def _wait(future: Future[R]) -> R:
    with IDLE.active():
        return future.result()
