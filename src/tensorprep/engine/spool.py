"""Keeps arrays for later: in memory while the budget allows, then in a nameless temporary file."""

from __future__ import annotations

import os
import threading
import weakref
from typing import IO, Any

import numpy as np

from tensorprep.backend.arrays import as_bytes, on_host, to_host
from tensorprep.engine.runtime import Runtime, runtime
from tensorprep.model.errors import ResourceError
from tensorprep.model.tensors import Array

_OVERHEAD_BYTES = 128


class Spool:
    """Everything is let go when the spool is. The file has no name, so not even a kill leaves it behind."""

    def __init__(self) -> None:
        self._runtime = runtime()
        self._held = [0]
        self._file: _SpillFile | None = None
        self._lock = threading.Lock()
        weakref.finalize(self, _release, self._runtime, self._held)

    def keep(self, array: Array) -> Array:
        """Something that `[start:stop]` turns back into those rows of `array`."""
        with self._lock:
            if self._runtime.hold(array.nbytes + _OVERHEAD_BYTES):
                self._held[0] += array.nbytes + _OVERHEAD_BYTES
                return array if array.flags.c_contiguous else array.copy()
            self._file = self._file or _SpillFile(self._runtime.settings.temp_dir)
            return _Spilled(self._file, array)


def _release(owner: Runtime, held: list[int]) -> None:
    owner.release(held[0])


class _SpillFile:
    def __init__(self, folder: str | None) -> None:
        import tempfile

        self._folder = folder or tempfile.gettempdir()
        try:
            self._file: IO[bytes] = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._failure(error) from None
        weakref.finalize(self, self._file.close)

    def append(self, array: np.ndarray[Any, Any]) -> int:
        offset, rest = self._file.tell(), as_bytes(array)
        try:
            while len(rest):
                rest = rest[self._file.write(rest.data) :]
        except OSError as error:
            raise self._failure(error) from None
        return offset

    def read_into(self, array: np.ndarray[Any, Any], offset: int) -> None:
        if not read_exactly(self._file.fileno(), array, offset):
            raise ResourceError(f"a temporary file in {self._folder} was cut short.")

    def _failure(self, error: OSError) -> ResourceError:
        return ResourceError(
            f"cannot spill to {self._folder}: {error.strerror}. Choose another --temp-dir, or raise --memory."
        )


class _Spilled:
    __slots__ = ("_file", "_offset", "_on_host", "_row_bytes", "dtype", "shape")

    def __init__(self, file: _SpillFile, array: Array) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self._file, self._on_host, self._row_bytes = file, on_host(array), array.nbytes // max(len(array), 1)
        self._offset = file.append(to_host(array))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(len(self))
        array = np.empty((stop - start, *self.shape[1:]), self.dtype)
        self._file.read_into(array, self._offset + start * self._row_bytes)
        return array if self._on_host else runtime().device.put(array)


def read_exactly(descriptor: int, array: np.ndarray[Any, Any], offset: int) -> bool:
    """Fill a contiguous array from a file. False if the file ends first."""
    rest = as_bytes(array).data
    while len(rest):
        count = os.preadv(descriptor, [rest], offset)
        if not count:
            return False
        rest, offset = rest[count:], offset + count
    return True
