"""Outputs that are whole or absent: written beside their targets, then renamed."""

from __future__ import annotations

import os
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import NamedTuple, Self

from tensorprep.engine.runtime.context import runtime
from tensorprep.io.storage.locking import lock_file, remove_if_present, remove_orphaned_files, temporary_name
from tensorprep.model.errors import FileError

_sweep_once = cache(remove_orphaned_files)


class _TemporaryFile(NamedTuple):
    path: str
    target: str
    sync: bool


class AtomicWrite:
    """Files that appear together when the `with` block ends well. Otherwise nothing is left of them."""

    def __init__(self) -> None:
        self._drafts: list[_TemporaryFile] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            if kind is None:
                self._publish()

    def temporary_file(self, target: str, *, sync: bool = False) -> str:
        """An empty file that will become `target`. A symlink stays and its target is replaced."""
        target = "-" if target == "/dev/stdout" else target  # which may lead to a file that the shell has open
        streamed = target == "-" or _is_stream(target)
        if streamed:
            folder = _temporary_folder()
        else:
            target = os.path.realpath(target)
            folder = os.path.dirname(target)
            _require_replaceable(target)
            self._make_folders(folder)
        _sweep_once(folder)
        path = os.path.join(folder, temporary_name())
        self._cleanup.callback(remove_if_present, path)
        private = streamed or os.path.exists(target)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666))
        self._drafts.append(_TemporaryFile(path, target, sync and not streamed))
        return path

    def lock(self, target: str) -> None:
        """Keep other updaters of `target` waiting until this publication ends."""
        if not _is_stream(target):
            folder, name = os.path.split(os.path.realpath(target))
            self._make_folders(folder)
            self._cleanup.enter_context(lock_file(folder, name))

    def _make_folders(self, folder: str) -> None:
        if not os.path.lexists(folder):
            self._make_folders(os.path.dirname(folder))
            with suppress(FileExistsError):
                os.mkdir(folder)
                self._cleanup.callback(_remove_if_empty, folder)

    def _publish(self) -> None:
        streams = [draft for draft in self._drafts if draft.target == "-" or _is_stream(draft.target)]
        files = [draft for draft in self._drafts if draft not in streams]
        for draft in files:
            if draft.sync:
                _sync(draft.path)
            _copy_ownership(draft.target, draft.path)
        with _signals_deferred():
            for draft in files:
                os.replace(draft.path, draft.target)
        for folder in {os.path.dirname(draft.target) for draft in files if draft.sync}:
            with suppress(OSError):  # not every file system can sync a folder
                _sync(folder)
        for draft in streams:
            _send(draft)


def _is_stream(path: str) -> bool:
    """A pipe or a device such as /dev/null is written to, never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _temporary_folder() -> str:
    import tempfile

    folder = runtime().settings.temp_dir or tempfile.gettempdir()
    if not os.access(folder, os.W_OK):
        raise FileError(f"cannot make a temporary file in {folder}.", hint="Choose another --temp-dir.")
    return folder


def _require_replaceable(target: str) -> None:
    if os.path.isdir(target):
        raise FileError("this is a folder.", hint="Name a file in it.")
    if os.path.islink(target):
        raise FileError("this symlink leads round in a circle.", hint="Remove it, or name another file.")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise FileError("the file is read-only.", hint="Make it writable, or name another.")


def _send(draft: _TemporaryFile) -> None:
    import shutil

    with ExitStack() as files:
        stream = sys.stdout.buffer if draft.target == "-" else files.enter_context(open(draft.target, "wb"))
        shutil.copyfileobj(files.enter_context(open(draft.path, "rb")), stream, 1 << 20)
        stream.flush()


def _copy_ownership(old: str, new: str) -> None:
    with suppress(FileNotFoundError):
        status = os.stat(old)
        for owner in (status.st_uid, -1):  # only root may give a file away, but the group may still be ours
            with suppress(OSError):
                os.chown(new, owner, status.st_gid)
                break
        os.chmod(new, stat.S_IMODE(status.st_mode))


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """So that Ctrl-C cannot fall between two renames. Only the main thread is ever interrupted."""
    caught: list[int] = []
    handlers = {}
    with suppress(ValueError):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            handlers[number] = signal.signal(number, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
