"""Leftovers: the files and keys that the record shows a pipeline to have made, and that it no longer makes.

A glob passes over them, and a task that would read one in another way is refused. A file counts only while its content
is as recorded, so one that somebody has since changed is theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.address import Address
from tensorprep.io.storage.paths import exists, is_folder, join, real_path
from tensorprep.io.storage.store import is_url
from tensorprep.model.errors import FileError, RemoteError, TensorprepError, UsageError
from tensorprep.model.wording import format_list
from tensorprep.pipeline import older_parts, patterns
from tensorprep.pipeline.language.jobs import Job
from tensorprep.pipeline.tasks import foreach
from tensorprep.pipeline.tasks.file_sets import FileIndex, FileSet
from tensorprep.pipeline.tasks.freshness import FileUpdate
from tensorprep.pipeline.tasks.graph import TaskGraph
from tensorprep.pipeline.tasks.record import Entry, FileState, Record, has_content, list_members, read_state
from tensorprep.pipeline.tasks.task import Task, digest_job, text_variables


class Leftover(NamedTuple):
    address: Address
    state: FileState | None
    """None for a key, and for a file that only fits the pattern of a task's numbered parts."""
    entry: Entry
    is_surplus: bool = False
    """Whether it is a numbered part beyond those of its task's last run, which has replaced all the others."""

    @property
    def files(self) -> FileSet:
        return FileSet(real_path(self.address.path), key=self.address.key)


