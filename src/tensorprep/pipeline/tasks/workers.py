"""Workers, and those that are other processes on this machine."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.machine import default_budget, usable_cores
from tensorprep.pipeline.tasks.execution import Request, Response, execute

if TYPE_CHECKING:
    from concurrent.futures import Future


class Workers(NamedTuple):
    submit: Callable[[Request], Future[Response]]
    slots: int
    """The tasks that they run at once."""
    max_requests: int
    """Enough to keep them busy. These are all still executed after a failure."""
    settings: Settings
    """For one task."""
    shares_budget: bool
    """Whether they have this machine's memory between them."""
    require_alive: Callable[[], None] = lambda: None
    """Raises if they are all lost. It is called whenever they have been silent for a while."""


class _Terminated(BaseException):
    """Unwinds a worker's stack, so that its unfinished outputs are removed."""


def with_machine_defaults(settings: Settings) -> Settings:
    """Return the settings with threads and memory looked up once, and not by each task."""
    return settings._replace(threads=settings.threads or usable_cores(), memory=settings.memory or default_budget())


def divide_settings(settings: Settings, count: int) -> Settings:
    whole = with_machine_defaults(settings)
    assert whole.threads and whole.memory
    return whole._replace(threads=max(1, whole.threads // count), memory=max(1, whole.memory // count))


@contextmanager
def start_processes(count: int, settings: Settings) -> Iterator[Workers]:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    others = set(multiprocessing.active_children())
    # Neither CUDA nor a caller's threads would survive a fork.
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _init_worker) as pool:
        try:
            yield Workers(
                lambda request: pool.submit(_execute_on_worker, request),
                count,
                2 * count,
                divide_settings(settings, count),
                True,
            )
        except BaseException:
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()
            raise


def _init_worker() -> None:
    """Make a worker leave Ctrl-C to its parent, and not outlive it."""
    import multiprocessing
    import threading

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _execute_on_worker(request: Request) -> Response:
    def unwind(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise _Terminated

    try:
        signal.signal(signal.SIGTERM, unwind)
        response = execute(request)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    except _Terminated:
        os._exit(128 + signal.SIGTERM)
    return response
