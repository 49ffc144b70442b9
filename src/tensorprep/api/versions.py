"""The versions of a dataset's files. A copy of it in another process must read the same ones."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from tensorprep.io.storage.paths import read_stamp
from tensorprep.io.storage.store import FileStamp
from tensorprep.io.storage.tracking import count_inputs, read_stamps
from tensorprep.model.errors import FileError

_MEMBERS_PER_READ = 256
"""A folder with more files than this is not looked through after every read."""


class _Version(NamedTuple):
    checksum: int
    members: int = 0


class Versions:
    def __init__(self) -> None:
        self._known: dict[str, _Version | None] = {}
        self._reads = 0

    def add(self, path: str) -> None:
        if (version := _read_version(path)) is None:
            raise FileError(f"{os.path.relpath(path)}: there is no such file.")
        self._known[path] = version

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Check the files before and after a block, and add those that are opened in it, such as operands."""
        self.require_unchanged()
        count = count_inputs()
        try:
            yield
        finally:
            if opened := list(islice(read_stamps().items(), count, None)):
                self._add_opened(opened)
            self.require_unchanged()

    def _add_opened(self, opened: list[tuple[str, FileStamp | None]]) -> None:
        known = set(map(os.path.realpath, self._known))
        for path, stamp in opened:
            if path not in known and os.path.dirname(path) not in known:
                self._known[path] = _read_version(path) if os.path.isdir(path) else _Version(_hash(stamp))
                known.add(path)

    def require_unchanged(self) -> None:
        for path in list(self._known):
            self._require_same(path)

    def check_after_read(self) -> None:
        """As `require_unchanged`, but in a time that does not grow with the size of a folder."""
        self._reads += 1
        for path, version in list(self._known.items()):
            if not version or self._reads % (1 + version.members // _MEMBERS_PER_READ) == 0:
                self._require_same(path)

    def _require_same(self, path: str) -> None:
        if _read_version(path) != self._known[path]:
            name = os.path.relpath(path)
            raise FileError(f"{name} has changed since the dataset was opened.", hint="Open it again.")


def _read_version(path: str) -> _Version | None:
    if not os.path.isdir(path):
        stamp = read_stamp(path)
        return stamp and _Version(_hash(stamp))
    hashes = [_hash(read_stamp(f"{folder}/{name}")) for folder, _, names in os.walk(path) for name in names]
    return _Version(sum(hashes), len(hashes))


def _hash(stamp: FileStamp | None) -> int:
    """Return a number that stays the same when a file is only linked, or its permissions change."""
    return hash(stamp._replace(ctime_ns=0)) if stamp else 0
