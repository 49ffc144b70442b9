"""Keeps tasks fresh while another task changes other keys of a file that they write."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from tensorprep.engine.runtime import Runtime, Settings
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import TensorprepError
from tensorprep.pipeline.batch.digests import FileState, state_of
from tensorprep.pipeline.batch.record import Record
from tensorprep.pipeline.batch.task import Task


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
