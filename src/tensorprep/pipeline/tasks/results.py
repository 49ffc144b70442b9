"""The results of a run, of its tasks, and of a dry run's steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from tensorprep.model.spec import Spec

Status = Literal["ran", "fresh", "stale", "failed", "blocked"]
"""Only a check or a dry run leaves a task stale. A blocked one did not start, because another failed."""


class StepPlan(NamedTuple):
    label: str
    device: str
    memory: int
    """An estimate of the whole process's memory while the step is at work, in bytes."""
    arrays: Mapping[str, Spec]
    """Those that the step makes, changes or writes. Where there are parts, those of the first."""
    outputs: tuple[str, ...] = ()
    """Where there are many parts, the first and the last."""


class TaskResult(NamedTuple):
    name: str
    """The job and the `foreach` item, as `job[item]`. Empty for a file's only pipeline."""
    status: Status
    reason: str = ""
    """Why it ran, would run, or did not start."""
    inputs: Mapping[str, str | None] = {}
    """Paths, each with its SHA-256 where that is known."""
    outputs: Mapping[str, str | None] = {}
    seconds: float = 0.0
    error: Exception | None = None
    steps: tuple[StepPlan, ...] = ()
    """Filled by a dry run."""


class RunResult(NamedTuple):
    tasks: tuple[TaskResult, ...]
    searched: tuple[str, ...] = ()
    """The folders in which `foreach` looked."""

    @property
    def outputs(self) -> list[str]:
        """The files that are now up to date, whether or not this run wrote them."""
        return list({path: None for task in self.having("ran", "fresh") for path in task.outputs})

    @property
    def ok(self) -> bool:
        return not self.having("stale", "failed", "blocked")

    def having(self, *statuses: Status) -> list[TaskResult]:
        return [task for task in self.tasks if task.status in statuses]
