"""Where files are kept. Formats and pipelines reach a store through `paths`, `InputFile` and `AtomicWrite`."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from tensorprep.model.errors import FileError
from tensorprep.model.lazy import lazy

_URL = re.compile(r"(?i)[a-z][a-z0-9+]+://")


class FileStamp(NamedTuple):
    """The size and version of a file or folder. Writing or replacing it gives another stamp.

    Only the system can set `ctime_ns`. The inode tells apart two files of one moment that a symlink may lead to. An
    object has a digest of its ETag in that place.
    """

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def from_status(cls, status: os.stat_result) -> FileStamp:
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class Listing(NamedTuple):
    """The names in one folder, each sorted."""

    folders: list[str]
    files: list[str]


class Store(Protocol):
    """What is asked of any path. Paths are whole: a local one, or a URL."""

    def stat(self, path: str) -> FileStamp | None:
        """Return the stamp of a file or of a local folder, or None if there is none."""

    def is_file(self, path: str) -> bool: ...

    def is_folder(self, path: str) -> bool:
        """In a bucket, a folder is a prefix of some object."""

    def real_path(self, path: str) -> str:
        """Return the same text for every spelling of a path."""

    def list(self, folder: str) -> Listing: ...

    def walk(self, folder: str) -> Iterator[tuple[str, FileStamp]]:
        """Yield every file within a folder, by its path from there. Links to folders are not followed."""


class LocalStore:
    def stat(self, path: str) -> FileStamp | None:
        try:
            return FileStamp.from_status(os.stat(path))
        except (OSError, ValueError):
            return None

    def is_file(self, path: str) -> bool:
        """Pipes and devices count too."""
        try:
            return not stat.S_ISDIR(os.stat(path).st_mode)
        except (OSError, ValueError):
            return False

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def list(self, folder: str) -> Listing:
        _, folders, files = next(os.walk(folder or ".", onerror=_refuse_unlistable))
        return Listing(sorted(folders), sorted(files))

    def walk(self, folder: str) -> Iterator[tuple[str, FileStamp]]:
        for parent, folders, names in os.walk(folder, onerror=_refuse_unlistable):
            folders.sort()
            for path in (os.path.join(parent, name) for name in sorted(names)):
                if stamp := self.stat(path):
                    yield os.path.relpath(path, folder), stamp


def _refuse_unlistable(error: OSError) -> None:
    raise FileError(f"cannot list {error.filename}: {error.strerror}.")


_LOCAL = LocalStore()


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.match(path))


def store_for(path: str) -> Store:
    """Return the store of a path. The client for URLs is imported only for one."""
    return lazy("io.storage.remote:open_store")(path) if is_url(path) else _LOCAL
