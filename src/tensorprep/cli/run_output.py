"""The lines that `run` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import click

from tensorprep.cli.console import escape_controls
from tensorprep.cli.process import describe_error, print_error
from tensorprep.model.dtypes import format_dtype
from tensorprep.model.errors import TensorprepError
from tensorprep.model.wording import format_count, format_list, format_shape, format_size
from tensorprep.pipeline.tasks.freshness import FIRST_RUN, NO_RECORD
from tensorprep.pipeline.tasks.results import RunResult, StepPlan, TaskResult

_STATUS_WORDS = {"ran": "ran", "fresh": "up to date", "stale": "stale", "failed": "failed", "blocked": "not started"}


class RunConsole:
    def __init__(self, pipeline: str, *, quiet: bool, debug: bool) -> None:
        self._pipeline, self._quiet, self._debug = pipeline, quiet, debug

    def print_start(self, name: str, reason: str) -> None:
        if name or reason not in (FIRST_RUN, NO_RECORD):
            self._print_status(f"{name or self._pipeline}: running, as {reason}")

    def print_stale(self, result: RunResult) -> None:
        for task in result.having("stale"):
            click.echo(escape_controls(f"{task.name or self._pipeline}: stale, as {task.reason}"))

    def print_dry_run(self, result: RunResult) -> None:
        for task in result.having("stale", "fresh"):
            verdict = f"would run, as {task.reason}" if task.status == "stale" else "up to date"
            unknown = ["  its arrays are not known until its inputs are written"] if task.reason else []
            lines = [line for step in task.steps for line in _step_lines(step)] or unknown
            click.echo(escape_controls("\n".join([f"{task.name or self._pipeline}: {verdict}", *lines])))

    def print_summary(self, result: RunResult) -> int:
        """Print each failure and the totals, and return the exit code."""
        codes = [self._print_failure(task) for task in result.having("failed")]
        counts = Counter[str](task.status for task in result.tasks)
        if len(result.tasks) > 1:
            totals = ", ".join(f"{counts[status]:,} {word}" for status, word in _STATUS_WORDS.items() if counts[status])
            self._print_status(f"{format_count(len(result.tasks), 'task')}: {totals}")
        elif counts["fresh"] and not result.tasks[0].steps:
            self._print_status(f"{result.tasks[0].name or self._pipeline}: up to date")
        return max(codes, default=0)

    def _print_failure(self, task: TaskResult) -> int:
        assert task.error
        if self._debug:
            import traceback

            traceback.print_exception(task.error)
        message, code = describe_error(task.error)
        names_its_step = isinstance(task.error, TensorprepError) and task.error.step
        if task.name or not names_its_step:
            message = f"{task.name or self._pipeline}: {message}"
        print_error(message, code)
        return code

    def _print_status(self, text: str) -> None:
        if not self._quiet:
            click.echo(escape_controls(text), err=True)


def _step_lines(step: StepPlan) -> Iterator[str]:
    outputs = f", writes {format_list(step.outputs, 4)}" if step.outputs else ""
    subject = step.label.rpartition(", ")[2]
    yield f"  {subject}: on {step.device}, about {format_size(step.memory)} of memory{outputs}"
    rows = [(key, spec.layout, format_shape(spec.shape), format_dtype(spec.dtype)) for key, spec in step.arrays.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "    " + "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()
