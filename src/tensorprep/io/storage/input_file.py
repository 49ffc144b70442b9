"""An open input, read through a memory map whose pages are given back as blocks are dropped."""

from __future__ import annotations

import mmap
import os
import stat
import sys
import weakref
from functools import cached_property
from typing import IO, Any

import numpy as np

from tensorprep.engine.runtime.context import runtime
from tensorprep.engine.runtime.spool import read_exactly
from tensorprep.io.storage.tracking import record_read
from tensorprep.model.errors import FileError, UsageError

Bytes = np.ndarray[Any, np.dtype[np.uint8]]

_WORTH_MAPPING = 1 << 20
"""A fault maps the pages around it as well, so small reads from a map would hold far more than they use."""
_FAULT_AROUND = 2 << 20


class InputFile:
    def __init__(self, file: IO[bytes], name: str, path: str | None = None) -> None:
        self.file, self.name = file, name
        self.path = path
        """None for a pipe, whose bytes are in a nameless temporary file."""
        self.size = os.fstat(file.fileno()).st_size

    @cached_property
    def head(self) -> bytes:
        return self.bytes_at(0, min(self.size, 4096))

    def bytes_at(self, offset: int, count: int) -> bytes:
        return self.array_at(offset, count).tobytes()

    def array_at(self, offset: int, count: int) -> Bytes:
        # The size is asked anew, because touching a mapped page beyond the end would kill the process.
        size = self.size if count < _WORTH_MAPPING else min(self.size, os.fstat(self.file.fileno()).st_size)
        if offset < 0 or count < 0 or offset + count > size:
            raise FileError(f"the file is cut short: it has {size:,} bytes, and should reach to {offset + count:,}.")
        if count >= _WORTH_MAPPING and self._map is not None:
            window = np.frombuffer(self._map, np.uint8, count, offset)
            weakref.finalize(window, _give_back, self._map, offset, count).atexit = False
            return window
        array = np.empty(count, np.uint8)
        if not read_exactly(self.file.fileno(), array, offset):
            raise FileError("the file was cut short while it was being read.")
        return array

    @cached_property
    def _map(self) -> mmap.mmap | None:
        try:
            return mmap.mmap(self.file.fileno(), self.size, access=mmap.ACCESS_READ)
        except (OSError, ValueError):  # a limit on address space, or a file system without maps
            return None


def _give_back(mapped: mmap.mmap, offset: int, count: int) -> None:
    start = offset - offset % _FAULT_AROUND
    mapped.madvise(mmap.MADV_DONTNEED, start, offset + count - start + -(offset + count) % _FAULT_AROUND)


def open_input(path: str) -> InputFile:
    """The file at `path`, or standard input for `-`, open until the run ends."""
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("it is a terminal, or closed.", hint="Pipe a file in, or name one.")
        return InputFile(_drained(sys.stdin.buffer), "standard input")
    try:
        file = runtime().resources.enter_context(open(path, "rb", buffering=0))  # noqa: SIM115
    except FileNotFoundError:
        hint = " To repeat a pipeline over many, use foreach." if "*" in path else ""
        raise FileError(f"there is no such file.{hint}") from None
    except OSError as error:
        raise FileError(f"cannot be opened: {error.strerror}.") from None
    status = os.fstat(file.fileno())
    if stat.S_ISCHR(status.st_mode):
        raise FileError("this is a device, not a file.")
    if not file.seekable():
        return InputFile(_drained(file), path)
    record_read(path, status)
    return InputFile(file, path, path)


def scratch_file() -> IO[bytes]:
    """A nameless file in the temporary folder, open until the run ends."""
    import tempfile

    return runtime().resources.enter_context(tempfile.TemporaryFile(dir=runtime().settings.temp_dir))


def _drained(pipe: IO[bytes]) -> IO[bytes]:
    import shutil

    try:
        file = scratch_file()
        shutil.copyfileobj(pipe, file, 1 << 20)
        file.flush()
    except OSError as error:
        raise FileError(
            f"cannot keep it in a temporary file: {error.strerror}.", hint="Choose another --temp-dir."
        ) from None
    return file
