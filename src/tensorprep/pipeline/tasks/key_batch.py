"""Lets the tasks of a `foreach` fill the keys of one file, as in `all.h5:${stem}`, in linear time.

An output is replaced whole, so adding keys one task at a time would copy the file once for each. Instead, each task
writes a temporary file beside it, and these are merged into the output at once.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby, takewhile
from typing import NamedTuple

from tensorprep.engine.axes import reconcile_axes
from tensorprep.engine.runtime.context import Runtime
from tensorprep.io.address import Address, parse_address
from tensorprep.io.reading import Reader
from tensorprep.io.registry import WriteOptions, plain_format
from tensorprep.io.storage.atomic import remove_quietly
from tensorprep.io.storage.locking import lock_file, temporary_name
from tensorprep.io.storage.paths import exists, is_file, is_link, real_path
from tensorprep.io.storage.store import is_url
from tensorprep.io.writing import update_keys, write_all
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import TensorprepError
from tensorprep.pipeline.language.jobs import is_pipe
from tensorprep.pipeline.steps import Save
from tensorprep.pipeline.tasks.attempt import Attempt, RunContext
from tensorprep.pipeline.tasks.execution import Response
from tensorprep.pipeline.tasks.record import FileState, read_state
from tensorprep.pipeline.tasks.task import Task

_FILES_PER_MERGE = 50
"""An open file costs memory and a descriptor, so more than these are merged in rounds."""


class _TemporaryFile(NamedTuple):
    path: str
    keys: list[str]


class KeyBatch:
    """Tasks of one job that write other keys of the same files, and do not depend on one another."""

    def __init__(self, tasks: list[Task], outputs: dict[str, WriteOptions], context: RunContext) -> None:
        self.tasks, self._outputs, self._context = tasks, outputs, context
        self._finished: dict[Task, tuple[Attempt, Response]] = {}
        self._temporary_paths: list[str] = []

    def redirect(self, attempt: Attempt) -> None:
        """Make the attempt write temporary files in place of the shared outputs."""
        pipeline, steps = attempt.pipeline, []
        for step in pipeline.steps:
            if isinstance(step, Save) and (path := _output_path(step, pipeline.folder)) in self._outputs:
                step = step._replace(options=self._temporary_options(path))
            steps.append(step)
        redirects = {path: self._new_temporary_path(path) for path in self._outputs}
        attempt.pipeline = pipeline._replace(steps=tuple(steps), redirects=redirects)

    def add(self, attempt: Attempt, response: Response) -> None:
        self._finished[attempt.task] = attempt, response

    def take_finished(self) -> list[tuple[Attempt, Response]]:
        """Remove and return the attempts that wait for the merge, in the order of their tasks."""
        return [self._finished.pop(task) for task in self.tasks if task in self._finished]

    def merge(self, finished: Sequence[tuple[Attempt, Response]]) -> dict[str, FileState] | None:
        """Write the outputs, and return their states by name. None means that each task must write for itself."""
        task, record = finished[0][0].task, self._context.freshness.record
        states = {}
        try:
            if not self.outputs_are_plain():
                return None
            with lock_file(record.folder, task.lock_name, required=False) if record.enabled else nullcontext():
                updates = self._context.begin_updates(task)
                for path, name in task.updated_files.items():
                    self._merge_in_rounds(list(_temporary_files(finished, path)), task.path(name))
                    if state := read_state(path, hashes=record.hashes):
                        states[name] = state
                        if name in updates:
                            updates[name].finish(state)
        except TensorprepError:
            return None  # the tasks will tell whose error it is
        finally:
            self.remove_temporary_files()
        return states

    def outputs_are_plain(self) -> bool:
        """Return whether each output is absent, or has no dialect or axis names to check a new key against."""
        for path in self._outputs:
            try:
                if not (exists(path) or is_link(path)):
                    continue
                if not is_file(path) or is_pipe(path):
                    return False
                with self._new_runtime().active():
                    bundle = Reader().bundle(Address(path))
            except TensorprepError:
                return False
            if bundle.encoding.format != plain_format(path) or bundle.encoding.dialect or bundle.indexes:
                return False
        return True

    def remove_temporary_files(self) -> None:
        while self._temporary_paths:
            remove_quietly(self._temporary_paths.pop())

    def _merge_in_rounds(self, files: list[_TemporaryFile], output: str) -> None:
        path = real_path(output)
        while len(files) > _FILES_PER_MERGE:
            groups = [files[start : start + _FILES_PER_MERGE] for start in range(0, len(files), _FILES_PER_MERGE)]
            options = self._temporary_options(path)
            files = [self._merge_files(group, self._new_temporary_path(path), options) for group in groups]
        if files:
            self._merge_files(files, output, self._outputs[path])

    def _merge_files(self, files: list[_TemporaryFile], output: str, options: WriteOptions) -> _TemporaryFile:
        with self._new_runtime().active():
            reader, labelled, items = Reader(), Bundle(), []
            for file in files:
                for key in file.keys:
                    address, bundle = Address(output, key), reader.bundle(Address(file.path, key))
                    if bundle.sizes:  # two tasks may give one label to different axes
                        bundle = reconcile_axes(labelled, bundle)
                        labelled = update_keys(labelled, [(address, bundle)])
                    items.append((address, bundle))
            write_all(items, options)
        for file in files:
            remove_quietly(file.path)
        return _TemporaryFile(output, [key for file in files for key in file.keys])

    def _new_runtime(self) -> Runtime:
        return Runtime(self._context.settings._replace(device="cpu"), self._context.reporter)

    def _new_temporary_path(self, output: str) -> str:
        self._temporary_paths.append(os.path.join(os.path.dirname(output), temporary_name()))
        return self._temporary_paths[-1]

    def _temporary_options(self, output: str) -> WriteOptions:
        """Return the output's options, without a compression that the merge would only do again."""
        options = self._outputs[output]
        return options._replace(format=plain_format(output), compress=options.compress and "none")