class Leftovers:
    """Makes the run's graph too, as what a glob finds depends on them."""

    def __init__(self, jobs: Sequence[Job], record: Record, settings: Settings, note: Callable[[str], None]) -> None:
        self._record, self._settings, self._note = record, settings, note
        self._folder = jobs[0].folder
        self._variables = {pair for job in jobs for pair in text_variables(job).items()}
        # A record without a file is shared, and a file without `jobs` may have been rewritten for another purpose.
        owns_all, digests = record.is_named and bool(jobs[0].name), set(map(digest_job, jobs))
        self._entries = {key: entry for key, entry in record.entries.items() if owns_all or entry.job in digests}
        self._outputs_of: dict[Task, tuple[Entry, set[Address]]] = {}
        self._older_of: dict[Task, tuple[Entry, list[Leftover]]] = {}
        self._indexed: Sequence[Task] = ()
        self._writers: FileIndex[Task] = FileIndex()
        self._of_gone_tasks: dict[str, list[Leftover]] = {}
        self.graph = TaskGraph(jobs, cache(self._is_recorded_output))

    def check_matches(self) -> None:
        """Refuse a file that a glob matches, if it cannot be told whether it is meant."""
        self._index()
        for matches in self.graph.matches.values():
            for path in map(real_path, matches.passed_over):
                if not self._is_made(FileSet(path)):
                    self._refuse_other_variables(self._recorded_files[path])
        for job, outputs in self._unrecorded_outputs:
            for path in sorted(self._found_by_others(job)):
                file = FileSet(real_path(path))
                if outputs.includes(file.head) and not self._is_made(file):
                    raise FileError(
                        f"{path} is named like the outputs of {job.name}, and no record tells whether it is left "
                        "from an earlier run.",
                        hint="Remove it. If it is an input, give it a folder of its own.",
                    )

    def _found_by_others(self, job: Job) -> set[str]:
        """Return the files that globs match or that input folders hold, except the job's own inputs."""
        found = {path for matches in self.graph.matches.values() for path in matches.kept}
        folders = {task.path(name) for task in self.graph.tasks for name, read in task.reads if is_folder(read.head)}
        found.update(path for folder in folders for path in list_members(folder))
        own = {read.head for task in self.graph.tasks if task.job is job for _, read in task.reads}
        return {path for path in found if real_path(path) not in own}

    def require_none_read(self, task: Task, *, dry_run: bool = False) -> None:
        """Refuse a task that would read a leftover. One within its input is removed instead, where that is allowed."""
        self._index()
        for _, read in task.reads:
            within = []
            for each in self._find_read(task, read):
                is_named = each.files.head == read.head and (each.address.key is None or read.key is not None)
                if not is_named:
                    self._refuse_other_variables([each])
                    within.append(each)
                elif not self._changed_variables(each):
                    raise FileError(
                        f"{each.address} is left from an earlier run; the job that made it no longer does.",
                        hint="Correct the name. To keep it as an input, rename it.",
                    )
            if stuck := [str(each.address) for each in within if not self.may_remove(each)]:
                raise FileError(
                    f"the input holds {format_list(stuck, 4)}, which the pipeline no longer makes.",
                    hint="Remove what is left from earlier runs, or have --clean do so.",
                )
            if not dry_run:
                self.remove([each.address for each in within])

    def find_all(self, finished: Iterable[Task]) -> list[Leftover]:
        """Return the leftovers of the tasks that are gone and of the finished ones, except those of other variables."""
        self._index()
        found = [each for group in self._of_gone_tasks.values() for each in group]
        found += [each for task in finished for each in self._older_outputs(task)]
        return self._still_left(each for each in found if not self._changed_variables(each))

    def may_remove(self, leftover: Leftover) -> bool:
        """An entry without `rewrites` does not prove that the file was more than changed in place."""
        return leftover.is_surplus or (self._settings.clean and leftover.entry.rewrites is not None)

    def remove(self, addresses: Sequence[Address]) -> None:
        """Remove files and keys. The tasks that write other keys of those files stay up to date."""
        if not addresses:
            return
        addresses = older_parts.with_token_files(addresses)
        updated = {path for path, key in addresses if key is not None}
        updates = {
            path: FileUpdate(real_path(path), self.graph.tasks, self._record, self._settings) for path in updated
        }
        with self._new_runtime().active():
            older_parts.remove_all(addresses)
        older_parts.note_removed(addresses, self._note)
        for path, update in updates.items():
            if state := read_state(path, hashes=self._record.hashes):
                update.finish(state)
        if updated:
            self._forget_keys(set(addresses))

    def _forget_keys(self, removed: Collection[Address]) -> None:
        """Take keys out of the record, as somebody else may use their names later."""

        def remaining(listing: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
            return {
                name: [key for key in keys if Address(self._path(name), key) not in removed]
                for name, keys in listing.items()
            }

        for task_key, entry in list(self._record.entries.items()):
            pruned = entry._replace(keys=remaining(entry.keys), old_keys=remaining(entry.old_keys))
            if pruned != entry:
                self._record.revise(task_key, pruned)

    def _find_read(self, task: Task, read: FileSet) -> list[Leftover]:
        found = list(self._of_gone_tasks.get(read.head, ()))
        may_be_folder = is_url(read.head) or is_folder(read.head)  # to ask would take a listing for each task
        if may_be_folder:
            found += [
                each for path, group in self._of_gone_tasks.items() if path.startswith(read.head) for each in group
            ]
        if may_be_folder or any(files.key is not None for files, _ in self._writers.overlapping(read)):
            found += [each for need in task.needs for each in self._older_outputs(need)]

        def is_read(files: FileSet) -> bool:
            return files.keys_overlap(read) if files.head == read.head else read.contents().includes(files.head)

        return self._still_left(each for each in found if is_read(each.files))

    def _still_left(self, candidates: Iterable[Leftover]) -> list[Leftover]:
        """Return those that are still there, and that nothing makes now."""

        @cache
        def list_keys(path: str) -> set[str]:
            try:
                with self._new_runtime().active():
                    return older_parts.list_keys(path)
            except RemoteError:
                raise
            except TensorprepError:
                return set()

        def is_there(each: Leftover) -> bool:
            if each.address.key is not None:
                return each.address.key in list_keys(each.address.path)
            return self._is_unchanged(each) if each.state else exists(each.address.path)

        left = {each.address: each for each in candidates if not self._is_made(each.files) and is_there(each)}
        return list(left.values())

    def _is_made(self, output: FileSet) -> bool:
        """Return whether a task of this run makes the file or key, or may yet do so."""
        for files, task in self._writers.overlapping(output):
            if not files.keys_overlap(output):
                continue
            entry = self._record.entries.get(task.key)
            has_parts = files.middle or patterns.fields(files.key or "")
            if task.is_placeholder or entry is None or not has_parts or (files.key and output.key is None):
                return True
            if not self._last_outputs(task, entry).isdisjoint({Address(output.head), Address(output.head, output.key)}):
                return True
        return False

    def _last_outputs(self, task: Task, entry: Entry) -> set[Address]:
        """Return the files and keys in the task's entry, by real path."""
        if task not in self._outputs_of or self._outputs_of[task][0] is not entry:
            paths = {name: real_path(self._path(name)) for name in entry.outputs}
            outputs = {Address(path, key) for name, path in paths.items() for key in entry.keys.get(name, [None])}
            self._outputs_of[task] = entry, outputs
        return self._outputs_of[task][1]

    def _index(self) -> None:
        """Index the tasks' outputs, and the entries of tasks that are gone, anew whenever the graph has grown."""
        if self._indexed is self.graph.tasks:
            return
        self._indexed, self._writers, self._of_gone_tasks = self.graph.tasks, FileIndex(), {}
        for task in self.graph.tasks:
            for _, files in task.writes:
                self._writers.add(files, task)
        present = {task.key for task in self.graph.tasks}
        for key, entry in self._entries.items():
            if key not in present:
                for each in [*self._files_of(key, entry), *self._keys_of(entry, entry.keys, entry.old_keys)]:
                    self._of_gone_tasks.setdefault(each.files.head, []).append(each)

    def _older_outputs(self, task: Task) -> list[Leftover]:
        """Return what earlier runs of a task made, and its last did not."""
        entry = self._record.entries.get(task.key)
        if entry is None:
            return []
        if task not in self._older_of or self._older_of[task][0] is not entry:  # thousands of tasks may ask
            found = [each for each in self._list_older_outputs(task, entry) if not self._is_made(each.files)]
            self._older_of[task] = entry, found
        return self._older_of[task][1]

    def _list_older_outputs(self, task: Task, entry: Entry) -> list[Leftover]:
        is_numbered = not any(patterns.has_open_names(name) for name, _ in task.writes)
        like_parts = [Leftover(Address(path), None, entry) for path in _files_like_parts(task)]
        parts = [
            Leftover(Address(self._path(name)), state, entry, is_numbered) for name, state in entry.old_parts.items()
        ]
        return [*like_parts, *parts, *self._keys_of(entry, entry.old_keys)]

    def _files_of(self, task_key: str, entry: Entry) -> Iterator[Leftover]:
        """Yield the files that a task made whole, and not from themselves."""
        if entry.rewrites is None and (not entry.inputs or entry.steps.get("input") == entry.steps.get("output")):
            return
        for name, state in {**entry.old_parts, **entry.outputs}.items():
            if name not in (entry.rewrites or ()) and name not in entry.keys and f"{name}:" not in task_key:
                yield Leftover(Address(self._path(name)), state, entry)

    def _keys_of(self, entry: Entry, *listings: Mapping[str, Sequence[str]]) -> Iterator[Leftover]:
        for listing in listings:
            for name, keys in listing.items():
                if name not in (entry.rewrites or ()):
                    yield from (Leftover(Address(self._path(name), key), None, entry) for key in keys)

    @cached_property
    def _recorded_files(self) -> dict[str, list[Leftover]]:
        """By real path, all the files that the pipeline had made when this run began."""
        found: dict[str, list[Leftover]] = {}
        for key, entry in self._entries.items():
            for each in self._files_of(key, entry):
                found.setdefault(each.files.head, []).append(each)
        return found

    @cached_property
    def _made_by_others(self) -> set[str]:
        """The outputs of the folder's other pipelines, to one of which a job may have moved."""
        return {real_path(self._path(name)) for entry in self._record.read_siblings() for name in entry.outputs}

    @cached_property
    def _unrecorded_outputs(self) -> list[tuple[Job, FileSet]]:
        """The outputs, as wildcards, of each `foreach` that has evidently run, but of which there is no record."""
        found = []
        for job in self.graph.jobs:
            tasks = [task for task in self.graph.tasks if task.job is job and job.foreach]
            is_known = any(task.key in self._record.entries or task.rewrites for task in tasks)
            if not is_known and any(exists(task.path(name)) for task in tasks for name, _ in task.writes):
                found += [(job, files) for _, files in foreach.make_placeholder(job).writes]
        return found

    def _is_recorded_output(self, path: str) -> bool:
        return any(map(self._is_unchanged, self._recorded_files.get(path, ())))

    def _is_unchanged(self, file: Leftover) -> bool:
        assert file.state
        return has_content(file.address.path, file.state) and file.files.head not in self._made_by_others

    def _changed_variables(self, leftover: Leftover) -> list[str]:
        """Return the variables that named its task's files, as NAME=VALUE, and now have other values."""
        named_by = leftover.entry.variables.items()
        return [f"{name}={value}" for name, value in named_by if (name, value) not in self._variables]

    def _refuse_other_variables(self, leftovers: Iterable[Leftover]) -> None:
        """Runs for one day after another may be meant to add up, while runs with another setting are not."""
        for each in leftovers:
            if changed := self._changed_variables(each):
                raise UsageError(
                    f"{each.address} was made with {format_list(changed)}, and may or may not be meant as an input.",
                    hint="If not, remove it. To gather the outputs of several runs, use a pipeline file of its own.",
                )

    def _path(self, name: str) -> str:
        return join(self._folder, name)

    def _new_runtime(self) -> Runtime:
        return Runtime(self._settings._replace(device="cpu"))


def _files_like_parts(task: Task) -> Iterator[str]:
    for step, part_names in task.saves():
        if patterns.fields(step.pattern) and not patterns.has_open_names(step.pattern, part_names):
            labels = [{field: name} for field, names in part_names.items() for name in names]
            yield from patterns.find_matching_files(step.pattern, task.job.folder, labels, ())
