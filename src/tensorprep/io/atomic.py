"""Outputs that are whole or absent: written beside their targets, then renamed."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import signal
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import count
from typing import NamedTuple, Self

from tensorprep.engine.runtime import runtime
from tensorprep.model.errors import FileError

_serial = count()
_LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class _Draft(NamedTuple):
    path: str
    target: str
    sync: bool


class Publication:
    """Files that appear together when the `with` block ends well. Otherwise nothing is left of them."""

    def __init__(self) -> None:
        self._drafts: list[_Draft] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            if kind is None:
                self._publish()

    def draft(self, target: str, *, sync: bool = False) -> str:
        """An empty file that will become `target`. A symlink stays and its target is replaced."""
        streamed = target == "-" or _is_stream(target)
        if streamed:
            import tempfile

            folder = runtime().settings.temp_dir or tempfile.gettempdir()
        else:
            target = os.path.realpath(target)
            folder = os.path.dirname(target)
            _require_replaceable(target)
            self._make_folders(folder)
        _sweep(folder)
        path = os.path.join(folder, f".tensorprep-{_machine()}-{os.getpid()}-{next(_serial)}.tmp")
        self._cleanup.callback(_remove, path)
        private = streamed or os.path.exists(target)
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666))
        self._drafts.append(_Draft(path, target, sync and not streamed))
        return path

    def lock(self, target: str) -> None:
        """Keep other updaters of `target` waiting until this publication ends."""
        folder, name = os.path.split(os.path.realpath(target))
        self._make_folders(folder)
        self._cleanup.enter_context(
            _locked(os.path.join(folder, f".tensorprep-{zlib.crc32(os.fsencode(name)):x}.lock"))
        )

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


def _require_replaceable(target: str) -> None:
    if os.path.isdir(target):
        raise FileError("this is a folder. Name a file in it.")
    if os.path.islink(target):
        raise FileError("this symlink leads round in a circle. Remove it, or name another file.")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise FileError("the file is read-only. Make it writable, or name another.")


def _send(draft: _Draft) -> None:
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


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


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


@contextmanager
def _locked(path: str) -> Iterator[None]:
    while True:
        with open(path, "ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in _LOCKS_UNSUPPORTED:
                    raise
                runtime().note("this file system has no locks, so two jobs must not update one file at once.")
            # The last holder removes the lock file, and a lock on a removed file keeps nobody out.
            if os.fstat(file.fileno()).st_nlink:
                try:
                    yield
                finally:
                    _remove(path)
                return


@cache
def _machine() -> str:
    """Names the place where a process id means something: this host, and this container on it."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return f"{zlib.crc32(f'{os.uname().nodename} {namespace}'.encode()):x}"


@cache
def _sweep(folder: str) -> None:
    """Remove the drafts of processes that were killed outright."""
    with suppress(OSError):
        for name in os.listdir(folder):
            owner = name.startswith(".tensorprep-") and re.fullmatch(rf"\.tensorprep-{_machine()}-(\d+)-\d+\.tmp", name)
            if owner and not _alive(int(owner[1])):
                _remove(os.path.join(folder, name))


def _alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
