"""Several renames as one change, which survives a kill and does not mix with another.

A change first claims each folder that it touches, by writing a journal there that lists the folder's renames. The last
folder's journal commits it. Whoever finds a journal waits for the change's lock. If the journal is still there by
then, its writer has died: a committed change is finished, and any other is forgotten.

A journal names only files in its own folder, so one that comes with downloaded data can touch nothing else.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tensorprep.engine.runtime.context import note
from tensorprep.io.storage.locking import is_temporary_name, lock_file, remove_if_present, sync_folder
from tensorprep.io.storage.paths import real_path
from tensorprep.io.storage.store import is_url
from tensorprep.model.errors import FileError
from tensorprep.model.wording import format_list

JOURNAL = ".tensorprep-journal"
_SECONDS_WITHOUT_LOCKS = 2
"""Where no lock tells whether a change is under way, it is given this long to end."""


class UnfinishedChangeError(FileError):
    """Some renames of a change are done and others are not, so its temporary files must stay."""


class Rename(NamedTuple):
    """A temporary file or folder, and the target beside it."""

    temporary: str
    target: str
    removes: bool = False
    """Whether the target only goes, and `temporary` is just a name."""

    @property
    def set_aside(self) -> str:
        """Where a folder, or what is removed, waits until the change is whole."""
        return self.temporary.removesuffix(".tmp") + ".old"


class _Entry(NamedTuple):
    """A rename by its names within the folder, with the versions of the target before and after it."""

    temporary: str
    target: str
    old: str | None
    new: str | None
    """None if it is removed."""


class _Journal(NamedTuple):
    change: str
    last_folder: str
    """Folders are relative to the journal's own, so that all can be moved."""
    other_folders: list[str]
    """Only the last folder's journal lists them."""
    entries: list[_Entry]


@contextmanager
def journaled(renames: Sequence[Rename], *, sync: bool) -> Iterator[None]:
    """Wait for other changes in these folders, and commit this one. The block is to `apply` each of the renames."""
    by_folder: dict[str, list[Rename]] = {}
    for rename in renames:
        by_folder.setdefault(os.path.dirname(rename.target), []).append(rename)
    folders = sorted(by_folder)  # everyone claims in one order, so nobody waits in a circle
    last, change = folders[-1], os.urandom(8).hex()
    others = [os.path.relpath(folder, last) for folder in folders[:-1]]
    versions = [_read_version(rename.target) for rename in renames]
    with lock_file(last, change):
        try:
            for folder in folders:
                journal = _Journal(change, os.path.relpath(last, folder), others if folder == last else [], [])
                _claim(folder, journal, by_folder[folder], sync=sync)
            versions = [_read_version(rename.target) for rename in renames]
            yield
        except OSError as error:
            if _is_own(last, change) and versions != [_read_version(rename.target) for rename in renames]:
                raise _unfinished(last, error.strerror, UnfinishedChangeError) from error
            _release(folders, change)
            raise
        except BaseException:  # signals are held back during the renames, so none or all are done
            _release(folders, change)
            raise
        _release(folders, change, sync=sync)


def apply(rename: Rename) -> None:
    """Do a rename, or the rest of one that was begun."""
    temporary, target, removes = rename
    if not (removes or os.path.isdir(temporary)):
        os.replace(temporary, target)
        return
    with suppress(FileNotFoundError):
        os.rename(target, rename.set_aside)
    if not removes:
        try:
            os.rename(temporary, target)
        except OSError:
            with suppress(FileNotFoundError):
                os.rename(rename.set_aside, target)
            raise


def settle(path: str) -> str:
    """Return the real path of a file or folder, once no change to it is unfinished."""
    path = real_path(path)
    if is_url(path):
        return path
    folder, name = os.path.split(path)
    journal = _read_journal(folder)
    if journal and any(entry.target == name for entry in journal.entries):
        finish_interrupted(folder)
    return path


def finish_interrupted(folder: str) -> bool:
    """Wait for a change in the folder, or finish one whose process was killed. Return whether there was any."""
    journal = _read_journal(folder)
    if journal is None:
        return False
    last = os.path.normpath(os.path.join(os.path.realpath(folder), journal.last_folder))
    if not os.path.isdir(last):
        raise _unfinished(folder, f"{last} is gone")
    try:
        with lock_file(last, journal.change) as has_locks:
            if not has_locks:
                time.sleep(_SECONDS_WITHOUT_LOCKS)
            commit = _read_journal(last)
            if commit and commit.change == journal.change:
                others = [os.path.normpath(os.path.join(last, other)) for other in commit.other_folders]
                _finish([*others, last], journal.change)
            _release([folder], journal.change)
    except OSError as error:
        raise _unfinished(folder, error.strerror) from error
    return True