def find_batches(tasks: Sequence[Task], context: RunContext) -> Iterator[KeyBatch]:
    """Yield the batches among tasks that are in a valid order. Only neighbours are joined, so that it stays valid."""
    for (_, outputs), neighbours in groupby(tasks, lambda task: (task.job.name, _mergeable_outputs(task))):
        members = list(neighbours)
        if outputs and len(members) > 1 and set(members).isdisjoint(need for task in members for need in task.needs):
            batch = KeyBatch(members, outputs, context)
            # A rerun may have nothing to do, and then downloads nothing. The merge checks the outputs too.
            is_remote_rerun = any(map(is_url, outputs)) and members[0].key in context.freshness.record.entries
            if is_remote_rerun or batch.outputs_are_plain():
                yield batch


def _mergeable_outputs(task: Task) -> dict[str, WriteOptions]:
    """Return the options of each file in which the task writes keys, by real path, or nothing unless all can wait."""
    keyed = [files for _, files in task.writes if files.key is not None]
    if not keyed or any(files.middle for files in keyed) or task.rewrites or task.uses_pipes:
        return {}
    updated, folder = task.updated_files, task.pipeline.folder
    if any(files.head in updated for _, files in task.reads):
        return {}
    outputs: dict[str, WriteOptions] = {}
    last_saves = list(takewhile(lambda step: isinstance(step, Save), reversed(task.pipeline.steps)))
    for step in task.pipeline.steps:
        if isinstance(step, Save) and (path := _output_path(step, folder)) in updated:
            is_plain = plain_format(path) and step.options.format is None
            if not is_plain or step not in last_saves or outputs.setdefault(path, step.options) != step.options:
                return {}
    return outputs if outputs.keys() == updated.keys() else {}


def _output_path(step: Save, folder: str) -> str:
    return real_path(parse_address(step.pattern, folder).path)


def _temporary_files(finished: Sequence[tuple[Attempt, Response]], output: str) -> Iterator[_TemporaryFile]:
    for attempt, response in finished:
        if keys := [key for path, key in response.redirected if path == output and key is not None]:
            yield _TemporaryFile(attempt.pipeline.redirects[output], keys)


def restore_output_names(error: Exception, attempt: Attempt) -> None:
    """Make an error name the task's outputs, where it names their temporary files."""
    if isinstance(error, TensorprepError):
        for output, temporary in attempt.pipeline.redirects.items():
            name = attempt.task.path(attempt.task.updated_files[output])
            error.message = error.message.replace(temporary, name)
            error.context = [place.replace(temporary, name) for place in error.context]
