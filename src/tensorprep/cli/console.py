"""Notes, results and progress bars. Standard output carries only results."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from tensorprep.engine.runtime.reporting import Reporter

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress, TaskID

_SECONDS_BEFORE_BAR = 0.5


def escape_controls(text: str) -> str:
    """Spell out control characters, as names from files may hold anything."""
    return re.sub("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def rich_console(*, stderr: bool = False) -> Console:
    """Return a console that reads no markup, and never wraps off a terminal."""
    from rich.console import Console

    class PipedConsole(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # Rich would exit with 1, which is the code of a failed check

    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return PipedConsole(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if terminal else 10_000)


class ConsoleReporter(Reporter):
    def __init__(self, *, quiet: bool = False, verbose: bool = False) -> None:
        self._quiet, self._verbose = quiet, verbose
        self._bars: Progress | None = None

    def note(self, text: str) -> None:
        if not self._quiet:
            self._print(f"note: {text}")

    def detail(self, text: str) -> None:
        if self._verbose:
            self._print(text)

    def result(self, text: str) -> None:
        click.echo(text)

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Show a bar, but only on a terminal, and only once the work has proved long."""
        deadline, done = time.monotonic() + _SECONDS_BEFORE_BAR, 0
        task: TaskID | None = None

        def advance(amount: int) -> None:
            nonlocal done, task
            done += amount
            if task is not None:
                self._start_bars().update(task, completed=done)
            elif time.monotonic() > deadline and not self._quiet and sys.stderr.isatty():
                task = self._start_bars().add_task(escape_controls(label), total=total or None, completed=done)

        try:
            yield advance
        finally:
            if task is not None and self._bars is not None:
                self._bars.remove_task(task)
                if not self._bars.tasks:
                    self.close()

    def close(self) -> None:
        if self._bars is not None:
            self._bars.stop()
            self._bars = None

    def _print(self, text: str) -> None:
        if self._bars is None:
            click.echo(escape_controls(text), err=True)
        else:
            self._bars.console.print(escape_controls(text))

    def _start_bars(self) -> Progress:
        if self._bars is None:
            from rich import progress

            self._bars = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.DownloadColumn(binary_units=True),
                progress.TransferSpeedColumn(),
                progress.TimeRemainingColumn(),
                console=rich_console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bars.start()
        return self._bars
