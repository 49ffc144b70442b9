"""Input files and folders. Large reads go through a memory map whose pages are released as blocks are dropped."""

from __future__ import annotations

import io
import mmap
import os
import re
import stat
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO, Any

import numpy as np

from tensorprep.backend import files
from tensorprep.engine.runtime.context import runtime
from tensorprep.io.storage.journal import JOURNAL, finish_interrupted, settle
from tensorprep.io.storage.paths import leads_out, list_folder, member_path, recall_stamp
from tensorprep.io.storage.store import FileStamp, Listing, is_url
from tensorprep.io.storage.tracking import count_inputs, record_member, record_read, watch_file
from tensorprep.model.errors import FileError, UsageError, error_context
from tensorprep.model.lazy import import_name, lazy
from tensorprep.model.tensors import Array

Bytes = np.ndarray[Any, np.dtype[np.uint8]]

_MAX_OPEN_INPUTS = 32
MIN_MAPPED_BYTES = 1 << 20
"""A fault maps the pages around it as well, so small reads from a map would hold far more than they use."""
_FAULT_AROUND_BYTES = 2 << 20
_CUT_SHORT = "the file was cut short while it was being read."


class InputFile:
    """A file that is read by position, from any thread.

    The first inputs of a run stay open until it ends. Later ones are opened again for each read, so that thousands
    fit any limit on open files, and a read fails if the file has changed in the meantime.
    """

    is_local = True

    def __init__(self, file: IO[bytes], name: str, path: str | None = None) -> None:
        self.name = name
        self.path = path
        """None for a pipe, whose bytes are in a nameless temporary file."""
        status = os.fstat(file.fileno())
        self.stamp = FileStamp.from_status(status)
        self.size = self.stamp.size
        self.stays_open = path is None or count_inputs() < _MAX_OPEN_INPUTS
        self._file = file
        if path is None:
            runtime().resources.enter_context(file)
        else:
            watch_file(path, file, status)
        if not self.stays_open:
            file.close()

    @cached_property
    def head(self) -> bytes:
        return self.bytes_at(0, min(self.size, 4096))

    def bytes_at(self, offset: int, count: int) -> bytes:
        return self.array_at(offset, count).tobytes()

    def array_at(self, offset: int, count: int) -> Bytes:
        if count >= MIN_MAPPED_BYTES and self._map is not None:
            # The size is asked anew, because touching a mapped page beyond the end would kill the process.
            require_within(offset, count, min(self.size, self._map.size()))
            return view_of_map(self._map, offset, count)
        require_within(offset, count, self.size)
        array = np.empty(count, np.uint8)
        self.read_into(array, offset)
        return array

    def view_at(self, offset: int, count: int) -> Bytes:
        """As `array_at`, but mapped also if the file does not stay open. The view then holds a descriptor."""
        if self.stays_open or count < MIN_MAPPED_BYTES:
            return self.array_at(offset, count)
        require_within(offset, count, self.size)
        with self._descriptor() as descriptor, suppress(OSError):
            return np.frombuffer(mmap.mmap(descriptor, self.size, access=mmap.ACCESS_READ), np.uint8, count, offset)
        return self.array_at(offset, count)

    def read_into(self, array: Bytes, offset: int) -> None:
        require_within(offset, len(array), self.size)
        with self._descriptor() as descriptor:
            if not files.read_exactly(descriptor, array, offset):
                raise FileError(_CUT_SHORT)

    def read_ranges(self, array: Array, offsets: Array, lengths: Array) -> None:
        """Fill a contiguous array with these ranges, which may come in any order."""
        first = int(offsets.min())
        require_within(first, int((offsets + lengths).max()) - first, self.size)
        with self._descriptor() as descriptor:
            if not files.read_ranges(descriptor, array, offsets, lengths):
                raise FileError(_CUT_SHORT)

    def prefetch_ranges(self, offsets: Array, lengths: Array) -> None:
        """Have ranges that will soon be read fetched from the disk, all at once."""
        with self._descriptor() as descriptor:
            files.prefetch_ranges(descriptor, offsets, lengths)

    def fetch_ahead(self, offset: int, count: int) -> None:
        """Say that these bytes will soon be read. Only a remote file needs to be told."""

    def open_stream(self) -> IO[bytes]:
        """Return a seekable file object with a position of its own, for a library to read from."""
        return io.BufferedReader(FileStream(self), 1 << 16)

    def require_same_file(self, descriptor: int) -> None:
        """Raise unless `descriptor`, which was opened later, has the bytes that were first seen."""
        if FileStamp.from_status(os.fstat(descriptor)) != self.stamp:
            raise FileError("the file changed while it was being read.", hint="Run this again.")

    @contextmanager
    def _descriptor(self) -> Iterator[int]:
        if self.stays_open or self.path is None:
            yield self._file.fileno()
            return
        with _open_file(self.path) as file:
            self.require_same_file(file.fileno())
            yield file.fileno()

    @cached_property
    def _map(self) -> mmap.mmap | None:
        if not self.stays_open:  # a map has a descriptor of its own
            return None
        try:
            return mmap.mmap(self._file.fileno(), self.size, access=mmap.ACCESS_READ)
        except (OSError, ValueError):  # a limit on address space, or a file system without maps
            return None


