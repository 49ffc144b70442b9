"""What `run` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import click

from tensorprep.cli.console import plain
from tensorprep.cli.process import describe
from tensorprep.model.errors import TensorprepError
from tensorprep.model.wording import counted, dtype_text, listed, shape_text, size_text
from tensorprep.pipeline.batch.freshness import FIRST_RUN, NO_RECORD
from tensorprep.pipeline.batch.results import RunResult, StepPlan, TaskResult

_STATUS_WORDS = {"ran": "ran", "fresh": "up to date", "stale": "stale", "failed": "failed", "blocked": "not started"}


class RunConsole:
    def __init__(self, pipeline: str, *, quiet: bool, debug: bool) -> None:
        self._pipeline, self._quiet, self._debug = pipeline, quiet, debug

    def starting(self, name: str, reason: str) -> None:
        if name or reason not in (FIRST_RUN, NO_RECORD):
            self._status(f"{name or self._pipeline}: running, as {reason}")

    def stale(self, result: RunResult) -> None:
        for task in result.having("stale"):
            click.echo(plain(f"{task.name or self._pipeline}: stale, as {task.reason}"))

    def plans(self, result: RunResult) -> None:
        for task in result.having("stale", "fresh"):
            verdict = f"would run, as {task.reason}" if task.status == "stale" else "up to date"
            unknown = ["  its arrays are not known until its inputs are written"] if task.reason else []
            lines = [line for step in task.steps for line in _step_lines(step)] or unknown
            click.echo(plain("\n".join([f"{task.name or self._pipeline}: {verdict}", *lines])))

    def ending(self, result: RunResult) -> int:
        """Prints each failure and the totals. Returns the exit code."""
        codes = [self._failure(task) for task in result.having("failed")]
        counts = Counter[str](task.status for task in result.tasks)
        if len(result.tasks) > 1:
            totals = ", ".join(f"{counts[status]:,} {word}" for status, word in _STATUS_WORDS.items() if counts[status])
            self._status(f"{counted(len(result.tasks), 'task')}: {totals}")
        elif counts["fresh"] and not result.tasks[0].steps:
            self._status(f"{result.tasks[0].name or self._pipeline}: up to date")
        return max(codes, default=0)

    def _failure(self, task: TaskResult) -> int:
        assert task.error
        if self._debug:
            import traceback

            traceback.print_exception(task.error)
        message, code = describe(task.error)
        placed = isinstance(task.error, TensorprepError) and task.error.step
        subject = task.name or ("" if placed else self._pipeline)
        click.echo(plain(("error: " if code != 1 else "") + (subject and f"{subject}: ") + message), err=True)
        return code

    def _status(self, text: str) -> None:
        if not self._quiet:
            click.echo(plain(text), err=True)


def _step_lines(step: StepPlan) -> Iterator[str]:
    outputs = f", writes {listed(step.outputs, 4)}" if step.outputs else ""
    subject = step.label.rpartition(", ")[2]
    yield f"  {subject}: on {step.device}, about {size_text(step.memory)} of memory{outputs}"
    rows = [(key, spec.layout, shape_text(spec.shape), dtype_text(spec.dtype)) for key, spec in step.arrays.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "    " + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()
