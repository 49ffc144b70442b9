"""What a run has read of each file, so that it never replaces one that has changed, or loses what it could not read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from tensorprep.engine.runtime.context import Runtime, note, runtime
from tensorprep.model.errors import FileError
from tensorprep.model.wording import format_list

if TYPE_CHECKING:
    from tensorprep.io.storage.input_file import InputFile

_Version = tuple[int, int, int]
_versions_by_run: WeakKeyDictionary[Runtime, dict[str, _Version]] = WeakKeyDictionary()


def record_read(path: str, status: os.stat_result) -> None:
    """A run may open a file several times. The first counts."""
    _seen().setdefault(os.path.realpath(path), _version(status))


def record_written(path: str) -> None:
    """The run's own change is no surprise to it."""
    _seen()[os.path.realpath(path)] = _version(os.stat(path))


def was_read(path: str) -> bool:
    return os.path.realpath(path) in _seen()


def require_unchanged(path: str) -> None:
    if os.path.exists(path) and _version(os.stat(path)) != _seen()[os.path.realpath(path)]:
        raise FileError(
            f"another job changed {path} after this one had read it, and that change would be lost.",
            hint=f"Run this again, or write only its own array, to {path}:KEY.",
        )


def _seen() -> dict[str, _Version]:
    return _versions_by_run.setdefault(runtime(), {})


def _version(status: os.stat_result) -> _Version:
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass
class _Unread:
    """Descriptions of what one file holds that was not understood, by the member that holds it."""

    found: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    """Those that the file's replacement lacks so far."""


_by_run: WeakKeyDictionary[Runtime, dict[str, _Unread]] = WeakKeyDictionary()


def record_unread(file: InputFile, description: str, member: str = "") -> None:
    """Note bytes of an input, or of one of its members, that are passed over."""
    place = f"{file.name}:{member}" if member else file.name
    note(f"{place} has {description}. They are not read.")
    if file.path:
        _unread_of(file.path).found[member] = f"{description} in '{member}'" if member else description


def record_copied(file: InputFile, member: str) -> None:
    """The output being written holds every byte of this member."""
    if file.path:
        _unread_of(file.path).missing.pop(member, None)


def record_left_out(path: str, description: str) -> None:
    """The output being written goes without an unreadable member of the input at `path`."""
    _unread_of(path).missing[description] = description


@contextmanager
def keeping_unread(path: str) -> Iterator[None]:
    """Around writing a draft of `path`. Refuses the draft if it lacks what could not be read of the old file."""
    unread = _unread_of(path)
    unread.missing = dict(unread.found)
    yield
    if unread.missing and path != "-":
        lost = format_list(unread.missing.values(), 3)
        raise FileError(
            f"replacing {path} would lose what could not be read of it: {lost}.", hint="Write to another file."
        )


def _unread_of(path: str) -> _Unread:
    return _by_run.setdefault(runtime(), {}).setdefault(os.path.realpath(path), _Unread())
