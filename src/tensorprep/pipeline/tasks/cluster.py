"""Workers of a Dask cluster: connecting to them, noticing their loss, and stopping their work."""

from __future__ import annotations

import logging
import os
import pkgutil
import signal
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tensorprep import __version__
from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.machine import usable_cores
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.model.errors import ResourceError, UsageError
from tensorprep.model.wording import format_list
from tensorprep.pipeline.tasks.execution import Request, Response, execute
from tensorprep.pipeline.tasks.workers import Workers, divide_settings

if TYPE_CHECKING:
    from concurrent.futures import Future
CONNECT_SECONDS = 4.0
WORKER_SECONDS = 20.0
LOST_SECONDS = 8.0
"""How long a run waits for a silent scheduler, or for the last worker to be restarted."""
_REQUESTS_PER_SLOT = 16
_LOOPBACK = "127.0.0.1"


@contextmanager
def connect_cluster(address: str, count: int | None, settings: Settings) -> Iterator[Workers]:
    """Yield the workers of a Dask cluster. The address `local` starts `count` of them, and stops them afterwards."""
    try:
        import distributed
    except ImportError:
        raise ResourceError(
            "--scheduler needs Dask.", hint="Install tensorprep with the extra dask, or use --jobs."
        ) from None
    if settings.temp_dir:
        settings = settings._replace(temp_dir=os.path.abspath(settings.temp_dir))
    with ExitStack() as stack:
        local = address == "local"
        target = stack.enter_context(local_cluster(count or usable_cores())) if local else address
        try:
            client = distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, TimeoutError):
            raise ResourceError(
                f"no Dask scheduler answers at {address}.", hint="See that it is running, or use --scheduler local."
            ) from None
        except ValueError as error:
            raise UsageError(
                f"'{address}' is not a scheduler's address ({error}).", hint="Write tcp://HOST:PORT."
            ) from None
        session = _Session(client, address)
        stack.callback(session.close)
        found = _require_workers(client, address)
        if local:
            client.run(_ignore_ctrl_c)
        slots = sum(worker["nthreads"] for worker in found)
        each = divide_settings(settings, slots) if local else _settings_for_cluster(settings, found)
        yield Workers(session.submit, slots, _REQUESTS_PER_SLOT * slots, each, local, session.require_alive)


class _Session:
    """One run's use of a cluster."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._id = uuid.uuid4().hex
        self._unfinished: set[Any] = set()
        self._without_workers_since: float | None = None
        self._is_lost = False

    def submit(self, request: Request) -> Future[Response]:
        from concurrent.futures import Future

        result: Future[Response] = Future()

        def finish(future: Any) -> None:
            try:
                result.set_result(future.result())
            except Exception as error:
                result.set_exception(error)
            self._unfinished.discard(future)

        future = self._client.submit(_execute_while_wanted, request, key=f"{self._id}-{uuid.uuid4().hex}")
        self._unfinished.add(future)
        future.add_done_callback(finish)
        return result

    def require_alive(self) -> None:
        """Raise if the scheduler is gone, or has had no worker for a while. Dask itself would wait for ever."""
        try:
            has_workers = bool(self._count_threads())
        except Exception:
            self._is_lost = True
            raise ResourceError(
                f"the Dask scheduler at {self._address} was lost.", hint="Start it again, and run again to resume."
            ) from None
        if has_workers:
            self._without_workers_since = None
            return
        self._without_workers_since = self._without_workers_since or time.monotonic()
        if time.monotonic() - self._without_workers_since > LOST_SECONDS:
            raise ResourceError(
                f"the scheduler at {self._address} has lost its last worker.",
                hint="Start some with 'dask worker', and run again to resume. If memory ran out, lower --memory.",
            )

    def close(self) -> None:
        """Cancel what is unfinished, and wait until the workers have removed its temporary files."""
        if self._unfinished and not self._is_lost:
            with suppress(Exception):
                self._client.sync(self._client.cancel, list(self._unfinished), callback_timeout=CONNECT_SECONDS)
                self._client.sync(self._client.run, _wait_until_stopped, self._id, callback_timeout=LOST_SECONDS)
        logger = logging.getLogger("distributed.client")
        was_disabled, logger.disabled = logger.disabled, True  # it logs a traceback as it gives up reconnecting
        try:
            with suppress(Exception):
                self._client.close(timeout=1 if self._is_lost else CONNECT_SECONDS)
        finally:
            logger.disabled = was_disabled

    def _count_threads(self) -> int:
        if self._client.status != "running":
            raise ConnectionError
        return sum(self._client.sync(self._client.scheduler.ncores, callback_timeout=LOST_SECONDS).values())


class _Cancellation(Reporter):
    """Stops a task, at its next block, once its client has cancelled it or gone, or its worker is closing."""

    def __init__(self) -> None:
        from distributed import get_worker

        self._worker = get_worker()
        self._key = self._worker.get_current_task()

    def checkpoint(self) -> None:
        task = self._worker.state.tasks.get(self._key)
        if task is None or task.state == "cancelled" or self._worker.status.name in ("closing", "closed"):
            raise ResourceError("the task was cancelled.")

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        yield lambda amount: self.checkpoint()


def _execute_while_wanted(request: Request) -> Response:
    return execute(request, _Cancellation())


async def _wait_until_stopped(session: str, dask_worker: Any) -> None:
    import asyncio

    while any(str(task.key).startswith(session) for task in dask_worker.state.executing):
        await asyncio.sleep(0.02)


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
