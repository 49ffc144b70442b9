"""Which files a run has read, and in what state, so that it never replaces one that has changed since."""

from __future__ import annotations

import os
from weakref import WeakKeyDictionary

from tensorprep.engine.runtime import Runtime, runtime
from tensorprep.model.errors import FileError

_Version = tuple[int, int, int]
_by_run: WeakKeyDictionary[Runtime, dict[str, _Version]] = WeakKeyDictionary()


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
            f"another job changed {path} after this one had read it, and that change would be lost. "
            f"Run this again, or write only its own array, to {path}:KEY."
        )


def _seen() -> dict[str, _Version]:
    return _by_run.setdefault(runtime(), {})


def _version(status: os.stat_result) -> _Version:
    return status.st_ino, status.st_size, status.st_mtime_ns
