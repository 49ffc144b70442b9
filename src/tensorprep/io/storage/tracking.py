"""What a run has read of each input, so that it neither mixes versions, nor loses a later change or unread bytes."""

from __future__ import annotations

import os
import re
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, TYPE_CHECKING, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from tensorprep.engine.runtime.context import Runtime, note, runtime
from tensorprep.io.storage.paths import read_stamp, real_path
from tensorprep.io.storage.store import FileStamp, is_url
from tensorprep.model.errors import FileError, TensorprepError
from tensorprep.model.lazy import lazy
from tensorprep.model.wording import format_list

if TYPE_CHECKING:
    from tensorprep.io.storage.input_file import InputFile

T = TypeVar("T")
_ONE_CHANGE_NS = 60 * 10**9
"""Files that were renamed within this time may belong to one change."""
_RECENT_INPUTS = 8
"""How many earlier inputs are looked at again when one is opened."""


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


class _OpenedFile(NamedTuple):
    path: str
    status: os.stat_result
    file: IO[bytes]

    def was_overwritten(self) -> bool:
        """Return whether its bytes were written to. A file that another has replaced stays as it was."""
        at_path = None
        with suppress(OSError):
            at_path = os.stat(self.path)
        if at_path and os.path.samestat(at_path, self.status):
            # A writer may set the time of modification back, but chmod and ln also change the other time.
            if at_path.st_ctime_ns != self.status.st_ctime_ns and _metadata(at_path) == _metadata(self.status):
                return True
            now = at_path
        elif self.file.closed:
            return False
        else:
            now = os.fstat(self.file.fileno())
        return (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns)


