"""What each task last made, and from what: a journal in `.tensorprep/`, beside the YAML.

A line is appended as each task ends, and the last one for a task counts. Every line carries a checksum and is
tested against the files themselves, so a line that is torn, or lost to a concurrent run, only causes a rerun.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
import time
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

_FOLDER = ".tensorprep"
_VERSION = 1
Stamp: TypeAlias = tuple[int, int, int, int]
"""Size, the times of modification and of change in nanoseconds, and the inode.

Only the system can set the time of change. The inode tells apart two files of one moment that a symlink may lead to.
"""

_SECOND = 10**9
_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND
_CHUNK = 1 << 20
_WORTH_REMEMBERING = 1 << 16


class Entry(NamedTuple):
    tool: str
    steps: Mapping[str, str]
    inputs: Mapping[str, FileState]
    outputs: Mapping[str, FileState]
    printed: Sequence[str] = ()


class Record:
    def __init__(self, folder: str, name: str, note: Callable[[str], None], *, kept: bool = True) -> None:
        self._folder = os.path.join(folder, _FOLDER)
        self._path = os.path.join(self._folder, f"{name}.record")
        self.lock_path = os.path.join(self._folder, "lock")
        self._note = note
        self.kept = self._writable = kept
        self._unsaved: set[str] = set()
        self.entries, self._lines = _read(self._path) if kept else ({}, 0)

    def add(self, key: str, entry: Entry) -> None:
        self.entries[key] = entry
        self._save([key])

    def revise(self, key: str, entry: Entry) -> None:
        """For changes whose loss costs little. They are saved at the end."""
        self.entries[key] = entry
        self._unsaved.add(key)

    def close(self) -> None:
        self._save(self._unsaved)
        with suppress(OSError):
            if self._lines > 2 * len(self.entries) + 20:
                self._compact()
            if os.listdir(self._folder) == ["lock"]:
                os.unlink(self.lock_path)
                os.rmdir(self._folder)

    def _save(self, keys: Collection[str]) -> None:
        if not keys or not self._writable:
            return
        try:
            if not self._lines:
                os.makedirs(self._folder, exist_ok=True)
                with open(os.path.join(self._folder, ".gitignore"), "w") as file:
                    file.write("*\n")
            with open(self._path, "ab", buffering=0) as journal:
                journal.write(b"".join(_encoded(key, self.entries[key]) for key in keys))
            self._lines += len(keys)
        except OSError as error:
            self._writable = False
            self._note(f"cannot write {self._path} ({error.strerror}), so the next run will redo this work.")

    def _compact(self) -> None:
        entries, _ = _read(self._path)  # with what other runs have added meanwhile
        draft = f"{self._path}.{os.urandom(4).hex()}.tmp"
        try:
            with open(draft, "wb") as file:
                file.writelines(_encoded(key, entry) for key, entry in entries.items())
            os.replace(draft, self._path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)


def _read(path: str) -> tuple[dict[str, Entry], int]:
    """The entries, and the number of lines."""
    try:
        with open(path, "rb") as file:
            lines = file.read().splitlines()
    except OSError:
        lines = []
    return dict(filter(None, map(_decoded, lines))), len(lines)


def _encoded(key: str, entry: Entry) -> bytes:
    """The newline comes first, so that a torn line cannot spoil the next."""
    text = json.dumps({"version": _VERSION, "task": key, **entry._asdict()}, separators=(",", ":")).encode()
    return b"\n%08x %s" % (zlib.crc32(text), text)


def _decoded(line: bytes) -> tuple[str, Entry] | None:
    checksum, _, text = line.partition(b" ")
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if checksum == b"%08x" % zlib.crc32(text) and (found := json.loads(text))["version"] == _VERSION:
            inputs, outputs = _states(found["inputs"]), _states(found["outputs"])
            return found["task"], Entry(found["tool"], dict(found["steps"]), inputs, outputs, found["printed"])
    return None


def _states(found: Mapping[str, Any]) -> dict[str, FileState]:
    return {name: FileState(digest, tuple(stamp), settled) for name, (digest, stamp, settled) in found.items()}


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
