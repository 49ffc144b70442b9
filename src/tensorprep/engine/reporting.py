"""What the work tells its caller while it runs, and which step is speaking."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tensorprep.model.errors import TensorprepError

T = TypeVar("T")


class Reporter:
    """Says nothing. The command line and the Python API each supply their own."""

    def note(self, text: str) -> None:
        """Something that the user did not ask for by name, and should know."""

    def detail(self, text: str) -> None:
        """For --verbose."""

    def result(self, text: str) -> None:
        """What the user asked to be printed."""

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """A stretch of work over `total` bytes. Yields the function to call with each amount done."""
        yield lambda amount: None


class Stage:
    """A step of a pipeline. Its lazy results work long after it returns, so they carry it with them."""

    def __init__(self, label: str = "") -> None:
        self.label = label
        self.seconds = 0.0
        """Time at work, summed over threads, without that of the stages it drew on."""

    @contextmanager
    def active(self, *, nested: bool = True) -> Iterator[None]:
        """Time spent here is taken off the stage that was active, unless that is on another thread."""
        outer, token, start = _stage.get(), _stage.set(self), time.perf_counter()
        try:
            yield
        except TensorprepError as error:
            error.step = error.step or self.label
            raise
        finally:
            elapsed = time.perf_counter() - start
            self.seconds += elapsed
            outer.seconds -= elapsed if nested else 0
            _stage.reset(token)

    def covering(self, items: Iterable[T]) -> Iterator[T]:
        """`items`, each produced with this stage active."""
        remaining = iter(items)
        while True:
            with self.active():
                try:
                    item = next(remaining)
                except StopIteration:
                    return
            yield item


IDLE = Stage()
"""Takes the time spent waiting for other threads."""
_stage: ContextVar[Stage] = ContextVar("stage", default=IDLE)
current_stage = _stage.get