def _metadata(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_nlink, status.st_uid, status.st_gid


class WatchedFolder:
    """The members of an input that a library reads by itself. They may be millions, so their stamps are summed."""

    def __init__(self, path: str) -> None:
        self.path = real_path(path)
        self._folder_stamp = None if is_url(path) else read_stamp(path)
        self._members, self._sum, self._lock = bytearray(), 0, threading.Lock()
        _inputs().folders.append(self)

    def record_read(self, member: str) -> None:
        """Remember a member that is about to be read, whether or not it exists. Any thread may call this."""
        self.record_stamp(member, read_stamp(f"{self.path}/{member}"))

    def record_stamp(self, member: str, stamp: FileStamp | None) -> None:
        with self._lock:
            self._members += os.fsencode(member) + b"\0"
            self._sum += _hash_stamp(stamp)

    def was_overwritten(self) -> bool:
        """Return whether a member has changed. It is for the reader to notice that the whole folder was replaced."""
        if self._was_replaced():
            return False
        with self._lock:
            members = (os.fsdecode(bytes(member[0])) for member in re.finditer(b"[^\0]+", self._members))
            return self._sum != sum(map(_hash_stamp, self._read_stamps(members)))

    def _was_replaced(self) -> bool:
        now = read_stamp(self.path)
        return now is None or self._folder_stamp is None or now.inode != self._folder_stamp.inode

    def _read_stamps(self, members: Iterator[str]) -> Iterator[FileStamp | None]:
        return (read_stamp(f"{self.path}/{member}") for member in members)


def _hash_stamp(stamp: FileStamp | None) -> int:
    return hash(stamp and stamp._replace(ctime_ns=0))


class _Inputs:
    """The inputs of a run. One that has published nothing is checked when it ends, just before its files are closed."""

    def __init__(self) -> None:
        self.files: list[_OpenedFile] = []
        self.folders: list[WatchedFolder] = []
        self.recent: deque[str] = deque(maxlen=_RECENT_INPUTS)
        self.written: set[str] = set()
        self.failures: list[TensorprepError] = []
        self.is_checked = False
        self.open_files = runtime().resources.enter_context(ExitStack())
        runtime().resources.push(self._check_at_end)

    def check(self) -> None:
        self.is_checked = True
        if self.failures:
            raise self.failures[0].duplicate()
        inputs: list[_OpenedFile | WatchedFolder] = [*self.files, *self.folders]
        for each in inputs:
            if each.was_overwritten():
                raise _changed_while_read(each.path)

    def _check_at_end(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None and not self.is_checked:
            self.check()


_inputs = per_run(_Inputs)
_stamps: Callable[[], dict[str, FileStamp | None]] = per_run(dict)
_members: Callable[[], set[str]] = per_run(set)
_prefixes: Callable[[], set[str]] = per_run(set)
"""The folders above the inputs that are URLs."""
_unread: Callable[[], dict[str, list[str]]] = per_run(lambda: defaultdict(list))
"""By real path, descriptions of the bytes that were skipped."""
_left_out: Callable[[], dict[str, list[str]]] = per_run(lambda: defaultdict(list))


def record_read(path: str, stamp: FileStamp | None) -> None:
    """Remember the version of an input. If a run opens it several times, the first counts."""
    path, stamps, recent = real_path(path), _stamps(), _inputs().recent
    if path in stamps:
        return
    if stamp and path not in _inputs().written:
        for earlier in recent:
            if _was_replaced_along(earlier, stamp):
                raise _changed_while_read(earlier)
    stamps[path] = stamp
    recent.append(path)
    if is_url(path):
        _prefixes().update(path[: slash.start()] for slash in re.finditer("/", path))


def _was_replaced_along(earlier: str, new: FileStamp) -> bool:
    """Return whether an input that is open was replaced when a new one was, as the parts of a pattern are."""
    old = _stamps()[earlier]
    if old is None or new.ctime_ns <= old.ctime_ns:
        return False
    now = read_stamp(earlier)
    return now is not None and now.inode != old.inode and abs(now.ctime_ns - new.ctime_ns) < _ONE_CHANGE_NS


def watch_file(path: str, file: IO[bytes], status: os.stat_result) -> None:
    """Have the run refused if this file is written to before it ends. The file is closed then, if not before."""
    _inputs().files.append(_OpenedFile(real_path(path), status, file))
    _inputs().open_files.enter_context(file)


def require_inputs_intact(besides: Collection[str] = ()) -> None:
    """Raise if an input was written to since it was opened, as old and new values might then be mixed.

    For objects, being replaced counts too, except at the real paths `besides`, which a conditional put guards.
    """
    _inputs().check()
    skipped = {*besides, *_inputs().written}
    if urls := [path for path, stamp in _stamps().items() if stamp and is_url(path) and path not in skipped]:
        for url, stamp in lazy("io.storage.uploads:read_stamps")(urls).items():
            if _to_version(stamp) != _to_version(_stamps()[url]):
                raise _changed_while_read(url)


def _to_version(stamp: FileStamp | None) -> FileStamp | None:
    """Where an object has an ETag, its time is left out, as that in a listing may differ from that in a header."""
    return stamp._replace(mtime_ns=0) if stamp and stamp.inode else stamp


def failed_reads() -> list[TensorprepError]:
    """Return the list of the requests that failed for good, to which any thread may add. One fails the run."""
    return _inputs().failures


@contextmanager
def raise_failed_reads() -> Iterator[None]:
    """Raise a request that failed within, in place of whatever a format's reader made of it."""
    failures, before = failed_reads(), len(failed_reads())
    try:
        yield
    except Exception as error:
        if len(failures) == before or getattr(error, "message", None) == failures[before].message:
            raise
    if len(failures) > before:
        raise failures[before].duplicate()


def _changed_while_read(path: str) -> FileError:
    return FileError(f"{path} changed while it was being read.", hint="Run this again once nothing writes to it.")


def record_member(path: str) -> None:
    """Remember that a file is one of several that make an input, as a shard is."""
    _members().add(real_path(path))


def refuse_member(path: str) -> None:
    """Raise if replacing this file alone would break the input that it belongs to."""
    if real_path(path) in _members():
        raise FileError(f"{path} is part of an input, which replacing it would break.", hint="Write to another folder.")


def record_written(paths: Collection[str]) -> None:
    """Accept the run's own changes at these real paths."""
    inputs, stamps = _inputs(), _stamps()
    inputs.written.update(each for path in paths for each in _paths_read_within(path))
    stamps.update({path: read_stamp(path) for path in stamps.keys() & inputs.written})
    inputs.files = [each for each in inputs.files if not (each.file.closed and each.path in inputs.written)]
    inputs.folders = [each for each in inputs.folders if each.path not in inputs.written]


def was_read(path: str) -> bool:
    return real_path(path) in _stamps()


def read_stamps() -> Mapping[str, FileStamp | None]:
    """Return the version of each input, by its real path."""
    return _stamps()


def count_inputs() -> int:
    return len(_stamps())


def require_unchanged(path: str) -> None:
    """Raise if an input, or any member that was read of a folder, has changed since."""
    if read_stamp(path) and any(read_stamp(each) != _stamps().get(each) for each in _paths_read_within(path)):
        raise changed_by_another_job(path)


def changed_by_another_job(path: str) -> FileError:
    return FileError(
        f"another job changed {path} after this one had read it, and that change would be lost.",
        hint=f"Run this again, or write only its own array, to {path}:KEY.",
    )


def _paths_read_within(path: str) -> list[str]:
    path = real_path(path)
    return [path, *list_read_within(path)]


def list_read_within(path: str) -> list[str]:
    """Return the inputs that lie within the folder at this real path."""
    folder = path.rstrip("/")
    may_hold_any = folder in _prefixes() if is_url(path) else os.path.isdir(path)
    return [each for each in _stamps() if each.startswith(folder + "/")] if may_hold_any else []


def record_unread(file: InputFile, description: str) -> None:
    """Note bytes of an input that are skipped. They must be no part of any array."""
    note(f"{file.name} has {description}. They are not read.")
    if file.path:
        _unread()[real_path(file.path)].append(description)


def record_left_out(path: str, description: str) -> None:
    """Record that the output being written lacks something of the input at `path`."""
    _left_out()[real_path(path)].append(description)


@contextmanager
def require_nothing_lost(path: str) -> Iterator[None]:
    """Refuse the replacement of `path` that is written within, if it lacks something of the old file."""
    _left_out().clear()
    yield
    real = real_path(path)
    if path != "-" and (lost := [*_unread().get(real, ()), *_left_out().get(real, ())]):
        names = format_list(dict.fromkeys(lost), 3)
        raise FileError(
            f"replacing {path} would lose what could not be read of it: {names}.", hint="Write to another file."
        )
