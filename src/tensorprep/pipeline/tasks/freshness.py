"""Decides whether a task must run, and says why."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from tensorprep import __version__
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.io.storage.journal import finish_interrupted
from tensorprep.io.storage.paths import join, real_path
from tensorprep.io.storage.store import FileStamp, is_url
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import TensorprepError
from tensorprep.pipeline import patterns
from tensorprep.pipeline.tasks.in_place import InPlace
from tensorprep.pipeline.tasks.record import Entry, FileState, Record, has_content, read_content_stamp, read_state
from tensorprep.pipeline.tasks.task import Task, digest, digest_job

FIRST_RUN = "it has not run before"
NO_RECORD = "--no-record was given"


class Freshness:
    def __init__(self, record: Record, settings: Settings, *, force: bool, hashing: bool = True) -> None:
        """Without `hashing`, no file is read, and one with a new time counts as changed."""
        self.record, self._settings, self._force, self._hashing = record, settings, force, hashing

    def reason_to_run(self, task: Task) -> str | None:
        """Return why the task must run, or None if it is up to date."""
        _finish_interrupted_changes(task)
        if not self.record.enabled:
            return NO_RECORD
        entry = self.record.entries.get(task.key)
        if entry is None:
            has_outputs = any(read_content_stamp(task.path(name)) for name, _ in task.writes)
            return "there is no record of how its output was made" if has_outputs else FIRST_RUN
        if reason := self._reason_from_options():
            return reason
        if entry.tool != __version__:
            if not task.rewrites:
                return f"it last ran with tensorprep {entry.tool}"
            # An upgrade is no reason to apply steps in place again, nor are the operands that it has others remake.
            entry = self._accept_remade_inputs(task, entry)
        return _find_changed_step(task, entry) or self._find_changed_file(task, entry)

    def _accept_remade_inputs(self, task: Task, entry: Entry) -> Entry:
        made = [files for need in task.needs for _, files in need.writes]
        inputs = dict(entry.inputs)
        for name, old in entry.inputs.items():
            if self._hashing and any(files.includes(real_path(task.path(name))) for files in made):
                inputs[name] = read_state(task.path(name), old, self.record.hashes) or old
        self.record.revise(task.key, entry := entry._replace(inputs=inputs))
        return entry

    def confirm(self, task: Task) -> Entry:
        """Return the entry of a task that the run has found up to date, and from now on counts as this version's."""
        entry = self.record.entries[task.key]
        if entry.tool != __version__ or entry.rewrites is None:
            self.record.add(task.key, entry := _described(task, entry)._replace(tool=__version__))
        return entry

    def in_place(self, task: Task, root: str = "") -> InPlace | None:
        """Return the guard of a task that replaces what it reads, with paths that start at `root`."""
        if not task.rewrites:
            return None
        targets = [Address(join(root, task.path(name)), key) for name, key in task.rewrites]
        recorded: Collection[str] = ()
        if entry := self.record.entries.get(task.key):
            names = entry.outputs if entry.rewrites is None else entry.rewrites
            recorded = [join(root, task.path(name)) for name in names]
        return InPlace(targets, os.path.join(root, self.record.path), digest(task.fingerprint()), recorded, self._force)

    def remember(self, task: Task, entry: Entry) -> None:
        """Enter a task that has run, with what its earlier runs made and this one did not."""
        if task.uses_pipes:
            return
        if last := self.record.entries.get(task.key):
            entry = entry._replace(old_parts=_find_old_parts(task, last, entry), old_keys=_find_old_keys(last, entry))
        self.record.add(task.key, _described(task, entry)._replace(values=self._digest_rewritten_keys(task)))

    def _reason_from_options(self) -> str | None:
        if self._force:
            return "--force was given"
        if self._settings.follow_external:
            return "the files behind HDF5 links are not tracked"
        return None

    def _find_changed_file(self, task: Task, entry: Entry) -> str | None:
        now: dict[str, dict[str, FileState]] = {"input": {}, "output": {}}
        for role, recorded in (("output", entry.outputs), ("input", entry.inputs)):
            for name, old in recorded.items():
                state = self._compare_file(task.path(name), old)
                if isinstance(state, str) and name in entry.values:
                    state = self._compare_keys(task.path(name), entry.values[name]) or state
                if isinstance(state, str):
                    return f"its {role} {task.path(name)} {state}"
                now[role][name] = state
        if (now["input"], now["output"]) != (entry.inputs, entry.outputs):
            self.record.revise(task.key, entry._replace(inputs=now["input"], outputs=now["output"]))
        return None

    def _compare_keys(self, path: str, digests: Mapping[str, str]) -> FileState | None:
        """Return the state of a file in which only other keys have changed."""
        state = read_state(path, hashes=self.record.hashes) if self._hashing else None
        return state if state and _digest_keys(path, digests, self._settings) == digests else None

    def _digest_rewritten_keys(self, task: Task) -> dict[str, dict[str, str]]:
        found = {}
        for name in {name for name, _ in task.rewrites if self.record.enabled}:
            path = real_path(task.path(name))
            used = {files.key for _, files in [*task.reads, *task.writes] if files.head == path}
            if (
                None not in used
                and (digests := _digest_keys(path, [key for key in used if key], self._settings)).keys() == used
            ):
                found[name] = digests
        return found

    def _compare_file(self, path: str, old: FileState) -> FileState | str:
        """Return the file's state if its content is as recorded, and otherwise what has happened to it."""
        if is_url(path):
            return _compare_versions(path, old)
        stamp = read_content_stamp(path)
        if stamp is None:
            return "is missing"
        if stamp.size != old.stamp.size:
            return "changed"
        if not old.hashes:
            return self._compare_unhashed(path, stamp, old)
        if not self._hashing:
            return old if stamp == old.stamp else "has a new time, so its content will be compared"
        state = read_state(path, old, tuple({*self.record.hashes, old.hashes[0]}), self._settings.threads)
        return state if state and state.has_same_content(old) else "changed"

    def _compare_unhashed(self, path: str, stamp: FileStamp, old: FileState) -> FileState | str:
        if not old.stamp_is_reliable:
            return "changed"
        if stamp != old.stamp:
            return "has a new time, and was too large to hash for so short a task"
        if not self._hashing or "sha256" not in self.record.hashes:
            return old
        state = read_state(path, old, self.record.hashes, self._settings.threads)
        return state if state and state.hashes and state.stamp == stamp else "changed"


