"""Runs a function over a stream on the run's threads, keeping the order and a bounded lead."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar, copy_context
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from tensorprep.engine.reporting import IDLE, Stage, current_stage
from tensorprep.engine.runtime import runtime

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
R = TypeVar("R")
_SHORT_RUN_SECONDS = 0.002
"""A run that has no more work than this is better off without the cost of starting threads."""
_on_worker: ContextVar[bool] = ContextVar("on_worker", default=False)


def ordered_map(function: Callable[[T], R], items: Iterable[T], *, serial: bool = False) -> Iterator[R]:
    """As `map`. With `serial`, calls never overlap each other, but still run one ahead of the consumer.

    Only the consumer's thread walks `items`, and a worker never waits for the pool, so chains cannot deadlock.
    """
    remaining = iter(items)
    while runtime().seconds_alone < _SHORT_RUN_SECONDS:
        first = list(islice(remaining, 1))
        if not first:
            return
        start = time.perf_counter()
        done = [function(first.pop())]
        runtime().seconds_alone += time.perf_counter() - start
        yield done.pop()
    alone = runtime().threads == 1 or _on_worker.get()
    head = deque(islice(remaining, 0 if alone else 2))
    queue = _draining(head, remaining)
    if len(head) < 2:
        yield from map(function, queue)
        return
    pool, stage, lead = runtime().pool, current_stage(), 1 if serial else runtime().threads + 1
    pending: deque[Future[R]] = deque()
    try:
        for item in queue:
            ready = [_wait(pending.popleft())] if len(pending) == lead else []
            pending.append(pool.submit(copy_context().run, _work, stage, function, item))
            del item
            while ready:
                yield ready.pop()
        while pending:
            yield _wait(pending.popleft())
    finally:
        for future in pending:
            future.cancel()


def device_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`ordered_map` for work on the run's device. A GPU is driven from one thread."""
    return map(function, items) if runtime().device.gpu else ordered_map(function, items)


def _draining(head: deque[T], rest: Iterator[T]) -> Iterator[T]:
    """As `chain`, but letting go of the items that have passed."""
    while head:
        yield head.popleft()
    yield from rest


def _work(stage: Stage, function: Callable[[T], R], item: T) -> R:
    _on_worker.set(True)
    with stage.active(nested=False):
        return function(item)


def _wait(future: Future[R]) -> R:
    with IDLE.active():
        return future.result()