def _finish(folders: list[str], change: str) -> None:
    renames, remaining = [], []
    for folder in folders:
        journal = _read_journal(folder)
        for entry in journal.entries if journal and journal.change == change else []:
            paths = os.path.join(folder, entry.temporary), os.path.join(folder, entry.target)
            renames.append(Rename(*paths, removes=entry.new is None))
            if _remains(entry, renames[-1]):
                remaining.append(renames[-1])
    for rename in remaining:
        apply(rename)
    _release(folders, change, sync=True)
    for rename in renames:
        remove_if_present(rename.set_aside)
    if remaining:
        names = format_list([rename.target for rename in renames], 3)
        with suppress(LookupError):  # no run has begun, to which the note could go
            note(f"an interrupted command had written all of {names}, and its change is now complete.")


def _remains(entry: _Entry, rename: Rename) -> bool:
    """Return whether a rename is yet to be done. Raise if it would undo later work, or can no longer be done."""
    version = _read_version(rename.target)
    if rename.removes:
        return version == entry.old
    if os.path.lexists(rename.temporary):
        if version in (entry.old, None):
            return True
    elif version == entry.new or (version is None and not os.path.lexists(rename.set_aside)):
        return False
    raise _unfinished(os.path.dirname(rename.target), f"{entry.target} or its replacement has changed since")


def _claim(folder: str, journal: _Journal, renames: Sequence[Rename], *, sync: bool) -> None:
    import json

    while True:
        finish_interrupted(folder)
        with lock_file(folder, JOURNAL):
            if _read_journal(folder):
                continue
            with open(os.path.join(folder, JOURNAL), "w", opener=_open_without_following) as file:
                file.write(json.dumps(journal).removesuffix("]]"))  # its entries follow, and may be very many
                for number, rename in enumerate(renames):
                    file.write((", " if number else "") + json.dumps(_describe(rename)))
                file.write("]]")
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
                    sync_folder(folder)
            return


def _describe(rename: Rename) -> _Entry:
    temporary, target, removes = rename
    if not removes:
        os.stat(temporary)  # one that has gone must not be taken for a removal
    names = os.path.basename(temporary), os.path.basename(target)
    return _Entry(*names, old=_read_version(target), new=_read_version(temporary))


def _open_without_following(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)


def _release(folders: Sequence[str], change: str, *, sync: bool = False) -> None:
    """Remove a change's journals, beginning with the one that commits it."""
    if sync:
        for folder in folders:
            sync_folder(folder)
    for folder in reversed(folders):
        if _is_own(folder, change):
            os.unlink(os.path.join(folder, JOURNAL))


def _is_own(folder: str, change: str) -> bool:
    """Return whether the folder's journal is this change's, as its first field tells."""
    path, start = os.path.join(folder, JOURNAL), f'["{change}"'.encode()
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            return file.read(len(start)) == start
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return False


def _read_journal(folder: str) -> _Journal | None:
    """Return the folder's journal. One that is not whole counts as none, since nothing is renamed before it is."""
    path = os.path.join(folder, JOURNAL)
    if not os.path.isfile(path):
        return None
    import json

    try:
        with open(path, "rb") as file:
            change, last_folder, other_folders, entries = json.load(file)
        journal = _Journal(str(change), str(last_folder), list(map(str, other_folders)), [_Entry(*e) for e in entries])
        return journal if all(map(_stays_in_folder, journal.entries)) else None
    except (FileNotFoundError, PermissionError, ValueError, TypeError, RecursionError):
        return None  # the files of a user who hides the journal are hidden too


def _stays_in_folder(entry: _Entry) -> bool:
    return is_temporary_name(entry.temporary) and "/" not in entry.target and entry.target not in ("", ".", "..")


def _read_version(path: str) -> str | None:
    """Return what tells one content of a file or folder from another, and stays when it is renamed."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def _unfinished(folder: str, reason: str | None, kind: type[FileError] = FileError) -> FileError:
    return kind(
        f"a change to the files in {folder or '.'} was interrupted, and cannot be finished: {reason}.",
        hint=f"Mend that and run this again, or remove {os.path.join(folder, JOURNAL)} and write those files anew.",
    )