def _compare_versions(url: str, old: FileState) -> FileState | str:
    if not old.hashes:
        return "had no version to go by"
    state = read_state(url)
    if state is None:
        return "is missing"
    return state if state.has_same_content(old) else "changed"


def _finish_interrupted_changes(task: Task) -> None:
    """Complete what a killed command was doing to the task's files, before they are compared with anything."""
    paths = {files.head for name, files in [*task.reads, *task.writes] if name != "-" and not is_url(name)}
    for folder in {*map(os.path.dirname, paths), *filter(os.path.isdir, paths)}:
        finish_interrupted(folder)


def _described(task: Task, entry: Entry) -> Entry:
    """Return the entry with all that is needed to tell whose its outputs are, once the task is gone."""
    rewritten = {real_path(task.path(name)) for name, _ in task.rewrites}
    literal_keys: dict[str, list[str]] = {}
    for name, files in task.writes:
        if files.key is not None and not files.middle and not patterns.fields(files.key):
            literal_keys.setdefault(name, []).append(files.key)
    return entry._replace(
        keys={**literal_keys, **entry.keys},
        rewrites=[name for name in entry.outputs if rewritten and real_path(task.path(name)) in rewritten],
        job=digest_job(task.job),
        variables=task.naming_variables(),
    )


def _find_old_parts(task: Task, last: Entry, entry: Entry) -> dict[str, FileState]:
    whole = [files for _, files in task.writes if files.key is None]
    earlier = without_keys({**last.old_parts, **last.outputs}, [*entry.outputs, *(last.rewrites or ())])
    return {
        name: state
        for name, state in earlier.items()
        if any(files.includes(real_path(task.path(name))) for files in whole) and has_content(task.path(name), state)
    }


