"""Files that are named like a task's parts, and that no task of the run reads or writes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tensorprep.io.reading import identity
from tensorprep.pipeline import patterns
from tensorprep.pipeline.batch.files import Files, Index
from tensorprep.pipeline.batch.results import TaskResult
from tensorprep.pipeline.batch.task import Task


def find_leftovers(tasks: Sequence[Task], results: Mapping[Task, TaskResult]) -> dict[Task, list[str]]:
    """The leftovers of each finished task that has any. A task that has not finished keeps all that it might use."""
    finished = {task: result for task, result in results.items() if result.status in ("ran", "fresh")}
    candidates = {path: task for task in finished for path in _fitting_files(task)}
    if not candidates:
        return {}
    in_use: Index[Task] = Index()
    for task in tasks:
        written = [files for _, files in task.writes]
        if task in finished:
            written = [Files(identity(path)) for path in finished[task].outputs]
        for files in [*written, *(files for _, files in task.reads)]:
            in_use.add(files, task)
    found: dict[Task, list[str]] = {}
    for path, task in candidates.items():
        if not any(in_use.meeting(Files(identity(path)))):
            found.setdefault(task, []).append(path)
    return found


def _fitting_files(task: Task) -> Iterator[str]:
    for step, split_names in task.saves():
        fields = patterns.fields(step.pattern)
        if fields and fields <= {*patterns.COUNTERS, "split"}:
            yield from patterns.leftovers(step.pattern, task.job.folder, [{"split": name} for name in split_names], ())
