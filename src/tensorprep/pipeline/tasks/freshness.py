"""Decides whether a task must run, and says why."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from tensorprep import __version__
from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import TensorprepError
from tensorprep.pipeline.tasks.record import Entry, FileState, Record, stamp_of, state_of
from tensorprep.pipeline.tasks.task import Task

FIRST_RUN = "it has not run before"
NO_RECORD = "--no-record was given"


class Freshness:
    def __init__(self, record: Record, settings: Settings, *, force: bool, hashing: bool = True) -> None:
        """Without `hashing`, no file is read, and one with a new time counts as changed."""
        self.record, self._settings, self._force, self._hashing = record, settings, force, hashing

    def reason_to_run(self, task: Task) -> str | None:
        if not self.record.kept:
            return NO_RECORD
        entry = self.record.entries.get(task.key)
        if entry is None:
            has_outputs = any(stamp_of(task.path(name)) for name, _ in task.writes)
            return "there is no record of how its output was made" if has_outputs else FIRST_RUN
        return self._standing_reason() or _change_of_plan(task, entry) or self._change_of_files(task, entry)

    def remember(self, task: Task, entry: Entry) -> None:
        if not task.uses_pipes:
            self.record.add(task.key, entry)

    def _standing_reason(self) -> str | None:
        if self._force:
            return "--force was given"
        if self._settings.follow_external:
            return "the files behind HDF5 links are not tracked"
        return None

    def _change_of_files(self, task: Task, entry: Entry) -> str | None:
        now: dict[str, dict[str, FileState]] = {"input": {}, "output": {}}
        for role, recorded in (("output", entry.outputs), ("input", entry.inputs)):
            for name, old in recorded.items():
                path = task.path(name)
                stamp = stamp_of(path)
                if stamp is None:
                    return f"its {role} {path} is missing"
                if stamp[0] == old.stamp[0] and stamp != old.stamp and not self._hashing:
                    return f"its {role} {path} has a new time, so its content will be compared"
                state = None if stamp[0] != old.stamp[0] else state_of(path, old) if self._hashing else old
                if state is None or not old.sha256 or state.sha256 != old.sha256:
                    return f"its {role} {path} changed"
                now[role][name] = state
        if (now["input"], now["output"]) != (entry.inputs, entry.outputs):
            self.record.revise(task.key, entry._replace(inputs=now["input"], outputs=now["output"]))
        return None


def _change_of_plan(task: Task, entry: Entry) -> str | None:
    if entry.tool != __version__:
        return f"it last ran with tensorprep {entry.tool}"
    steps = task.fingerprint()
    for name in [*steps, *entry.steps]:
        if steps.get(name) != entry.steps.get(name):
            return f"{name} {'is new' if name not in entry.steps else 'changed' if name in steps else 'was removed'}"
    return None if set(task.inputs).difference(entry.outputs) == set(entry.inputs) else "it reads other files"


class Update:
    """A file as it is before a task replaces some of its keys.

    What the other tasks read of it is compared by value, since one array has many addresses: its group, its parts
    and fields, a link to it.
    """

    def __init__(self, path: str, updater: Task, tasks: Iterable[Task], record: Record, settings: Settings) -> None:
        """`path` is a real path."""
        self._path, self._record, self._settings = path, record, settings
        before = state_of(path)
        self._fresh: list[tuple[Task, str]] = []
        """The tasks that know the file as it is now, each with its name for it."""
        for task in tasks:
            names = {name for name, files in task.writes if files.head == path and task is not updater}
            if names and before and before.sha256 and (entry := record.entries.get(task.key)):
                known = names.intersection(entry.outputs)
                self._fresh += [(task, name) for name in known if entry.outputs[name].sha256 == before.sha256]
        self._digests = self._digest_keys({key for task, _ in self._fresh for key in self._keys_read(task) if key})

    def carry_over(self, after: FileState) -> None:
        """Record the file's new state for each task that would still read the same from it."""
        now = self._digest_keys(self._digests)
        unchanged = {key for key, digest in now.items() if digest == self._digests[key]}
        for task, name in self._fresh:
            if self._keys_read(task) <= unchanged:
                entry = self._record.entries[task.key]
                self._record.revise(task.key, entry._replace(outputs={**entry.outputs, name: after}))

    def _keys_read(self, task: Task) -> set[str | None]:
        return {read.key for _, read in task.reads if read.head == self._path}

    def _digest_keys(self, keys: Collection[str]) -> dict[str, str]:
        """A digest for each of the keys that can be read."""
        digests: dict[str, str] = {}
        if keys:
            with Runtime(self._settings._replace(device="cpu")).active():
                reader = Reader()
                for key in keys:
                    with suppress(TensorprepError):
                        digests[key] = _digest_bundle(reader.bundle(Address(self._path, key)))
        return digests


def _digest_bundle(bundle: Bundle) -> str:
    """A SHA-256 of the arrays, the names along their axes, and their attributes."""
    digest = hashlib.sha256(repr((bundle.attrs, bundle.axes, list(bundle.opaque))).encode())

    def add(array: Any) -> Any:
        digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
        return array

    for key in sorted({*bundle.arrays, *bundle.names.values()}):
        source = bundle.find(key)
        digest.update(repr((key, source.spec.layout, source.spec.shape, source.spec.dtype)).encode())
        for block in source.blocks():
            block.map_arrays(add)
    return digest.hexdigest()
