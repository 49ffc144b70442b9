"""The settings and shared resources of one run: device, threads, memory budget."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from tensorprep.backend.devices import Device, choose_device, open_device
from tensorprep.engine.runtime.budget import MemoryBudget
from tensorprep.engine.runtime.machine import default_budget, usable_cores
from tensorprep.engine.runtime.reporting import Notes, Reporter
from tensorprep.engine.runtime.threads import ThreadPool

T = TypeVar("T")
R = TypeVar("R")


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
    """What the code of one run shares. Within `active`, `runtime()` returns it on every thread."""

    def __init__(self, settings: Settings, reporter: Reporter | None = None) -> None:
        self.settings = settings
        self.reporter = reporter or Reporter()
        self.device: Device = open_device(settings.device or "cpu")
        memory, threads = settings.memory or default_budget(), settings.threads or usable_cores()
        self.budget = MemoryBudget(memory, threads, self.device)
        self.pool = ThreadPool(self.budget.threads)
        self.notes = Notes(self.reporter)
        self.resources = ExitStack()
        """Open files and the like, closed when the run ends."""
        self.overrides = ExitStack()
        """Changes to the process's global state, undone whenever the run stops being the current one."""

    def choose_device(self, nbytes: int, held: int) -> None:
        """Resolve `auto`, before any data is read, for a job that sorts or multiplies `nbytes` and holds `held`."""
        self.device, reason = choose_device(nbytes, held)
        self.budget.device = self.device
        self.resources.enter_context(self.device.in_use())
        self.reporter.detail(f"auto chose {self.device.name}: {reason}")

    @contextmanager
    def active(self) -> Iterator[Runtime]:
        """Make this the current run, and end it afterwards."""
        with self.current(), self.resources:
            try:
                yield self
            finally:
                self.pool.close()
                self.notes.flush()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this the current run for a while. Whoever does so must `close` it in the end."""
        token = _runtime.set(self)
        try:
            with self.device.in_use(), self.overrides:
                yield
        finally:
            _runtime.reset(token)

    def close(self) -> None:
        self.pool.close()
        self.resources.close()


_runtime: ContextVar[Runtime] = ContextVar("runtime")
runtime = _runtime.get


def budget() -> MemoryBudget:
    """Return the memory budget of the current run."""
    return runtime().budget


def note(text: str) -> None:
    """Show a harmless remark, once a run. What would make the result wrong is an error, never a note."""
    runtime().notes.add(text)


def note_each(template: str, item: str) -> None:
    """Add `item` to one note, shown when the run ends, that lists all items in place of the template's last `{}`."""
    runtime().notes.add_item(template, item)


def detail(text: str) -> None:
    """Show routine information under --verbose, once a run."""
    runtime().notes.add_detail(text)


def ordered_map(function: Callable[[T], R], items: Iterable[T], *, serial: bool = False) -> Iterator[R]:
    """Map `function` over `items` on the threads of the current run. See `ThreadPool.map`."""
    return runtime().pool.map(function, items, serial=serial)


def device_map(function: Callable[[T], R], items: Iterable[T], *, serial: bool = False) -> Iterator[R]:
    """As `ordered_map`, for work on the run's device. A GPU is driven from one thread."""
    return map(function, items) if runtime().device.gpu else ordered_map(function, items, serial=serial)
