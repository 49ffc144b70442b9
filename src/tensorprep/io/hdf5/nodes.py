"""HDF5 files and their members, opened on demand. An open one takes a descriptor or many kilobytes of memory."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import h5py

from tensorprep.engine.runtime.context import runtime
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.storage.tracking import per_run
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.lazy import lazy

HDF5_ERRORS = (OSError, RuntimeError, ValueError, KeyError, TypeError, OverflowError)
"""What h5py raises for a damaged or unusual file."""
_CHUNK_CACHE_BYTES = 1 << 20
_EMPTIED_CACHE_BYTES = 1 << 12
MAX_CACHED_ENTRIES = 1_000
"""HDF5 limits its metadata cache by size on disk, where a dataset takes a twentieth of what it does in memory."""

ObjectId = tuple[object, int]
"""A file, and an address within it. It is the same for every name of one object."""


@contextmanager
def read_errors(name: str) -> Iterator[None]:
    """Turn an error of h5py into one of ours, about the array called `name`."""
    with error_context(name):
        try:
            yield
        except HDF5_ERRORS as error:
            raise FileError(f"HDF5 cannot read it: {error}.", hint="The file may be damaged.") from error


class Hdf5File:
    """An input that stays open in HDF5 if its `InputFile` does, and otherwise only while it is among the last used."""

    def __init__(self, input: InputFile) -> None:
        self.input = input
        self._root: h5py.File | None = None
        if input.stays_open:
            self._root = runtime().resources.enter_context(_open_file(input))

    def open(self) -> h5py.File:
        return _recent_files()(self.input) if self._root is None else self._root

    def open_member(self, path: bytes, group: h5py.Group | None = None) -> h5py.HLObject:
        """Return the object at `path`, from the root or from `group`. This costs less than indexing does."""
        root = self.open()
        if root.id.get_mdc_size()[3] > MAX_CACHED_ENTRIES:
            _empty_cache(root.id)
        item = h5py.h5o.open((root if group is None else group).id, path)
        if isinstance(item, h5py.h5d.DatasetID):
            return h5py.Dataset(item, readonly=True)
        return h5py.Group(item) if isinstance(item, h5py.h5g.GroupID) else h5py.Datatype(item)

    def empty_cache(self) -> None:
        """Free the strings that have been read, which HDF5 would keep for as long as the file is open."""
        _empty_cache(self.open().id)

    def identify(self, item: h5py.HLObject) -> ObjectId:
        """Return the id of an object of this file, or of one that an external link leads to."""
        status = h5py.h5g.get_objinfo(item.id)
        if status.fileno == self.open().id.fileno:
            return self.input.stamp, status.objno[0]
        return item.file.filename, status.objno[0]


class Node(NamedTuple):
    """A dataset, group or named type of an input."""

    file: Hdf5File
    path: bytes
    id: ObjectId

    @property
    def name(self) -> str:
        """The address, for messages."""
        return f"{self.file.input.name}:{decode_name(self.path[1:])}"

    def open(self) -> h5py.HLObject:
        return _recent_nodes()(self.file, self.path)


def decode_name(name: str | bytes) -> str:
    """Return a name as a key. Unlike a value, it must be typed and printed, so stray bytes are spelt as `\\xe9`."""
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def _empty_cache(file: h5py.h5f.FileID) -> None:
    """The cache evicts when it is first used after being made smaller."""
    settings = file.get_mdc_config()
    settings.set_initial_size, settings.min_size = True, _EMPTIED_CACHE_BYTES
    for limit in (_EMPTIED_CACHE_BYTES, file.get_mdc_size()[0]):
        settings.initial_size = limit
        file.set_mdc_config(settings)
        h5py.h5g.get_objinfo(file)


def _open_file(file: InputFile) -> h5py.File:
    if not file.is_local:
        return h5py.File(lazy("io.hdf5.remote:RemoteStream")(file), "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)
    if file.path is None:
        return h5py.File(file.open_stream(), "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)
    try:
        root = h5py.File(file.path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES)
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        root = h5py.File(file.path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES, locking=False)
    file.require_same_file(root.id.get_vfd_handle())
    return root


# HDF5 closes a file once nothing refers to it or its members, so dropping one never disturbs a thread that uses it.
_recent_files = per_run(lambda: lru_cache(8)(_open_file))
_recent_nodes = per_run(lambda: lru_cache(16)(Hdf5File.open_member))
