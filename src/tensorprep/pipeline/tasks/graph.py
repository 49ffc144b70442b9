"""All the tasks of a run, in an order that their files allow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from tensorprep.io.address import Address
from tensorprep.io.storage.paths import exists, is_file, join, real_path
from tensorprep.io.storage.store import is_url
from tensorprep.io.storage.urls import hide_secrets
from tensorprep.model.errors import UsageError
from tensorprep.model.wording import format_list
from tensorprep.pipeline.globs import describe_folder, expand_globs, find_matches
from tensorprep.pipeline.language.jobs import Job
from tensorprep.pipeline.steps import Apply
from tensorprep.pipeline.tasks import foreach
from tensorprep.pipeline.tasks.file_sets import FileIndex, FileSet, from_glob
from tensorprep.pipeline.tasks.task import Task


class Matches(NamedTuple):
    """The paths that a glob has found."""

    kept: list[str]
    passed_over: list[str]


class TaskGraph:
    def __init__(self, jobs: Sequence[Job], was_made: Callable[[str], bool]) -> None:
        """`was_made` tells whether a real path holds an earlier run's output. Globs find only those still made."""
        self.jobs, self._was_made = jobs, was_made
        self.matches: dict[tuple[str, str], Matches] = {}
        """By job and glob."""
        self._by_job = {job.name: [] if job.foreach else [Task.from_job(job, {}, "")] for job in jobs}
        self._written: Mapping[Task, Sequence[str]] = {}
        self._expand([job for job in jobs if job.foreach])

    def expand_placeholders(self, written: Mapping[Task, Sequence[str]]) -> bool:
        """Replace the placeholders, now that these tasks have written these paths. Return False if none was ready."""
        placeholders = [task for task in self.tasks if task.is_placeholder]
        if not any(all(need in written for need in task.needs) for task in placeholders):
            return False
        self._written = written
        self._expand([task.job for task in placeholders if not task.awaits_matches])
        return True

    def input_globs(self, job: Job) -> list[str]:
        return [pattern for task in self._by_job[job.name] for pattern in task.globs]

    def _expand(self, jobs: Sequence[Job]) -> None:
        """Make the tasks of each `foreach`. One job's glob may find another's outputs, so repeat until none changes."""
        seen: dict[str, list[foreach.ForeachItem] | None] = {}
        for _ in range(len(jobs) + 1):
            changed = [job for job in jobs if self._expand_job(job, seen)]
            if not changed or len(jobs) == 1:
                break
        else:
            raise UsageError(
                f"these jobs find each other's outputs without end: {', '.join(job.name for job in changed)}."
            )
        for job in jobs:
            self._require_current_matches(job)
            _require_matches(job, seen[job.name], self._by_job[job.name])
        for job in self.jobs:
            self._expand_input_globs(job)
        self.tasks = _sort_tasks([task for tasks in self._by_job.values() for task in tasks])

    def _expand_job(self, job: Job, seen: dict[str, list[foreach.ForeachItem] | None]) -> bool:
        """Make the job's tasks, or a placeholder if its items are not yet known. Return whether they changed."""
        outputs, unwritten_parts, written_parts = self._index_other_outputs(job)
        searched = [from_glob(job.folder, node.text("")) for node in foreach.find_globs(job)]
        must_wait = any(next(unwritten_parts.overlapping(files), None) for files in searched)
        find = partial(self._find_matches, job, outputs, written_parts)
        items = None if must_wait else foreach.find_items(job, find)
        if job.name in seen and seen[job.name] == items:
            return False
        seen[job.name] = items
        self._by_job[job.name] = [foreach.make_placeholder(job)] if items is None else foreach.make_tasks(job, items)
        return True

    def _find_matches(
        self, job: Job, outputs: FileIndex[Task], written_parts: FileIndex[Task], pattern: str
    ) -> list[str]:
        """Return the names that a glob matches: among them other jobs' `outputs`, but no output of an earlier run."""
        names, matches = [], Matches([], [])
        for name in find_matches(pattern, job.folder, outputs, written_parts):
            path = join(job.folder, name)
            real = real_path(path)
            if not any(outputs.overlapping(FileSet(real))) and self._was_made(real):
                matches.passed_over.append(path)
            else:
                names.append(name)
                matches.kept.append(path)
        self.matches[job.name, pattern] = matches
        return names

    def _require_current_matches(self, job: Job) -> None:
        for (name, pattern), matches in self.matches.items():
            if name == job.name and matches.passed_over and not matches.kept:
                raise UsageError(
                    f"'{pattern}' matches only what is left from earlier runs: {format_list(matches.passed_over, 4)}.",
                    hint="Correct the glob. To keep those files as inputs, rename their folder.",
                )

    def _index_other_outputs(self, job: Job) -> tuple[FileIndex[Task], FileIndex[Task], FileIndex[Task]]:
        """Return what other jobs write: single files, numbered parts that are still to come, and written parts."""
        outputs, unwritten_parts, written_parts = FileIndex[Task](), FileIndex[Task](), FileIndex[Task]()
        for task in (task for name, tasks in self._by_job.items() if name != job.name for task in tasks):
            for path in self._written.get(task, ()):
                outputs.add(FileSet(real_path(path)), task)
            for _, files in task.writes:
                if not files.middle:
                    outputs.add(files, task)
                elif task in self._written:
                    written_parts.add(files, task)
                else:
                    unwritten_parts.add(files, task)
        return outputs, unwritten_parts, written_parts

    def _expand_input_globs(self, job: Job) -> None:
        """Put matches in the place of the globs among the job's inputs, or make a task wait until they are known."""
        tasks = [task for task in self._by_job[job.name] if _has_unexpanded_inputs(task)]
        if not tasks:
            return
        outputs, unwritten_parts, written_parts = self._index_other_outputs(job)
        own_outputs = FileIndex[Task]()
        for task in self._by_job[job.name]:
            for _, files in task.writes:
                own_outputs.add(files, task)

        def will_exist(path: str) -> bool:
            return exists(path) or _includes(outputs, path) or _includes(own_outputs, path)

        def find(task: Task, pattern: str) -> list[str]:
            task.globs.append(pattern)
            if any(unwritten_parts.overlapping(from_glob(job.folder, pattern))):
                task.awaits_matches = True
                return [pattern]
            names = self._find_matches(job, outputs, written_parts, pattern)
            if not names:
                self._require_current_matches(job)
            return [name for name in names if not _includes(own_outputs, task.path(name))]

        for task in tasks:
            task.globs, task.awaits_matches = [], False
            expanded = expand_globs(task.pipeline, partial(find, task), will_exist)
            task.is_placeholder = task.awaits_matches
            if task.awaits_matches:
                task.find_reads(will_exist)
                task.reads += [(pattern, from_glob(job.folder, pattern)) for pattern in task.globs]
            else:
                task.pipeline = expanded


