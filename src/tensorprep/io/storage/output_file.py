"""A file that is filled from the front, with room for headers to be patched afterwards."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from typing import Any, Self

import numpy as np

_ALLOCATE_AHEAD = 16 << 20
_KEEP_SIZE = 1
_TOUCH_BYTES = 1 << 16
WRITE_BYTES = 1 << 20
"""Larger writes took up to three times the system time in a virtual machine, probably to get huge pages."""


class OutputFile:
    """A file open for writing. It is never mapped, as a full disk under a map kills the process."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDWR)
        self.position = 0
        self._allocated = 1 << 20
        self._lock = threading.Lock()
        """After a failure, a thread that is still at work must not write to whatever file gets the descriptor next."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            descriptor, self._descriptor = self._descriptor, -1
        try:
            os.ftruncate(descriptor, self.position)  # returns what was allocated ahead
        finally:
            os.close(descriptor)

    def write(self, buffer: Any) -> None:
        self.patch(self.reserve(len(buffer)), buffer)

    def reserve(self, count: int) -> int:
        """Skip bytes that are to be patched later, and return where they start."""
        start, self.position = self.position, self.position + count
        self.preallocate(self.position)
        return start

    def preallocate(self, size: int) -> None:
        if size > self._allocated:
            allocate(self._descriptor, self._allocated, size + _ALLOCATE_AHEAD - self._allocated)
            self._allocated = size + _ALLOCATE_AHEAD

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self._descriptor, count, offset)

    def patch(self, offset: int, buffer: Any) -> None:
        """Write at an offset that has been reserved. Any thread may call this."""
        rest = memoryview(buffer)
        np.asarray(rest)[::_TOUCH_BYTES].copy()  # a write from pages that are not yet mapped takes twice as long
        with self._lock:
            while len(rest):
                count = os.pwrite(self._descriptor, rest[:WRITE_BYTES], offset)
                rest, offset = rest[count:], offset + count


def allocate(descriptor: int, offset: int, count: int) -> None:
    """Allocate blocks ahead, which makes writing a third faster on ext4. `posix_fallocate` is slow on NFS."""
    if sys.platform == "linux":
        ctypes.CDLL(None).fallocate(descriptor, _KEEP_SIZE, ctypes.c_int64(offset), ctypes.c_int64(count))
