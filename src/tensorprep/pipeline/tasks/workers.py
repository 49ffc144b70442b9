"""Starts workers: other processes on this machine, or a Dask cluster."""

from __future__ import annotations

import logging
import os
import pkgutil
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorprep import __version__
from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.machine import usable_cores, usable_memory
from tensorprep.model.errors import ResourceError, UsageError
from tensorprep.model.wording import format_list
from tensorprep.pipeline.tasks.execution import Request, Response, execute

if TYPE_CHECKING:
    from concurrent.futures import Future
CONNECT_SECONDS = 4.0
WORKER_SECONDS = 20.0
_REQUESTS_PER_SLOT = 16
_LOOPBACK = "127.0.0.1"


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


class _Terminated(BaseException):
    """Unwinds a worker's stack, so that its unfinished outputs are removed."""


def with_machine_defaults(settings: Settings) -> Settings:
    """Return the settings with threads and memory looked up once, and not by each task."""
    return settings._replace(threads=settings.threads or usable_cores(), memory=settings.memory or usable_memory() // 2)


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


@contextmanager
def connect_cluster(address: str, count: int | None, settings: Settings) -> Iterator[Workers]:
    """Yield the workers of a Dask cluster. The address `local` starts `count` of them, and stops them afterwards."""
    try:
        import distributed
    except ImportError:
        raise ResourceError(
            "--scheduler needs Dask.", hint="Install tensorprep with the extra dask, or use --jobs."
        ) from None
    with ExitStack() as stack:
        local = address == "local"
        target = stack.enter_context(local_cluster(count or usable_cores())) if local else address
        try:
            client = stack.enter_context(distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, TimeoutError):
            raise ResourceError(
                f"no Dask scheduler answers at {address}.", hint="See that it is running, or use --scheduler local."
            ) from None
        except ValueError as error:
            raise UsageError(
                f"'{address}' is not a scheduler's address ({error}).", hint="Write tcp://HOST:PORT."
            ) from None
        found = _require_workers(client, address)
        if local:
            client.run(_ignore_ctrl_c)
        slots = sum(worker["nthreads"] for worker in found)
        each = divide_settings(settings, slots) if local else _settings_for_cluster(settings, found)
        executor = client.get_executor(pure=False)
        yield Workers(lambda request: executor.submit(execute, request), slots, _REQUESTS_PER_SLOT * slots, each, local)


def local_cluster(count: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        host=_LOOPBACK,
        memory_limit=0,  # tasks keep to their own budget, and Dask would count mapped files against them
        silence_logs=logging.CRITICAL + 1,  # it logs a client's Ctrl-C as critical
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},  # its status server starts even with no dashboard
    )


def _ignore_ctrl_c() -> None:
    """Ignore Ctrl-C, which reaches the whole process group. Each worker would print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _require_workers(client: Any, address: str) -> list[dict[str, Any]]:
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        raise ResourceError(
            f"the scheduler at {address} has no workers.", hint="Start some with 'dask worker'."
        ) from None
    # A function of the standard library, which runs even where this package is absent.
    versions = client.run(pkgutil.resolve_name, "tensorprep:__version__", on_error="return")
    others = [
        f"{worker} has {version if isinstance(version, str) else 'none'}"
        for worker, version in versions.items()
        if version != __version__
    ]
    if others:
        raise ResourceError(
            f"this is tensorprep {__version__}, but {format_list(others, 4)}.", hint="Install one version on all."
        )
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


def _settings_for_cluster(settings: Settings, workers: list[dict[str, Any]]) -> Settings:
    """Return one task's settings: --memory is a worker's budget, split among the tasks that it runs at once."""
    budgets = [(settings.memory or (worker["memory_limit"] or 0) // 2) // worker["nthreads"] for worker in workers]
    crowded = any(worker["nthreads"] > 1 for worker in workers)
    return settings._replace(
        memory=min(filter(None, budgets), default=None), threads=settings.threads or (1 if crowded else None)
    )
