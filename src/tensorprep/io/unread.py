"""What a run could not read of its inputs, so that it never replaces a file with one that lacks it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from tensorprep.engine.runtime import Runtime, runtime
from tensorprep.io.input_file import InputFile
from tensorprep.model.errors import FileError
from tensorprep.model.wording import listed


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
    runtime().note(f"{place} has {description}. They are not read.")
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
        lost = listed(unread.missing.values(), 3)
        raise FileError(f"replacing {path} would lose what could not be read of it: {lost}. Write to another file.")


def _unread_of(path: str) -> _Unread:
    return _by_run.setdefault(runtime(), {}).setdefault(os.path.realpath(path), _Unread())
