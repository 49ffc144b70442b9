"""Who carries out the orders: other processes on this machine, or a Dask cluster."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from tensorprep.engine.machine import usable_cores, usable_memory
from tensorprep.engine.runtime import Settings
from tensorprep.pipeline.batch.work import Order, Outcome, carry_out

if TYPE_CHECKING:
    from concurrent.futures import Future


class Workers(NamedTuple):
    submit: Callable[[Order], Future[Outcome]]
    slots: int
    """The tasks that they run at once."""
    most_orders: int
    """Enough to keep them busy. These are all still carried out after a failure."""
    settings: Settings
    """For one task."""
    shares_budget: bool
    """Whether they have this machine's memory between them."""


class _Terminated(BaseException):
    """Unwinds a worker's stack, so that its unfinished outputs are removed."""


def resolved(settings: Settings) -> Settings:
    """With the machine's defaults looked up once, and not by each task."""
    return settings._replace(threads=settings.threads or usable_cores(), memory=settings.memory or usable_memory() // 2)


def share(settings: Settings, count: int) -> Settings:
    whole = resolved(settings)
    assert whole.threads and whole.memory
    return whole._replace(threads=max(1, whole.threads // count), memory=max(1, whole.memory // count))


@contextmanager
def processes(count: int, settings: Settings) -> Iterator[Workers]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    others = set(multiprocessing.active_children())
    # Neither CUDA nor a caller's threads would survive a fork.
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _prepare) as pool:
        try:
            yield Workers(lambda order: pool.submit(_work, order), count, 2 * count, share(settings, count), True)
        except BaseException:
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()
            raise


def _prepare() -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""
    import multiprocessing
    import threading

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


def _work(order: Order) -> Outcome:
    def unwind(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise _Terminated

    try:
        signal.signal(signal.SIGTERM, unwind)
        outcome = carry_out(order)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    except _Terminated:
        os._exit(128 + signal.SIGTERM)
    return outcome
