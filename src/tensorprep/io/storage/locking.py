"""Sharing a folder with other processes: locks, and temporary files whose names tell which process owns them."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import stat
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import count
from weakref import WeakValueDictionary

_serial = count()
_LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_TEMPORARY_NAME = r"\.tensorprep-(?P<machine>[0-9a-f]+)-(?P<process>\d+)-\d+\.(tmp|old)"
_thread_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_thread_locks_guard = threading.Lock()
os.register_at_fork(after_in_child=_thread_locks.clear)


def temporary_name() -> str:
    return f".tensorprep-{_machine_id()}-{os.getpid()}-{next(_serial)}.tmp"


def is_temporary_name(name: str) -> bool:
    return re.fullmatch(_TEMPORARY_NAME, name) is not None


def remove_if_present(path: str) -> None:
    """Remove a temporary file or folder."""
    with suppress(OSError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            import shutil

            shutil.rmtree(path, ignore_errors=True)
        else:
            os.unlink(path)


def sync_file(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(path: str) -> None:
    with suppress(OSError):  # not every file system can
        sync_file(path)


@contextmanager
def lock_file(folder: str, name: str, *, required: bool = True) -> Iterator[bool]:
    """Hold the lock called `name` in `folder`, once no other process or thread does.

    Yield whether it keeps other processes out, which some file systems cannot do. Unless it is `required`, the folder
    is made, and the work goes ahead even if that cannot be written to.
    """
    # The lock is a file of its own, because what it protects is replaced and may not yet exist.
    path = os.path.join(os.path.realpath(folder), f".tensorprep-{zlib.crc32(os.fsencode(name)):x}.lock")
    with _thread_locks_guard:  # on NFS, the threads of a process share its file locks
        thread_lock = _thread_locks.setdefault(path, threading.Lock())
    with thread_lock, ExitStack() as held:
        try:
            if not required:
                os.makedirs(folder, exist_ok=True)
            has_locks = held.enter_context(_lock_among_processes(path))
        except OSError:
            if required:
                raise
            has_locks = False
        yield has_locks


@contextmanager
def _lock_among_processes(path: str) -> Iterator[bool]:
    has_locks = True
    while True:
        with open(path, "ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in _LOCKS_UNSUPPORTED:
                    raise
                has_locks = False
            # The last holder removes the lock file, and a lock on a removed file keeps nobody out.
            if os.fstat(file.fileno()).st_nlink:
                try:
                    yield has_locks
                finally:
                    remove_if_present(path)
                return


@cache
def _machine_id() -> str:
    """Return a name for where a process id means something: this host, and this container on it."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return f"{zlib.crc32(f'{os.uname().nodename} {namespace}'.encode()):x}"


def list_orphaned_files(folder: str) -> list[str]:
    """Return the temporary files and folders of processes that were killed outright."""
    try:
        matches = filter(None, map(re.compile(_TEMPORARY_NAME).fullmatch, os.listdir(folder)))
    except OSError:
        return []
    local = (match for match in matches if match["machine"] == _machine_id())
    return [os.path.join(folder, match[0]) for match in local if not _is_alive(int(match["process"]))]


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
