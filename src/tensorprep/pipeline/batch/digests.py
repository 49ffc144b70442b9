"""The content of files as hashes, with size and times as a shortcut."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from typing import NamedTuple, TypeAlias

Stamp: TypeAlias = tuple[int, int, int, int]
"""Size, the times of modification and of change in nanoseconds, and the inode.

Only the system can set the time of change. The inode tells apart two files of one moment that a symlink may lead to.
"""

_SECOND = 10**9
_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND
_CHUNK = 1 << 20
_WORTH_REMEMBERING = 1 << 16


class FileState(NamedTuple):
    sha256: str
    """Empty if it was not asked for, or the file changed while it was in use."""
    stamp: Stamp
    settled: bool
    """Whether the file system's clock had moved on, so that any later write must give another stamp."""


_large_files: dict[str, FileState] = {}
"""So that an operand of a thousand tasks is hashed once in each process."""


def stamp_of(path: str) -> Stamp | None:
    """None for anything but a file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def state_of(path: str, known: FileState | None = None, *, hashing: bool = True) -> FileState | None:
    """Reads the file only if no `known` state has its stamp."""
    stamp = stamp_of(path)
    if stamp is None:
        return None
    if not hashing:
        return FileState("", stamp, False)
    for state in (known, _large_files.get(path)):
        if state and state.settled and state.stamp == stamp:
            return state
    digest = hashlib.sha256()
    try:
        with open(path, "rb", buffering=0) as file:
            while chunk := file.read(min(_CHUNK, stamp[0] + 1)):
                digest.update(chunk)
    except OSError:
        return None
    if stamp_of(path) != stamp:
        return FileState("", stamp, False)
    changed = stamp[2]
    state = FileState(
        digest.hexdigest(), stamp, time.time_ns() - changed > (_TICK if changed % _SECOND else _COARSE_TICK)
    )
    if stamp[0] >= _WORTH_REMEMBERING:
        _large_files[path] = state
    return state