def _has_unexpanded_inputs(task: Task) -> bool:
    if task.is_placeholder or task.globs:
        return task.awaits_matches
    return any(isinstance(step, Apply) and step.op.more_inputs for step in task.pipeline.steps)


def _includes(index: FileIndex[Task], path: str) -> bool:
    return any(index.overlapping(FileSet(real_path(path))))


def _require_matches(job: Job, items: Sequence[foreach.ForeachItem] | None, tasks: Sequence[Task]) -> None:
    assert job.foreach
    if items is None:
        return
    matched = {each.glob for each in items}
    for node in foreach.find_globs(job):
        if node.value not in matched:
            pattern = hide_secrets(node.text(""))
            node.fail("foreach", f"no file matches '{pattern}'{describe_folder(pattern, job.folder)}.")
    if not tasks:
        problem = "each match is the output of another. Write to another folder." if items else "the list is empty."
        job.foreach.fail("foreach", problem)


def _sort_tasks(tasks: Sequence[Task]) -> list[Task]:
    """Return the tasks in an order that their files allow, with their `reads`, `needs` and `follows` filled in."""
    _require_distinct_outputs([task for task in tasks if not task.is_placeholder])
    writers: FileIndex[Task] = FileIndex()
    for task in tasks:
        for _, files in task.writes:
            writers.add(files, task)

    def will_be_file(path: str) -> bool:
        return is_file(path) or any(not files.middle for files, _ in writers.overlapping(FileSet(real_path(path))))

    for task in tasks:
        if not task.is_placeholder:
            task.find_reads(will_be_file)
        task.needs = list(dict.fromkeys(_find_dependencies(task, writers)))
    _add_indirect_dependencies(tasks, writers)
    order = _topological_order(tasks)
    last_updater: dict[str, Task] = {}
    for task in order:
        updated = {files.head for _, files in task.writes if files.key is not None}
        task.follows = [last_updater[path] for path in updated if path in last_updater]
        last_updater |= dict.fromkeys(updated, task)
    return order


