"""Keeps arrays for later: in memory while the budget allows, then in a nameless temporary file."""

from __future__ import annotations

import math
import threading
import weakref
from typing import IO, Any

import numpy as np

from tensorprep.backend import files
from tensorprep.backend.arrays import on_host, to_host, view_as_bytes
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.runtime.context import Runtime, runtime
from tensorprep.model.dtypes import TEXT
from tensorprep.model.errors import ResourceError
from tensorprep.model.tensors import Array
from tensorprep.model.text import memory_of

_OVERHEAD_BYTES = 128


class Spool:
    """The one way to keep data across blocks, so that work in memory and work on disk are the same code.

    `store` takes an array and returns a handle, which has its `shape` and `dtype` and gives rows when sliced with
    `[start:stop]`. While half of the budget lasts, the handle is the array itself. After that the bytes go to a
    temporary file, which has no name, so that not even a kill leaves it behind. Any thread may store or slice. The
    memory counts against the budget until the spool is garbage-collected, so keep it for as long as its handles.
    """

    def __init__(self) -> None:
        self._runtime = runtime()
        self._held = {False: 0, True: 0}
        """On the host, and on the GPU."""
        self._file: SpillFile | None = None
        self._lock = threading.Lock()
        weakref.finalize(self, _release, self._runtime, self._held)

    def store(self, array: Array) -> Array:
        """Store `array`, on disk if the budget is used up, and return a handle that gives its rows when sliced."""
        nbytes, on_gpu = _footprint(array)
        with self._lock:
            if self._runtime.budget.try_hold(nbytes, on_gpu=on_gpu):
                self._held[on_gpu] += nbytes
                return array if array.flags.c_contiguous else array.copy()
            self._file = self._file or SpillFile(self._runtime.settings.temp_dir)
            return (_SpilledText if array.dtype == TEXT else _Spilled)(self._file, array)

    def discard(self, handle: Array) -> None:
        """Give a handle's memory back to the budget, ahead of the rest. The caller then drops the handle."""
        if not isinstance(handle, _Spilled | _SpilledText):
            nbytes, on_gpu = _footprint(handle)
            with self._lock:
                self._held[on_gpu] -= nbytes
            self._runtime.budget.release(nbytes, on_gpu=on_gpu)


def _footprint(array: Array) -> tuple[int, bool]:
    """Return the bytes that holding `array` takes, and whether they are on the GPU."""
    return memory_of(array) + _OVERHEAD_BYTES, not on_host(array)


def _release(owner: Runtime, held: dict[bool, int]) -> None:
    for on_gpu, nbytes in held.items():
        owner.budget.release(nbytes, on_gpu=on_gpu)


class SpillFile:
    """A nameless temporary file, which goes when this is garbage-collected."""

    def __init__(self, folder: str | None) -> None:
        import tempfile

        self._folder = folder or tempfile.gettempdir()
        try:
            self._file: IO[bytes] = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._failure(error) from None
        weakref.finalize(self, self._file.close)

    def append(self, array: np.ndarray[Any, Any]) -> int:
        offset, rest = self._file.tell(), view_as_bytes(array)
        try:
            while len(rest):
                rest = rest[self._file.write(rest.data) :]
        except OSError as error:
            raise self._failure(error) from None
        return offset

    def read_into(self, array: np.ndarray[Any, Any], offset: int) -> None:
        self._require_whole(files.read_exactly(self._file.fileno(), array, offset))

    def read_ranges(self, array: Array, offsets: Array, lengths: Array) -> None:
        self._require_whole(files.read_ranges(self._file.fileno(), array, offsets, lengths))

    def prefetch_ranges(self, offsets: Array, lengths: Array) -> None:
        files.prefetch_ranges(self._file.fileno(), offsets, lengths)

    def _require_whole(self, was_read: bool) -> None:
        if not was_read:
            raise ResourceError(f"a temporary file in {self._folder} was cut short.")

    def _failure(self, error: OSError) -> ResourceError:
        return ResourceError(
            f"cannot write a temporary file in {self._folder}: {error.strerror}.",
            hint="Choose another --temp-dir, or raise --memory.",
        )


class _Spilled:
    __slots__ = ("_file", "_offset", "_on_host", "_row_bytes", "dtype", "shape")

    def __init__(self, file: SpillFile, array: Array) -> None:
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


class _SpilledText:
    dtype = TEXT

    def __init__(self, file: SpillFile, array: Array) -> None:
        self.shape, text = array.shape, Utf8.from_text(array)
        self._offsets, self._data = _Spilled(file, text.offsets), _Spilled(file, text.data)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(len(self))
        width = math.prod(self.shape[1:])
        offsets = self._offsets[start * width : stop * width + 1]
        text = Utf8(offsets - offsets[0], self._data[offsets[0] : offsets[-1]])
        return text.to_text().reshape(stop - start, *self.shape[1:])
