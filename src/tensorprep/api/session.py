"""The owner of a runtime that outlives one call."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, TypeVar, cast

from tensorprep.api.calls import LoggingReporter, Speller, translate_errors
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.runtime.threads import ThreadPool
from tensorprep.model.errors import FileError, UsageError

T = TypeVar("T")
_SPELLER = Speller(None, ())


class Session:
    """The open and temporary files that the datasets from one `open` share.

    They go when it is closed or garbage-collected. Threads run only during a call or a loop. A forked process goes on
    with the same files, and a pickled session starts afresh.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._runtime: Runtime | None = None
        self._kept: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()
        self._on_other_devices: dict[str | None, Session] = {}
        self._close: Callable[[], object] = lambda: None
        self._is_closed = False
        self._adopt()

    def __reduce__(self) -> tuple[type[Session], tuple[Settings]]:
        return Session, (self.settings,)

    def _adopt(self) -> None:
        """Become this process's. A fork copies no threads."""
        self._process, self._lock = os.getpid(), threading.RLock()
        self._building = threading.RLock()
        """Held for long, unlike `_lock`, which a loop takes on whichever thread collects it as garbage."""
        self._users: dict[object, list[Iterator[Any]]] = {}
        """The calls and loops that are under way, each with what it has read ahead."""
        if self._runtime:
            self._runtime.pool = ThreadPool(self._runtime.pool.size)

    def on_device(self, device: str | None) -> Session:
        """Return a session like this one for another device. It is closed with this one."""
        if device in (None, self.settings.device):
            return self
        self._require_open()
        return self._on_other_devices.setdefault(device, Session(self.settings._replace(device=device)))

    def _require_open(self) -> None:
        if self._is_closed:
            raise UsageError("the dataset is closed.")

    @contextmanager
    def _in_use(self) -> Iterator[tuple[Runtime, list[Iterator[Any]]]]:
        if self._process != os.getpid():
            self._adopt()
        user = object()
        try:
            with self._lock:
                self._require_open()
                if self._runtime is None:
                    self._runtime = Runtime(self.settings, LoggingReporter(_SPELLER))
                    self._close = weakref.finalize(self, _end, self._runtime)
                run, held = self._runtime, self._users.setdefault(user, [])
            yield run, held
        except Exception:
            self._require_open()  # another thread may have closed the files
            raise
        finally:
            with self._lock:
                self._users.pop(user, []).clear()
                if self._runtime and not self._users:
                    self._runtime.pool.close()
                    self._runtime.notes.flush()

    @contextmanager
    def active(self, speller: Speller = _SPELLER) -> Iterator[Runtime]:
        with translate_errors(speller), self._in_use() as (run, _), run.current():
            yield run

    @contextmanager
    def building(self, speller: Speller = _SPELLER) -> Iterator[Runtime]:
        """As `active`, for one thread at a time, so that files are opened and decoded once."""
        with self.active(speller) as run, self._building:
            yield run

    def stream(self, produce: Callable[[], Iterator[T]]) -> Iterator[T]:
        """Yield items that are made within the session. Between them only its threads work, until the loop is left."""
        with self._in_use() as (_, held):
            with self.active():
                held.append(produce())
            while True:
                with self.active():
                    ready = list(islice(held[0], 1))
                if not ready:
                    return
                yield ready.pop()

    def keep(self, owner: object, make: Callable[[], T]) -> T:
        """Return the result of `make`, which is kept for as long as its owner lives and the session is open."""
        with self.building():
            if owner not in self._kept:
                self._kept[owner] = make()
            return cast(T, self._kept[owner])

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._runtime = True, None
            for held in list(self._users.values()):
                held.clear()
        self._close()
        self._kept.clear()
        for other in self._on_other_devices.values():
            other.close()


def _end(run: Runtime) -> None:
    with suppress(FileError):  # a file has changed since the last read, which was checked
        run.close()