def _topological_order(tasks: Sequence[Task]) -> list[Task]:
    """Return the tasks level by level, and within a level in their given order, which keeps a job's tasks together."""
    sorter = TopologicalSorter({task: task.needs for task in tasks})
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        names = " -> ".join(task.name for task in cycle)
        cycle[0].body.fail("", f"each of these needs a file from the one before, so none can start: {names}.")
    position = {task: number for number, task in enumerate(tasks)}
    order: list[Task] = []
    while level := sorter.get_ready():
        order += sorted(level, key=position.__getitem__)
        sorter.done(*level)
    return order


def _find_dependencies(task: Task, writers: FileIndex[Task]) -> Iterable[Task]:
    """Yield the tasks to wait for: all that write a file which it reads, or, if it updates that too, the same keys."""
    for _, read in task.reads:
        found = list(writers.overlapping(read)) if read.head != "-" else []
        # It may be a folder, whose parts others write.
        if not found and read.head != "-" and (is_url(read.head) or not is_file(read.head)):
            yield from (other for _, other in writers.overlapping(read.contents()) if other is not task)
        updates = any(writer is task for _, writer in found)
        yield from (other for files, other in found if other is not task and (not updates or files.keys_overlap(read)))


def _add_indirect_dependencies(tasks: Sequence[Task], writers: FileIndex[Task]) -> None:
    """A key that no task writes may be a link to one that is written, or a field of it.

    Its reader then waits for the tasks that only write the file, unless that would make a cycle.
    """
    needs = {task: list(task.needs) for task in tasks}
    for task in tasks:
        for _, read in task.reads:
            found = list(writers.overlapping(read)) if read.key is not None else []
            if not any(files.keys_overlap(read) for files, _ in found):
                needs[task] += [other for _, other in found if all(own.head != read.head for _, own in other.reads)]
    with suppress(CycleError):
        TopologicalSorter(needs).prepare()
        for task in tasks:
            task.needs = list(dict.fromkeys(needs[task]))


def _require_distinct_outputs(tasks: Sequence[Task]) -> None:
    """Refuse two tasks with one output. Keys are looked up by their groups, as one file may have thousands."""
    by_group: dict[tuple[object, ...], list[tuple[FileSet, Task]]] = {}
    families: FileIndex[Task] = FileIndex()
    for task in tasks:
        for _, files in task.writes:
            by_group.setdefault((files[:3], *files.literal_key), []).append((files, task))
            if files.middle:
                families.add(files, task)
    for task in tasks:
        for name, files in task.writes:
            groups = [files.literal_key[:depth] for depth in range(len(files.literal_key) + 1)]
            candidates = [entry for group in groups for entry in by_group.get((files[:3], *group), ())]
            if not files.middle:
                candidates += families.overlapping(files)
            for theirs, other in candidates:
                if other is not task and theirs.keys_overlap(files):
                    hint = "Put ${stem} or ${i} in its name." if other.job is task.job else "Give each its own."
                    output = Address(task.path(name), files.key)
                    task.body.fail("", f"'{task.name}' and '{other.name}' would both write {output}.", hint)
