"""The versions of a dataset's files. A copy of it in another process must read the same ones."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple

from tensorprep.engine.runtime.threads import ThreadPool
from tensorprep.io.storage.paths import is_folder, read_stamp, real_path, relative
from tensorprep.io.storage.store import FileStamp, is_url
from tensorprep.io.storage.tracking import count_inputs, read_stamps
from tensorprep.io.storage.urls import Secrets
from tensorprep.model.errors import FileError
from tensorprep.model.lazy import lazy

_MEMBERS_PER_READ = 256
"""A folder with more files than this is not looked through after every read."""
_SECONDS_PER_REQUEST, _SPARE_REQUESTS = 1.0, 8
"""How often reads may ask a server for a version, and how often at once after a pause."""
_REQUESTS_AT_ONCE = 16


class _Version(NamedTuple):
    checksum: int
    members: int = 0


class Versions:
    def __init__(self) -> None:
        self._known: dict[str, _Version | None] = {}
        self._urls: dict[str, _Version | None] = {}
        """These are checked less often. That mixes no versions, as each range is asked for by its version."""
        self._reads = self._requests = 0
        self._next_request = 0.0

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_next_request": 0.0, "_secrets": Secrets(self._urls)}

    def add(self, paths: Sequence[str]) -> None:
        for path, version in zip(paths, _read_versions(paths), strict=True):
            if version is None:
                raise FileError(f"{relative(path)}: there is no such file.")
            (self._urls if is_url(path) else self._known)[path] = version

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Check the files before and after a block, and add those that are opened in it, such as operands."""
        self._check_local()
        count = count_inputs()
        try:
            yield
        finally:
            if opened := list(islice(read_stamps().items(), count, None)):
                self._add_opened(opened)
            self._check_local()

    def _add_opened(self, opened: list[tuple[str, FileStamp | None]]) -> None:
        known = {real_path(path): path for path in [*self._known, *self._urls]}
        for path, stamp in opened:
            if is_url(path) and path in known:
                version = self._urls[known[path]]
                is_file = stamp and version and not version.members
                _require_same(path, version, _Version(_hash(stamp)) if is_file else _read_version(known[path]))
            elif path not in known and os.path.dirname(path) not in known:
                version = _Version(_hash(stamp)) if stamp and not is_folder(path) else _read_version(path)
                (self._urls if is_url(path) else self._known)[path] = version
                known[path] = path

    def require_unchanged(self) -> None:
        self._check_local()
        urls = list(self._urls)
        for url, now in zip(urls, _read_versions(urls), strict=True):
            _require_same(url, self._urls[url], now)

    def _check_local(self) -> None:
        for path, version in list(self._known.items()):
            _require_same(path, version, _read_version(path))

    def check_after_read(self) -> None:
        """As `require_unchanged`, but in a time that does not grow with the size of a folder."""
        self._reads += 1
        for path, version in list(self._known.items()):
            if not version or self._reads % (1 + version.members // _MEMBERS_PER_READ) == 0:
                _require_same(path, version, _read_version(path))
        self.check_next_url()

    def check_next_url(self) -> None:
        """Ask for the version of one URL, in turn, unless the server has been asked too often of late."""
        now = time.monotonic()
        if not self._urls or now < self._next_request:
            return
        url, version = list(self._urls.items())[self._requests % len(self._urls)]
        _require_same(url, version, _read_version(url))
        wait = _SECONDS_PER_REQUEST * (1 + (version.members if version else 0) // _MEMBERS_PER_READ)
        self._next_request = max(self._next_request, now - _SPARE_REQUESTS * _SECONDS_PER_REQUEST) + wait
        self._requests += 1


def _require_same(path: str, known: _Version | None, now: _Version | None) -> None:
    if now != known:
        raise FileError(f"{relative(path)} has changed since the dataset was opened.", hint="Open it again.")


def _read_versions(paths: Sequence[str]) -> list[_Version | None]:
    with closing(ThreadPool(_REQUESTS_AT_ONCE if sum(map(is_url, paths)) > 1 else 1)) as pool:
        return list(pool.map(_read_version, paths))


def _read_version(path: str) -> _Version | None:
    if is_url(path):
        stamps = lazy("io.storage.remote_folder:ask_stamps")(path)
        return _Version(sum(map(_hash, stamps.values())), 0 if "" in stamps else len(stamps)) if stamps else None
    if not os.path.isdir(path):
        stamp = read_stamp(path)
        return stamp and _Version(_hash(stamp))
    hashes = [_hash(read_stamp(f"{folder}/{name}")) for folder, _, names in os.walk(path) for name in names]
    return _Version(sum(hashes), len(hashes))


def _hash(stamp: FileStamp | None) -> int:
    """Return a number that stays the same when a file is only linked, or its permissions change."""
    return hash(stamp._replace(ctime_ns=0)) if stamp else 0
