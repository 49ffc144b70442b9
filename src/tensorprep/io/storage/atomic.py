"""Outputs that are whole or absent: written as temporary files or folders beside their targets, then renamed.

Those for a bucket are written in the temporary folder, then uploaded.
"""

from __future__ import annotations

import os
import signal
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import filterfalse
from typing import NamedTuple, Self

from tensorprep.engine.runtime.context import detail, runtime
from tensorprep.io.storage.input_file import InputFolder
from tensorprep.io.storage.journal import Rename, UnfinishedChangeError, apply, finish_interrupted, journaled, settle
from tensorprep.io.storage.locking import (
    list_orphaned_files,
    lock_file,
    remove_if_present,
    sync_file,
    sync_folder,
    temporary_name,
)
from tensorprep.io.storage.paths import is_file, is_folder, list_folder, read_stamp, real_path
from tensorprep.io.storage.store import FileStamp, is_url, store_for
from tensorprep.io.storage.tracking import changed_by_another_job
from tensorprep.model.errors import FileError
from tensorprep.model.lazy import lazy


class _Temporary(NamedTuple):
    path: str
    target: str
    sync: bool
    removes: bool = False


class AtomicWrite:
    """Files and folders that appear together when the `with` block ends well. Otherwise nothing is left of them."""

    def __init__(self) -> None:
        self._to_rename: list[_Temporary] = []
        self._to_stream: list[_Temporary] = []
        self._to_upload: dict[str, str] = {}
        """The temporary file or folder for each URL."""
        self._index_of: dict[str, str] = {}
        self._to_delete: list[str] = []
        self._locked: dict[str, FileStamp | None] = {}
        self._cleanup = ExitStack()
        self._litter: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            try:
                if kind is None:
                    self._publish()
            except UnfinishedChangeError:
                self._litter.clear()
                raise
            finally:
                for path in self._litter:
                    remove_if_present(path)

    @property
    def targets(self) -> list[str]:
        """The real paths that are replaced or removed."""
        return [*(temporary.target for temporary in self._to_rename), *self._to_upload, *self._to_delete]

    def temporary_file(self, target: str, *, sync: bool = False, index: str | None = None) -> str:
        """Return the path of an empty file that will become `target`. A symlink stays and its target is replaced.

        `index` is another target, which lists this one.
        """
        if is_url(target):
            if target.endswith("/") or target.count("/") < 3:
                raise FileError("this is a folder.", hint="Name a file in it.")
            if index:
                self._index_of[real_path(target)] = real_path(index)
            path = self._new_upload(target, is_file=True)
            _create_file(path, private=True)
            return path
        if target == "/dev/stdout":  # which may lead to a file that the shell has open
            target = "-"
        if target == "-" or _is_stream(target):
            path = self._new_path(_system_temporary_folder())
            _create_file(path, private=True)
            self._to_stream.append(_Temporary(path, target, sync=False))
            return path
        target = os.path.realpath(target)
        if os.path.isdir(target):
            raise FileError("this is a folder.", hint="Name a file in it.")
        _require_replaceable(target)
        path = self._new_path(os.path.dirname(target))
        _create_file(path, private=os.path.exists(target))
        self._to_rename.append(_Temporary(path, target, sync))
        return path

    def temporary_folder(self, target: str, may_replace: Callable[[InputFolder], bool], *, sync: bool = False) -> str:
        """Return the path of an empty folder that will become `target`.

        An existing folder is replaced with all that it holds, so it must be empty or pass `may_replace`.
        """
        if target == "-" or is_file(target):
            raise FileError("this format is written as a folder, and this is a file or a pipe.", hint="Name a folder.")
        target = settle(target)
        _require_replaceable(target)
        exists = is_folder(target)
        if exists and (names := _list_contents(target)) and not may_replace(folder := InputFolder(target)):
            name = next(filterfalse(lazy("io.zarr.layout:is_store_file"), folder.list_members()), names[0])
            raise FileError(
                f"this folder holds other files, such as '{name}', which would be lost.",
                hint="Remove it, or name another.",
            )
        if is_url(target):
            path = self._new_upload(target, is_file=False)
            os.mkdir(path, 0o700)
            return path
        path = self._new_path(os.path.dirname(target))
        os.mkdir(path, 0o700 if exists else 0o777)
        self._to_rename.append(_Temporary(path, target, sync))
        return path

    def remove(self, target: str) -> None:
        """Remove a file, a folder or a symlink as a part of the change."""
        if is_url(target):
            self._to_delete.append(real_path(target))
            return
        folder, name = os.path.split(target.rstrip("/"))
        folder = os.path.realpath(folder)
        self._to_rename.append(_Temporary(self._new_path(folder), os.path.join(folder, name), sync=False, removes=True))

    def lock(self, target: str) -> None:
        """Keep other updaters of `target` waiting until the `with` block ends, and refuse to undo any other write.

        A bucket has no locks, so there it does only the latter.
        """
        if is_url(target):
            self._locked[real_path(target)] = read_stamp(target)
        elif not _is_stream(target):
            folder, name = os.path.split(os.path.realpath(target))
            self._make_folders(folder)
            if not self._cleanup.enter_context(lock_file(folder, name)):
                detail("this file system has no locks, so jobs that update one file at once do not take turns.")
            self._locked[target] = read_stamp(settle(target))

    def take_turn(self) -> None:
        """Wait for other changes to the targets. Of several, keep out other writers of several in their folder."""
        targets = [temporary.target for temporary in self._to_rename]
        if len(targets) > 1:
            self._cleanup.enter_context(lock_file(os.path.dirname(min(targets)), "/parts"))
        for target in targets:
            settle(target)

    def _new_upload(self, url: str, *, is_file: bool) -> str:
        check_target(url)
        if not self._to_upload:  # any others are checked together, before the upload
            lazy("io.storage.uploads:refuse_clash")(url, is_file)
        path = self._to_upload[real_path(url)] = self._new_path(os.path.realpath(_system_temporary_folder()))
        return path

    def _new_path(self, folder: str) -> str:
        self._make_folders(folder)
        _sweep_once(folder)
        self._litter.append(os.path.join(folder, temporary_name()))
        return self._litter[-1]

    def _make_folders(self, folder: str) -> None:
        if not os.path.lexists(folder):
            self._make_folders(os.path.dirname(folder))
            with suppress(FileExistsError):
                os.mkdir(folder)
                self._cleanup.callback(_remove_if_empty, folder)

    def _publish(self) -> None:
        for temporary in self._to_rename:
            if temporary.sync:
                _sync_tree(temporary.path)
            _copy_ownership(temporary.target, temporary.path)
        if len(self._to_rename) == 1:  # several wait for other changes as they claim their folders
            settle(self._to_rename[0].target)
        for target, stamp in self._locked.items():
            if read_stamp(target) != stamp:
                raise changed_by_another_job(target)
        if self._to_upload:  # first, as it is the likeliest to fail
            lazy("io.storage.uploads:publish")(self._to_upload, self._index_of, self._locked)
        if self._to_delete:
            lazy("io.storage.uploads:remove_objects")(self._to_delete)
        if self._to_rename:
            self._rename_all(sync=any(temporary.sync for temporary in self._to_rename))
        for temporary in self._to_stream:
            _copy_to_stream(temporary.path, temporary.target)

    def _rename_all(self, *, sync: bool) -> None:
        renames = [Rename(each.path, each.target, each.removes) for each in self._to_rename]
        self._litter += [rename.set_aside for rename in renames]
        if len(renames) == 1 and not os.path.isdir(renames[0].target):  # which one rename replaces
            apply(renames[0])
            if sync:
                sync_folder(os.path.dirname(renames[0].target))
            return
        with journaled(renames, sync=sync), _defer_signals():
            for rename in renames:
                apply(rename)