def _find_old_keys(last: Entry, entry: Entry) -> dict[str, list[str]]:
    found = {}
    for name in {**last.old_keys, **last.keys}:
        if keys := {*last.old_keys.get(name, ()), *last.keys.get(name, ())}.difference(entry.keys.get(name, ())):
            found[name] = sorted(keys)
    return found


def _find_changed_step(task: Task, entry: Entry) -> str | None:
    steps = task.fingerprint()
    for name in [*steps, *entry.steps]:
        if name not in entry.steps:
            return f"{name} is new"
        if name not in steps:
            return f"{name} was removed"
        if steps[name] != entry.steps[name]:
            return f"{name} changed"
    if set(task.inputs).difference(entry.outputs) != set(entry.inputs):
        return "it reads other files"
    return None


class FileUpdate:
    """Keeps other tasks up to date while one replaces some keys of a file that they also write.

    What they read of it is compared by value, since one array has many addresses: its group, its parts and fields, a
    link to it.
    """

    def __init__(self, path: str, tasks: Iterable[Task], record: Record, settings: Settings) -> None:
        """`path` is a real path."""
        self._path, self._record, self._settings = path, record, settings
        before = read_state(path, threads=settings.threads)
        self._fresh: list[tuple[Task, str]] = []
        """The tasks that know the file as it is now, each with its name for it."""
        for task in tasks:
            names = {name for name, files in task.writes if files.head == path}
            if names and before and (entry := record.entries.get(task.key)):
                known = names.intersection(entry.outputs)
                self._fresh += [(task, name) for name in known if entry.outputs[name].has_same_content(before)]
        keys = {key for task, _ in self._fresh for key in self._keys_read(task) if key}
        self._digests = _digest_keys(path, keys, settings)

    def finish(self, after: FileState) -> None:
        """Record the file's new state for each task that would still read the same from it."""
        now = _digest_keys(self._path, self._digests, self._settings)
        unchanged = {key for key in now if now[key] == self._digests[key]}
        for task, name in self._fresh:
            is_upgraded_in_place = task.rewrites and task.key in self._record.from_other_version
            if is_upgraded_in_place or self._keys_read(task) <= unchanged:
                entry = self._record.entries[task.key]
                # If this were lost, the next run would refuse an in-place task.
                save = self._record.add if task.rewrites else self._record.revise
                save(task.key, entry._replace(outputs={**entry.outputs, name: after}))

    def _keys_read(self, task: Task) -> set[str | None]:
        return {read.key for _, read in task.reads if read.head == self._path}


def _digest_keys(path: str, keys: Collection[str], settings: Settings) -> dict[str, str]:
    """Return a digest of each key that can be read."""
    digests: dict[str, str] = {}
    if keys:
        with Runtime(settings._replace(device="cpu")).active():
            reader = Reader()
            for key in keys:
                with suppress(TensorprepError):
                    digests[key] = _digest_bundle(reader.bundle(Address(path, key)))
    return digests


def _digest_bundle(bundle: Bundle) -> str:
    """Return a SHA-256 of the arrays, the names along their axes, and their attributes."""
    dims = {key: each.dims for key, each in bundle.variables.items()}
    hasher = hashlib.sha256(repr((bundle.attrs, dims, list(bundle.opaque))).encode())

    def add(array: Any) -> Any:
        hasher.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
        return array

    for key in sorted({*bundle.arrays, *bundle.indexes.values()}):
        source = bundle.find(key)
        hasher.update(repr((key, source.spec.layout, source.spec.shape, source.spec.dtype)).encode())
        for block in source.blocks():
            block.map_arrays(add)
    return hasher.hexdigest()