class InputFolder:
    """A folder whose files make one input. Members are named by their paths within it, with slashes."""

    is_local = True

    def __new__(cls, path: str) -> InputFolder:
        return object.__new__(import_name("io.storage.remote_folder:RemoteFolder") if is_url(path) else cls)

    def __init__(self, path: str) -> None:
        self.name = self.path = path

    def __contains__(self, member: str) -> bool:
        return os.path.isfile(os.path.join(self.path, member))

    def list_members(self, depth: int | None = None) -> Iterator[str]:
        """Yield the files, sorted, with a folder's own before those of its subfolders, down to `depth` if given.

        Links to folders are not followed.
        """
        for parent, folders, names in os.walk(self.path, onerror=_refuse_unlistable):
            if JOURNAL in names and finish_interrupted(parent):
                _, folders[:], names = next(os.walk(parent, onerror=_refuse_unlistable))
            prefix = "" if parent == self.path else os.path.relpath(parent, self.path) + "/"
            folders[:] = [] if prefix.count("/") == depth else sorted(folders)
            yield from (prefix + name for name in sorted(names))

    def list_names(self, folder: str) -> Listing:
        """Return what lies directly in a folder within this one, or with "" in this."""
        return list_folder(os.path.join(self.path, folder))

    def open_member(self, member: str) -> InputFile:
        with error_context(member):
            return open_part(self.locate(member))

    def open_members(self, members: Iterable[str]) -> Iterator[tuple[str, InputFile]]:
        """Yield each member with its file. Remote ones are opened ahead of their turn."""
        return ((member, self.open_member(member)) for member in members)

    def locate(self, member: str) -> str:
        """Return the path of a member, whose name may come from a file."""
        if leads_out(member):
            raise FileError("this name leads out of the folder.")
        return member_path(self.path, member)


def open_part(path: str) -> InputFile:
    """Open one of several files that make an input."""
    settle(path)
    record_member(path)
    return open_file(path)


def open_input(path: str) -> InputFile | InputFolder:
    """Open the file or folder at `path`, or standard input for `-`."""
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("it is a terminal, or closed.", hint="Pipe a file in, or name one.")
        return InputFile(_copy_to_temporary_file(sys.stdin.buffer), "standard input")
    if is_url(path):
        return lazy("io.storage.remote_folder:open_url")(path)
    settle(path)
    if os.path.isdir(path):
        finish_interrupted(path)
        record_read(path, FileStamp.from_status(os.stat(path)))
        return InputFolder(path)
    return open_file(path)


def open_file(path: str) -> InputFile:
    if is_url(path):
        return open_object(path, recall_stamp(path))
    file = _open_file(path)
    if stat.S_ISCHR(os.fstat(file.fileno()).st_mode):
        file.close()
        raise FileError("this is a device, not a file.")
    if not file.seekable():
        with file:
            return InputFile(_copy_to_temporary_file(file), path)
    opened = InputFile(file, path, path)
    record_read(path, opened.stamp)
    return opened


def open_object(url: str, stamp: FileStamp | None) -> InputFile:
    if stamp is None:
        raise no_such_file(url)
    stays_open = count_inputs() < _MAX_OPEN_INPUTS
    record_read(url, stamp)
    return lazy("io.storage.remote_file:open_remote_file")(url, stamp, stays_open)


def no_such_file(path: str) -> FileError:
    hint = "To join many files, use concat. To repeat a pipeline over them, use foreach." if "*" in path else ""
    if not is_url(path) and re.search(r"\?[\w-]+=", path):
        hint = "If it is a URL, begin it with https://."
    return FileError("there is no such file.", hint=hint)


def _open_file(path: str) -> IO[bytes]:
    try:
        return open(path, "rb", buffering=0)
    except FileNotFoundError:
        raise no_such_file(path) from None
    except OSError as error:
        raise FileError(f"cannot be opened: {error.strerror}.") from None


def _refuse_unlistable(error: OSError) -> None:
    raise FileError(f"cannot list {error.filename}: {error.strerror}.")


def _copy_to_temporary_file(pipe: IO[bytes]) -> IO[bytes]:
    import shutil
    import tempfile

    try:
        file = runtime().resources.enter_context(tempfile.TemporaryFile(dir=runtime().settings.temp_dir))  # noqa: SIM115
        shutil.copyfileobj(pipe, file, 1 << 20)
        file.flush()
    except OSError as error:
        raise FileError(
            f"cannot keep it in a temporary file: {error.strerror}.", hint="Choose another --temp-dir."
        ) from None
    return file


def require_within(offset: int, count: int, size: int) -> None:
    if offset < 0 or count < 0 or offset + count > size:
        raise FileError(f"the file is cut short: it has {size:,} bytes, and should reach to {offset + count:,}.")


def view_of_map(mapped: mmap.mmap, offset: int, count: int) -> Bytes:
    """Return a view whose pages are released when it is dropped."""
    view = np.frombuffer(mapped, np.uint8, count, offset)
    weakref.finalize(view, _release_pages, mapped, offset, count).atexit = False
    return view


def _release_pages(mapped: mmap.mmap, offset: int, count: int) -> None:
    start = offset - offset % _FAULT_AROUND_BYTES
    mapped.madvise(mmap.MADV_DONTNEED, start, offset + count - start + -(offset + count) % _FAULT_AROUND_BYTES)


class FileStream(io.RawIOBase):
    def __init__(self, file: InputFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._file.size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._file.size - self._position)
        if count <= 0:
            return 0
        self._file.read_into(np.frombuffer(buffer, np.uint8)[:count], self._position)
        self._position += count
        return count


def natural_order(path: str) -> tuple[list[list[str | int]], str]:
    """Return a sort key by which `part-10` follows `part-9`, folder by folder and on every machine."""
    names = (re.split("([0-9]+)", name) for name in path.split("/"))
    return [[int(word) if place % 2 else word for place, word in enumerate(words)] for words in names], path