def check_target(path: str) -> None:
    """Refuse, before any work, a URL that cannot be written to."""
    if is_url(path):
        lazy("io.storage.uploads:check_target")(path)


def remove_orphaned_files(folder: str) -> None:
    """Remove the temporary files and folders of killed processes, except those that a committed change needs."""
    orphans = list_orphaned_files(folder)
    with suppress(FileError):  # it is for those who use the files of that change to refuse
        if orphans:
            finish_interrupted(folder)
        for path in orphans:
            remove_if_present(path)


_sweep_once = cache(remove_orphaned_files)


def remove_output(path: str) -> None:
    """Remove a file or a folder, if it is there. A folder is renamed first, so that no part of it can stay behind."""
    if is_url(path):
        lazy("io.storage.uploads:remove_objects")([real_path(path)])
        return
    path = path.rstrip("/")
    with suppress(FileNotFoundError):
        hidden = os.path.join(os.path.dirname(path), temporary_name())
        os.rename(path, hidden)
        remove_if_present(hidden)


def remove_quietly(path: str) -> None:
    """Remove a file or an object of our own, if that can be done."""
    if is_url(path):
        with suppress(FileError):
            remove_output(path)
    else:
        remove_if_present(path)


def _list_contents(folder: str) -> list[str]:
    """Return the names in a folder. In a bucket, folders that are only marked count for nothing."""
    if is_url(folder) and next(store_for(folder).walk(folder), None) is None:
        return []
    folders, files = list_folder(folder)
    return [*files, *folders]


def _create_file(path: str, *, private: bool) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666))


def _is_stream(path: str) -> bool:
    """Return whether it is a pipe or a device such as /dev/null, which is written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _system_temporary_folder() -> str:
    import tempfile

    folder = runtime().settings.temp_dir or tempfile.gettempdir()
    if not os.access(folder, os.W_OK):
        raise FileError(f"cannot make a temporary file in {folder}.", hint="Choose another --temp-dir.")
    return folder


def _require_replaceable(target: str) -> None:
    if os.path.islink(target):
        raise FileError("this symlink leads round in a circle.", hint="Remove it, or name another file.")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise FileError("the file is read-only.", hint="Make it writable, or name another.")


def _copy_to_stream(path: str, target: str) -> None:
    import shutil

    with ExitStack() as files:
        stream = sys.stdout.buffer if target == "-" else files.enter_context(open(target, "wb"))
        shutil.copyfileobj(files.enter_context(open(path, "rb")), stream, 1 << 20)
        stream.flush()


def _copy_ownership(old: str, new: str) -> None:
    with suppress(FileNotFoundError):
        status = os.stat(old)
        for owner in (status.st_uid, -1):  # only root may give a file away, but the group may still be ours
            with suppress(OSError):
                os.chown(new, owner, status.st_gid)
                break
        os.chmod(new, stat.S_IMODE(status.st_mode))


def _sync_tree(path: str) -> None:
    """Flush a file, or all that a folder holds, to disk."""
    if not os.path.isdir(path):
        sync_file(path)
    for folder, _, names in os.walk(path):
        for name in names:
            sync_file(os.path.join(folder, name))
        sync_folder(folder)


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


@contextmanager
def _defer_signals() -> Iterator[None]:
    """Keep Ctrl-C from falling between two renames. Only the main thread is ever interrupted."""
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
