"""Sharing a folder with other processes: locks, and temporary files whose names tell which process owns them."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count

_serial = count()
_LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def temporary_name() -> str:
    return f".tensorprep-{_machine_id()}-{os.getpid()}-{next(_serial)}.tmp"


def remove_if_present(path: str) -> None:
    """Remove a temporary file or folder."""
    with suppress(OSError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            import shutil

            shutil.rmtree(path, ignore_errors=True)
        else:
            os.unlink(path)


@contextmanager
def lock_file(folder: str, name: str) -> Iterator[bool]:
    """Hold the lock called `name` in `folder`, once no other process or thread does. Yield whether there are locks.

    The lock is a file of its own, because what it protects is replaced and may not yet exist.
    """
    path = os.path.join(folder, f".tensorprep-{zlib.crc32(os.fsencode(name)):x}.lock")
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


def remove_orphaned_files(folder: str) -> None:
    """Remove the temporary files and folders of processes that were killed outright."""
    pattern = re.compile(rf"\.tensorprep-{_machine_id()}-(\d+)-\d+\.tmp")
    with suppress(OSError):
        for name in os.listdir(folder):
            owner = pattern.fullmatch(name)
            if owner and not _is_alive(int(owner[1])):
                remove_if_present(os.path.join(folder, name))


def _is_alive(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
