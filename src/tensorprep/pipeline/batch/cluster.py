"""Workers on Dask distributed, which places the orders and gives a lost worker's to another."""

from __future__ import annotations

import logging
import pkgutil
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tensorprep import __version__
from tensorprep.engine.machine import usable_cores
from tensorprep.engine.runtime import Settings
from tensorprep.model.errors import ResourceError, UsageError
from tensorprep.model.wording import listed
from tensorprep.pipeline.batch.work import carry_out
from tensorprep.pipeline.batch.workers import Workers, share

CONNECT_SECONDS = 4.0
WORKER_SECONDS = 20.0
_ORDERS_PER_SLOT = 16
_LOOPBACK = "127.0.0.1"


@contextmanager
def cluster(address: str, count: int | None, settings: Settings) -> Iterator[Workers]:
    """`local` starts `count` workers, and stops them afterwards."""
    try:
        import distributed
    except ImportError:
        raise ResourceError("--scheduler needs Dask. Install tensorprep with the extra dask, or use --jobs.") from None
    with ExitStack() as stack:
        local = address == "local"
        target = stack.enter_context(local_cluster(count or usable_cores())) if local else address
        try:
            client = stack.enter_context(distributed.Client(target, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, TimeoutError):
            raise ResourceError(
                f"no Dask scheduler answers at {address}. See that it is running, or use --scheduler local."
            ) from None
        except ValueError as error:
            raise UsageError(f"'{address}' is not a scheduler's address ({error}). Write tcp://HOST:PORT.") from None
        found = _require_workers(client, address)
        if local:
            client.run(_ignore_ctrl_c)
        slots = sum(worker["nthreads"] for worker in found)
        each = share(settings, slots) if local else _share_of_worker(settings, found)
        executor = client.get_executor(pure=False)
        yield Workers(lambda order: executor.submit(carry_out, order), slots, _ORDERS_PER_SLOT * slots, each, local)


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
    """It reaches the whole process group, and each worker would print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _require_workers(client: Any, address: str) -> list[dict[str, Any]]:
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        raise ResourceError(f"the scheduler at {address} has no workers. Start some with 'dask worker'.") from None
    # A function of the standard library, which runs even where this package is absent.
    versions = client.run(pkgutil.resolve_name, "tensorprep:__version__", on_error="return")
    others = [
        f"{worker} has {version if isinstance(version, str) else 'none'}"
        for worker, version in versions.items()
        if version != __version__
    ]
    if others:
        raise ResourceError(f"this is tensorprep {__version__}, but {listed(others, 4)}. Install one version on all.")
    return list(client.scheduler_info(n_workers=-1)["workers"].values())


def _share_of_worker(settings: Settings, workers: list[dict[str, Any]]) -> Settings:
    """--memory is then a worker's budget. It is split among the tasks that a worker runs at once."""
    budgets = [(settings.memory or (worker["memory_limit"] or 0) // 2) // worker["nthreads"] for worker in workers]
    crowded = any(worker["nthreads"] > 1 for worker in workers)
    return settings._replace(
        memory=min(filter(None, budgets), default=None), threads=settings.threads or (1 if crowded else None)
    )
