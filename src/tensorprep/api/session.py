"""The owner of a runtime that outlives one call."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from tensorprep.api.calls import LoggingReporter, Speller, translate_errors
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.engine.runtime.threads import ThreadPool
from tensorprep.model.errors import UsageError

T = TypeVar("T")
_SPELLER = Speller(("join", "others", "label"), ())


class Session:
    """The open and temporary files that the datasets from one `open` share.

    They go when it is closed or garbage-collected. Threads run only during a call or a loop. A forked process goes on
    with the same files, and a pickled session starts afresh.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._runtime: Runtime | None = None
        self._kept: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()
        self._close: Callable[[], object] = lambda: None
        self._is_closed = False
        self._adopt()

    def __reduce__(self) -> tuple[type[Session], tuple[Settings]]:
        return Session, (self.settings,)

    def _adopt(self) -> None:
        """Become this process's. A fork copies no threads."""
        self._process, self._users, self._lock = os.getpid(), 0, threading.RLock()
        if self._runtime:
            self._runtime.pool = ThreadPool(self._runtime.pool.size)

    @contextmanager
    def _with_threads(self) -> Iterator[Runtime]:
        if self._process != os.getpid():
            self._adopt()
        with self._lock:
            if self._is_closed:
                raise UsageError("the dataset is closed.")
            if self._runtime is None:
                self._runtime = Runtime(self.settings, LoggingReporter(_SPELLER))
                self._close = weakref.finalize(self, self._runtime.close)
            run = self._runtime
            self._users += 1
        try:
            yield run
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    run.pool.close()
                    run.notes.flush()

    @contextmanager
    def active(self, speller: Speller = _SPELLER) -> Iterator[Runtime]:
        with translate_errors(speller), self._with_threads() as run, run.current():
            yield run

    def stream(self, produce: Callable[[], Iterator[T]]) -> Iterator[T]:
        """Yield items that are made within the session. Between them only its threads work, until the loop is left."""
        with translate_errors(_SPELLER), self._with_threads():
            with self.active():
                items = produce()
            try:
                while True:
                    with self.active():
                        ready = [item for _, item in zip(range(1), items, strict=False)]
                    if not ready:
                        return
                    yield ready.pop()
            finally:
                del items

    def keep(self, owner: object, make: Callable[[], T]) -> T:
        """Return the result of `make`, which is kept for as long as its owner lives and the session is open."""
        with self._lock:
            if owner not in self._kept:
                self._kept[owner] = make()
            return cast(T, self._kept[owner])

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._runtime = True, None
            self._close()
            self._kept.clear()
