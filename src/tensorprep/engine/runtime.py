"""The settings and shared resources of one run: device, threads, memory budget."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from tensorprep.backend.devices import Device, device_for, open_device
from tensorprep.engine.machine import usable_cores, usable_memory
from tensorprep.engine.reporting import Reporter, current_stage
from tensorprep.model.errors import ResourceError
from tensorprep.model.wording import size_text

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_ALLOWANCE = 32 << 20
"""What may be held beyond the budget, out of the 150 MiB that the process is allowed for itself."""
_BYTES_PER_THREAD = 16 << 20
_BYTES_PER_ITEM = 256
"""The budget for each value of a block, per thread: its coordinates and scratch, in every stage of a chain."""
_CACHE_ITEMS = 1 << 15


class Settings(NamedTuple):
    """What the user chose. None of it changes a result."""

    device: str | None = None
    """None is the pipeline's own choice, or else the CPU."""
    threads: int | None = None
    memory: int | None = None
    temp_dir: str | None = None
    sync: bool = False
    clean: bool = False
    follow_external: bool = False


class Runtime:
    """Half of the budget is for what is held across blocks, and the rest for the blocks in flight."""

    def __init__(self, settings: Settings, reporter: Reporter | None = None) -> None:
        self.settings = settings
        self.reporter = reporter or Reporter()
        self.device: Device = open_device(settings.device or "cpu")
        self.memory = min(settings.memory or usable_memory() // 2, self.device.memory)
        """One budget covers the host and the GPU, so blocks and what is held fit both."""
        self.threads = min(settings.threads or usable_cores(), max(2, self.memory // _BYTES_PER_THREAD))
        self.resources = ExitStack()
        """Open files and the like, closed when the run ends."""
        self.seconds_alone = 0.0
        """The work done without threads so far. A short run never starts them."""
        self._held = 0
        self._lock = threading.RLock()  # a finalizer may release memory in the middle of `hold`
        self._pool: ThreadPoolExecutor | None = None
        self._said: set[str] = set()

    @property
    def block_items(self) -> int:
        """The most values in a block, unless a single row has more."""
        return max(1, min(self.device.block_items, self.memory // (_BYTES_PER_ITEM * self.threads)))

    @property
    def cache_items(self) -> int:
        """The values in a task that makes several passes over them."""
        return self.block_items if self.device.gpu else min(self.block_items, _CACHE_ITEMS)

    @property
    def run_items(self) -> int:
        """The most values that are reordered in one piece."""
        return max(self.block_items, self.memory // 128)

    @property
    def pool(self) -> ThreadPoolExecutor:
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._pool = ThreadPoolExecutor(self.threads)
        return self._pool

    def choose_device(self, nbytes: int, held: int) -> None:
        """Settle `auto`, before any data is read, for a job that works on `nbytes` and holds `held` at once."""
        self.device, reason = device_for(nbytes, held)
        self.memory = min(self.memory, self.device.memory)
        self.resources.enter_context(self.device.in_use())
        self.reporter.detail(f"auto chose {self.device.name}: {reason}")

    def require(self, nbytes: int, what: str) -> None:
        """Refuse if `what` cannot be held in one piece, with room left for blocks."""
        needed = nbytes + nbytes // 3
        if needed > self.memory + _ALLOWANCE:
            limited = f"{self.device.name} has no more to give. Use --device cpu."
            remedy = limited if self.memory == self.device.memory else "Raise --memory."
            raise ResourceError(
                f"{what} needs about {size_text(needed)} of memory, and the budget is {size_text(self.memory)}. "
                f"{remedy}"
            )

    def reserve(self, nbytes: int, what: str) -> None:
        """Set memory aside until the run ends, so that less is left for data that could spill."""
        self.require(nbytes, what)
        self.release(-nbytes)

    def hold(self, nbytes: int) -> bool:
        """Whether this much more may stay in memory. If so it counts until `release`."""
        with self._lock:
            fits = self._held + nbytes <= self.memory // 2
            self._held += nbytes if fits else 0
        return fits

    def release(self, nbytes: int) -> None:
        with self._lock:
            self._held -= nbytes

    def note(self, text: str) -> None:
        label = current_stage().label
        text = f"{label}: {text}" if label else text
        # Lazy arrays may be computed more than once.
        if text not in self._said:
            self._said.add(text)
            self.reporter.note(text)

    @contextmanager
    def active(self) -> Iterator[Runtime]:
        token = _runtime.set(self)
        with self.device.in_use(), self.resources:
            try:
                yield self
            finally:
                if self._pool is not None:
                    self._pool.shutdown(cancel_futures=True)
                _runtime.reset(token)


_runtime: ContextVar[Runtime] = ContextVar("runtime")
runtime = _runtime.get
