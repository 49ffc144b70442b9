"""What a run has read of each input, so that replacing one loses neither a later change nor unreadable bytes."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from tensorprep.engine.runtime.context import Runtime, note, runtime
from tensorprep.model.errors import FileError
from tensorprep.model.wording import format_list

if TYPE_CHECKING:
    from tensorprep.io.storage.input_file import InputFile

T = TypeVar("T")


class FileStamp(NamedTuple):
    """What the file system says of a file or folder. Writing or replacing it gives another stamp.

    Only the system can set `ctime_ns`. The inode tells apart two files of one moment that a symlink may lead to.
    """

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def from_status(cls, status: os.stat_result) -> FileStamp:
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def read_stamp(path: str) -> FileStamp | None:
    """Return the stamp of a file or folder, or None if there is none at `path`."""
    try:
        return FileStamp.from_status(os.stat(path))
    except (OSError, ValueError):
        return None


def per_run(create: Callable[[], T]) -> Callable[[], T]:
    """Return a function that gives the current run's own result of `create`, which is dropped when the run ends."""
    values: WeakKeyDictionary[Runtime, T] = WeakKeyDictionary()

    def get() -> T:
        run = runtime()
        if run not in values:
            values[run] = create()
            run.resources.callback(values.pop, run, None)
        return values[run]

    return get


@dataclass(eq=False, repr=False)
class _Unread:
    """Descriptions of what one file holds that was not understood, by the member that holds it."""

    found: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    """Those that the file's replacement lacks so far."""


_stamps: Callable[[], dict[str, FileStamp | None]] = per_run(dict)
_members: Callable[[], set[str]] = per_run(set)
_unread: Callable[[], dict[str, _Unread]] = per_run(lambda: defaultdict(_Unread))


def record_read(path: str, stamp: FileStamp) -> None:
    """Remember the version of an input. If a run opens it several times, the first counts."""
    _stamps().setdefault(os.path.realpath(path), stamp)


def record_member(path: str) -> None:
    """Remember that a file is one of several that make an input, as a shard is."""
    _members().add(os.path.realpath(path))


def refuse_member(path: str) -> None:
    """Raise if replacing this file alone would break the input that it belongs to."""
    if os.path.realpath(path) in _members():
        raise FileError(f"{path} is part of an input, which replacing it would break.", hint="Write to another folder.")


def record_written(path: str) -> None:
    """Accept the run's own change to an input."""
    for each in _paths_read_within(path):
        _stamps()[each] = read_stamp(each)


def was_read(path: str) -> bool:
    return os.path.realpath(path) in _stamps()


def count_inputs() -> int:
    return len(_stamps())


def require_unchanged(path: str) -> None:
    """Raise if an input, or any member that was read of a folder, has changed since."""
    if os.path.exists(path) and any(read_stamp(each) != _stamps().get(each) for each in _paths_read_within(path)):
        raise FileError(
            f"another job changed {path} after this one had read it, and that change would be lost.",
            hint=f"Run this again, or write only its own array, to {path}:KEY.",
        )


def _paths_read_within(path: str) -> list[str]:
    path = os.path.realpath(path)
    return [path, *list_read_within(path)]


def list_read_within(path: str) -> list[str]:
    """Return the inputs that lie within the folder at this real path."""
    return [each for each in _stamps() if each.startswith(path + os.sep)] if os.path.isdir(path) else []


def record_unread(file: InputFile, description: str, member: str = "") -> None:
    """Note bytes of an input, or of one of its members, that are skipped."""
    place = f"{file.name}:{member}" if member else file.name
    note(f"{place} has {description}. They are not read.")
    if file.path:
        _unread_of(file.path).found[member] = f"{description} in '{member}'" if member else description


def record_copied(file: InputFile, member: str) -> None:
    """Record that the output being written holds every byte of this member."""
    if file.path:
        _unread_of(file.path).missing.pop(member, None)


def record_left_out(path: str, description: str) -> None:
    """Record that the output being written lacks an unreadable member of the input at `path`."""
    _unread_of(path).missing[description] = description


@contextmanager
def require_nothing_lost(path: str) -> Iterator[None]:
    """Refuse the replacement of `path` that is written within, if it lacks what could not be read of the old file."""
    unread = _unread_of(path)
    unread.missing = dict(unread.found)
    yield
    if unread.missing and path != "-":
        lost = format_list(unread.missing.values(), 3)
        raise FileError(
            f"replacing {path} would lose what could not be read of it: {lost}.", hint="Write to another file."
        )


def _unread_of(path: str) -> _Unread:
    return _unread()[os.path.realpath(path)]
