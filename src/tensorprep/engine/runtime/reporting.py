"""Progress, warnings and the time of each step."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tensorprep.model.errors import error_context
from tensorprep.model.wording import format_list

T = TypeVar("T")


class Reporter:
    """Receives a run's messages. This base class discards them; the command line and the Python API subclass it."""

    def note(self, text: str) -> None:
        """Show a warning or a remark that is no error."""

    def detail(self, text: str) -> None:
        """Show a message under --verbose."""

    def result(self, text: str) -> None:
        """Print a command's output."""

    def checkpoint(self) -> None:
        """Raise if the caller no longer wants the result. This is called before outputs are published."""

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Show progress through `total` bytes. Yield the function to call with each amount done."""
        yield lambda amount: None


class Notes:
    """Prefixes each note with its step, and drops repeats, since a lazy array may be computed more than once."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._seen: set[str] = set()
        self._merged: dict[tuple[str, str], dict[str, None]] = {}
        """The items of each merged note, by the text before and after their list."""

    def add(self, text: str) -> None:
        self._show_once(self._reporter.note, _with_step(text))

    def add_detail(self, text: str) -> None:
        self._show_once(self._reporter.detail, _with_step(text))

    def add_item(self, template: str, item: str) -> None:
        before, _, after = template.rpartition("{}")
        self._merged.setdefault((_with_step(before), after), {})[item] = None

    def flush(self) -> None:
        """Show the merged notes."""
        for (before, after), items in self._merged.items():
            self._reporter.note(before + format_list(items, 6) + after)
        self._merged.clear()

    def _show_once(self, show: Callable[[str], None], text: str) -> None:
        if text not in self._seen:
            self._seen.add(text)
            show(text)


def _with_step(text: str) -> str:
    label = current_stage().label
    return f"{label}: {text}" if label else text


class Stage:
    """The label and the timer of a pipeline step. A lazy result keeps its stage, as it is computed later."""

    def __init__(self, label: str = "") -> None:
        self.label = label
        self.seconds = 0.0
        """Summed over threads, and excluding the time of the stages that it reads from."""

    @contextmanager
    def active(self, *, nested: bool = True) -> Iterator[None]:
        """Make this the current stage. Its time is taken off the outer stage, unless that is on another thread."""
        outer, token, start = _stage.get(), _stage.set(self), time.perf_counter()
        try:
            with error_context(self.label, is_step=True):
                yield
        finally:
            elapsed = time.perf_counter() - start
            self.seconds += elapsed
            outer.seconds -= elapsed if nested else 0
            _stage.reset(token)

    def wrap_iterator(self, items: Iterable[T]) -> Iterator[T]:
        """Yield `items`, each produced with this stage active."""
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
