"""All the tasks of a run, in an order that their files allow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from tensorprep.io.address import Address, is_file
from tensorprep.io.reading import real_path
from tensorprep.model.errors import UsageError
from tensorprep.pipeline.language.jobs import Job
from tensorprep.pipeline.tasks import foreach
from tensorprep.pipeline.tasks.files import Files, Index, of_glob
from tensorprep.pipeline.tasks.task import Task


class TaskGraph:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        self._by_job = {job.name: [] if job.foreach else [Task.of(job, {}, "")] for job in jobs}
        self._written: Mapping[Task, Sequence[str]] = {}
        self._expand([job for job in jobs if job.foreach])

    def expand_placeholders(self, written: Mapping[Task, Sequence[str]]) -> bool:
        """Replace the stand-ins, now that these tasks have written these paths. False if none was ready."""
        stand_ins = [task for task in self.tasks if task.stands_in]
        if not any(all(need in written for need in task.needs) for task in stand_ins):
            return False
        self._written = written
        self._expand([task.job for task in stand_ins])
        return True

    def _expand(self, jobs: Sequence[Job]) -> None:
        """One job's glob may find another's outputs, so this goes round until nothing more is found."""
        seen: dict[str, list[foreach.Round] | None] = {}
        for _ in range(len(jobs) + 1):
            changed = [job for job in jobs if self._expand_job(job, seen)]
            if not changed or len(jobs) == 1:
                break
        else:
            raise UsageError(
                f"these jobs find each other's outputs without end: {', '.join(job.name for job in changed)}."
            )
        for job in jobs:
            _require_matches(job, seen[job.name], self._by_job[job.name])
        self.tasks = _ordered([task for tasks in self._by_job.values() for task in tasks])

    def _expand_job(self, job: Job, seen: dict[str, list[foreach.Round] | None]) -> bool:
        outputs, unknown, outdated = Index[Task](), Index[Task](), Index[Task]()
        for task in (task for name, tasks in self._by_job.items() if name != job.name for task in tasks):
            for path in self._written.get(task, ()):
                outputs.add(Files(real_path(path)), task)
            for _, files in task.writes:
                (outputs if not files.middle else outdated if task in self._written else unknown).add(files, task)
        waits = any(next(unknown.meeting(of_glob(job.folder, node.text(""))), None) for node in foreach.globs(job))
        rounds = None if waits else foreach.rounds(job, outputs, outdated)
        if job.name in seen and seen[job.name] == rounds:
            return False
        seen[job.name] = rounds
        self._by_job[job.name] = [foreach.stand_in(job)] if rounds is None else foreach.tasks_of(job, rounds)
        return True


def _require_matches(job: Job, rounds: Sequence[foreach.Round] | None, tasks: Sequence[Task]) -> None:
    assert job.foreach
    if rounds is None:
        return
    productive = {each.source for each in rounds}
    for node in foreach.globs(job):
        if node.value not in productive:
            node.fail("foreach", f"no file matches '{node.value}' in {job.folder or 'this folder'}.")
    if not tasks:
        problem = "each match is the output of another. Write to another folder." if rounds else "the list is empty."
        job.foreach.fail("foreach", problem)


def _ordered(tasks: Sequence[Task]) -> list[Task]:
    writers = _writers(tasks)

    def exists(path: str) -> bool:
        return is_file(path) or any(not files.middle for files, _ in writers.meeting(Files(real_path(path))))

    for task in tasks:
        if not task.stands_in:
            task.find_reads(exists)
        task.needs = list(dict.fromkeys(_suppliers(task, writers)))
    _wait_for_indirect_suppliers(tasks, writers)
    try:
        order = list(TopologicalSorter({task: task.needs for task in tasks}).static_order())
    except CycleError as error:
        circle = error.args[1]
        names = " -> ".join(task.name for task in circle)
        circle[0].body.fail("", f"each of these needs a file from the one before, so none can start: {names}.")
    last_updater: dict[str, Task] = {}
    for task in order:
        updated = {files.head for _, files in task.writes if files.key is not None}
        task.follows = [last_updater[path] for path in updated if path in last_updater]
        last_updater |= dict.fromkeys(updated, task)
    return order


def _suppliers(task: Task, writers: Index[Task]) -> Iterable[Task]:
    """A mere reader waits for every key of a file. One that updates the file waits for the keys that it reads."""
    for _, read in task.reads:
        found = list(writers.meeting(read)) if read.head != "-" else []
        updates = any(writer is task for _, writer in found)
        yield from (other for files, other in found if other is not task and (not updates or files.shares_keys(read)))


def _wait_for_indirect_suppliers(tasks: Sequence[Task], writers: Index[Task]) -> None:
    """A key that no task writes may be a link to one that is written, or a field of it.

    Its reader then waits for the tasks that only write the file, unless that would close a circle.
    """
    needs = {task: list(task.needs) for task in tasks}
    for task in tasks:
        for _, read in task.reads:
            found = list(writers.meeting(read)) if read.key is not None else []
            if not any(files.shares_keys(read) for files, _ in found):
                needs[task] += [other for _, other in found if all(own.head != read.head for _, own in other.reads)]
    with suppress(CycleError):
        TopologicalSorter(needs).prepare()
        for task in tasks:
            task.needs = list(dict.fromkeys(needs[task]))


def _writers(tasks: Sequence[Task]) -> Index[Task]:
    """Refuses two tasks with one output. A stand-in's tasks are checked once they are known."""
    writers: Index[Task] = Index()
    families: dict[tuple[str, ...], list[tuple[Files, Task]]] = {}
    for task in tasks:
        for _, files in task.writes:
            if files.middle:
                families.setdefault(files[:3], []).append((files, task))
            writers.add(files, task)
    for task in (task for task in tasks if not task.stands_in):
        for name, files in task.writes:
            for theirs, other in families[files[:3]] if files.middle else writers.meeting(files):
                if other is not task and not other.stands_in and theirs.shares_keys(files):
                    remedy = "Put ${stem} or ${i} in its name." if other.job is task.job else "Give each its own."
                    output = Address(task.path(name), files.key)
                    task.body.fail("", f"'{task.name}' and '{other.name}' would both write {output}. {remedy}")
    return writers
