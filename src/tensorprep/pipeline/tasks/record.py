"""What each task last made, and from what: a journal in `.tensorprep/`, beside the YAML.

A line is appended as each task ends, and the last one for a task counts. Every line carries a checksum and is
tested against the files themselves, so a line that is torn, or lost to a concurrent run, only causes a rerun.
"""

from __future__ import annotations

import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import xxhash

from tensorprep import __version__
from tensorprep.engine.runtime.machine import usable_cores
from tensorprep.engine.runtime.threads import ThreadPool
from tensorprep.io.registry import list_companions
from tensorprep.io.storage.atomic import AtomicWrite
from tensorprep.io.storage.paths import can_list, read_stamp
from tensorprep.io.storage.store import FileStamp, is_url, store_for
from tensorprep.model.errors import FileError
from tensorprep.model.lazy import lazy

RECORD_FOLDER = ".tensorprep"
_VERSION = 2
"""Version 1 differs only in that its files have no `xxh3`, and their stamps no inode. Added fields are optional."""

Hashes: TypeAlias = tuple[str, ...]
"""The fields of a `FileState` to compute. SHA-256 would take longer than most jobs, so only a report asks for it."""
FOR_FRESHNESS: Hashes = ("xxh3",)
_FOR_REPORTS: Hashes = ("xxh3", "sha256")

_SECOND = 10**9
_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND
_LARGE_FILE = 1 << 16
_PIECE_BYTES, _READ_BYTES = 16 << 20, 1 << 18


class Entry(NamedTuple):
    """What a task was when it last ran: a digest of each step, its files, and what it printed."""

    tool: str
    """The version of tensorprep."""
    steps: Mapping[str, str]
    inputs: Mapping[str, FileState]
    outputs: Mapping[str, FileState]
    printed: Sequence[str] = ()
    old_parts: Mapping[str, FileState] = {}
    """The parts that earlier runs wrote, and the last one did not."""
    keys: Mapping[str, Sequence[str]] = {}
    """The keys that it wrote, in each output that it did not write whole."""
    old_keys: Mapping[str, Sequence[str]] = {}
    """Those that earlier runs wrote, and the last one did not."""
    rewrites: Sequence[str] | None = None
    """The outputs that it changed in place. None if the version that wrote the entry did not say."""
    job: str = ""
    """A digest of the job's text, before any variable is filled in."""
    variables: Mapping[str, str] = {}
    """The `vars` whose values are in the names of its files."""
    values: Mapping[str, Mapping[str, str]] = {}
    """For a file in which it changed keys in place, a digest of each key that it read or wrote."""


class Record:
    def __init__(
        self, folder: str, name: str | None, note: Callable[[str], None], *, enabled: bool = True, sha256: bool = False
    ) -> None:
        """`name` is the YAML file's. The pipelines that have none share one record."""
        self.folder, self.is_named = os.path.join(folder, RECORD_FOLDER), name is not None
        self.path = os.path.join(self.folder, f"{name or 'unnamed'}.record")
        self._note = note
        self.enabled = self._writable = enabled
        self.hashes: Hashes = () if not enabled else _FOR_REPORTS if sha256 else FOR_FRESHNESS
        self._unsaved: set[str] = set()
        self.entries, self._lines = _read_journal(self.path) if enabled else ({}, 0)
        self.from_other_version = {key for key, entry in self.entries.items() if entry.tool != __version__}
        """The tasks that, when this run began, had last run with another version of tensorprep."""

    def add(self, key: str, entry: Entry) -> None:
        self.entries[key] = entry
        self._save([key])

    def revise(self, key: str, entry: Entry) -> None:
        """Change an entry, and save it only at the end. This is for changes whose loss costs little."""
        self.entries[key] = entry
        self._unsaved.add(key)

    def read_siblings(self) -> Iterator[Entry]:
        """Yield the entries of the other pipeline files that are in the same folder."""
        with suppress(OSError):
            for name in os.listdir(self.folder):
                pipeline = os.path.join(os.path.dirname(self.folder), name.removesuffix(".record"))
                if name.endswith(".record") and name != os.path.basename(self.path) and os.path.isfile(pipeline):
                    yield from _read_journal(os.path.join(self.folder, name))[0].values()

    def close(self) -> None:
        self._save(self._unsaved)
        with suppress(OSError, FileError):
            if self._lines > 2 * len(self.entries) + 20:
                self._compact()
            if not os.listdir(self.folder):  # it was made for a lock
                os.rmdir(self.folder)

    def _save(self, keys: Collection[str]) -> None:
        if not keys or not self._writable:
            return
        try:
            if not self._lines:
                make_record_folder(self.folder)
            with open(self.path, "ab", buffering=0) as journal:
                journal.write(b"".join(_encode_line(key, self.entries[key]) for key in keys))
            self._lines += len(keys)
        except OSError as error:
            self._writable = False
            self._note(f"cannot write {self.path} ({error.strerror}), so the next run will redo this work.")

    def _compact(self) -> None:
        entries, _ = _read_journal(self.path)  # with what other runs have added meanwhile
        with AtomicWrite() as atomic, open(atomic.temporary_file(self.path), "wb") as file:
            file.writelines(_encode_line(key, entry) for key, entry in entries.items())


def make_record_folder(path: str) -> None:
    os.makedirs(path, exist_ok=True)
    with open(os.path.join(path, ".gitignore"), "w") as file:
        file.write("*\n")


def _read_journal(path: str) -> tuple[dict[str, Entry], int]:
    """Return the entries, and the number of lines."""
    try:
        with open(path, "rb") as file:
            lines = file.read().splitlines()
    except OSError:
        lines = []
    return dict(filter(None, map(_decode_line, lines))), len(lines)


def _encode_line(key: str, entry: Entry) -> bytes:
    """Return an entry's line. The newline comes first, so that a torn line cannot spoil the next."""
    text = json.dumps({"version": _VERSION, "task": key, **entry._asdict()}, separators=(",", ":")).encode()
    return b"\n%08x %s" % (zlib.crc32(text), text)


def _decode_line(line: bytes) -> tuple[str, Entry] | None:
    checksum, _, text = line.partition(b" ")
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if checksum == b"%08x" % zlib.crc32(text) and (found := json.loads(text))["version"] in (1, _VERSION):
            fields = {name: found[name] for name in Entry._fields if name in found}
            for name in fields.keys() & {"inputs", "outputs", "old_parts"}:
                fields[name] = _decode_states(fields[name])
            return found["task"], Entry(**fields)
    return None


def _decode_states(found: Mapping[str, Any]) -> dict[str, FileState]:
    return {name: FileState(sha256, _decode_stamp(*stamp), *rest) for name, (sha256, stamp, *rest) in found.items()}


def _decode_stamp(size: int, mtime_ns: int, ctime_ns: int, inode: int = -1) -> FileStamp:
    """A stamp that was recorded without an inode matches no file, so the content is compared."""
    return FileStamp(size, mtime_ns, ctime_ns, inode)


class FileState(NamedTuple):
    """A hash is empty if it was not asked for, or the file changed while it was in use.

    What is at a URL is never hashed: a digest of its version stands in for `xxh3`.
    Without any hash, a reliable stamp stands for the content, and an unreliable one matches nothing.
    """

    sha256: str
    stamp: FileStamp
    stamp_is_reliable: bool
    """Whether the file system's clock had moved on, so that any later write must give another stamp."""
    xxh3: str = ""

    @property
    def hashes(self) -> Hashes:
        return tuple(name for name in _FOR_REPORTS if getattr(self, name))

    def has_same_content(self, other: FileState) -> bool:
        shared = set(self.hashes) & set(other.hashes)
        return bool(shared) and all(getattr(self, name) == getattr(other, name) for name in shared)


_large_files: dict[str, FileState] = {}
"""So that an operand of a thousand tasks is hashed once in each process."""


def read_content_stamp(path: str) -> FileStamp | None:
    """Return a stamp of a file, or of all the files that it stands for. Anything else, such as a pipe, has none."""
    if is_url(path):
        state = _read_remote_state(path)
        return state.stamp if state else None
    return _combine_stamps(_read_member_stamps(path)) if _has_members(path) else _read_file_stamp(path)


def _read_remote_state(url: str) -> FileState | None:
    """Return the version of an object and its companions, or from one listing that of a folder."""
    found = lazy("io.storage.remote_folder:ask_stamps")(url)
    stamps = {name: stamp for name, stamp in found.items() if RECORD_FOLDER not in name.split("/")}
    if not stamps:
        return None
    if "" in stamps:
        stamps |= {os.path.basename(path): each for path in list_companions(url) if (each := read_stamp(path))}
    if not ("" in stamps or can_list(url)) or not all(map(_tells_version, stamps.values())):
        return FileState("", _combine_stamps(stamps), False)
    versions = {name: (each.size, each.inode or each.mtime_ns) for name, each in stamps.items()}
    return FileState("", _combine_stamps(stamps), True, xxhash.xxh3_128_hexdigest(json.dumps(versions).encode()))


def _tells_version(stamp: FileStamp) -> bool:
    """Without an ETag, the time of the last change will do, once no other change can come in the same second."""
    return bool(stamp.inode) or 0 < stamp.mtime_ns < time.time_ns() - _COARSE_TICK


def _has_members(path: str) -> bool:
    return os.path.isdir(path) or bool(list_companions(path))


def _read_file_stamp(path: str) -> FileStamp | None:
    return read_stamp(path) if os.path.isfile(path) else None


def _combine_stamps(stamps: Mapping[str, FileStamp]) -> FileStamp:
    """Return the files' total size and latest times, and in place of an inode a digest of their names and stamps."""
    sizes, modified, changed, _ = zip((0, 0, 0, 0), *stamps.values(), strict=True)
    digest = hashlib.sha256(json.dumps(stamps).encode()).digest()
    return FileStamp(sum(sizes), max(modified), max(changed), int.from_bytes(digest[:8]))


def _read_member_stamps(path: str) -> dict[str, FileStamp]:
    stamps = {os.path.relpath(member, _folder_of(path)): _read_file_stamp(member) for member in list_members(path)}
    return {name: stamp for name, stamp in stamps.items() if stamp}


def _folder_of(path: str) -> str:
    return path if os.path.isdir(path) else os.path.dirname(path) or "."


def list_members(path: str) -> Iterator[str]:
    """Yield the paths of a folder and of all within it but for any record, or of a file and its companions."""
    if companions := list_companions(path):
        yield from [path, *companions]
    if is_url(path):
        yield from (os.path.join(path, name) for name, _ in store_for(path).walk(path)) if can_list(path) else ()
        return
    for parent, folders, names in os.walk(path):
        folders[:] = sorted(set(folders) - {RECORD_FOLDER})
        yield parent
        yield from (os.path.join(parent, name) for name in sorted(names))


def _hash_content(path: str, name: str, threads: int) -> str:
    """Return the hash of a file, or a digest of the names and hashes of a folder's files."""
    if not _has_members(path):
        return _hash_file(path, name, threads)
    folder = _folder_of(path)
    members = {member: _hash_file(os.path.join(folder, member), name, threads) for member in _read_member_stamps(path)}
    return hashlib.sha256(json.dumps(members).encode()).hexdigest()


def read_unhashed_state(path: str) -> FileState | None:
    """Return the stamp of a file or folder, and whether it is reliable by now."""
    if is_url(path):
        return _read_remote_state(path)
    stamp = read_content_stamp(path)
    return FileState("", stamp, _is_reliable(stamp)) if stamp else None


def _is_reliable(stamp: FileStamp) -> bool:
    tick = _TICK if stamp.ctime_ns % _SECOND else _COARSE_TICK
    return time.time_ns() - stamp.ctime_ns > tick


def find_hashed_state(path: str, stamp: FileStamp, known: FileState | None, hashes: Hashes) -> FileState | None:
    """Return a state with these hashes that was taken earlier, and that the file's stamp shows to hold still."""
    for state in (known, _large_files.get(path)):
        if state and state.stamp_is_reliable and state.stamp == stamp and set(hashes) <= set(state.hashes):
            return state
    return None


def read_state(
    path: str, known: FileState | None = None, hashes: Hashes = FOR_FRESHNESS, threads: int | None = None
) -> FileState | None:
    """Return the hash and stamp of a file or folder. It is read only if no `known` state has that stamp."""
    if is_url(path):
        return _read_remote_state(path)
    stamp = read_content_stamp(path)
    if stamp is None:
        return None
    if not hashes:
        return FileState("", stamp, False)
    if state := find_hashed_state(path, stamp, known, hashes):
        return state
    try:
        digests = {name: _hash_content(path, name, threads or usable_cores()) for name in hashes}
    except OSError:
        return None
    if read_content_stamp(path) != stamp:
        return FileState("", stamp, False)
    state = FileState(digests.get("sha256", ""), stamp, _is_reliable(stamp), digests.get("xxh3", ""))
    if stamp.size >= _LARGE_FILE:
        _large_files[path] = state
    return state


def has_content(path: str, recorded: FileState) -> bool:
    """Return whether the file holds what it did. It is read only if its stamp cannot tell."""
    stamp = read_content_stamp(path)
    if stamp is None or stamp.size != recorded.stamp.size:
        return False
    state = read_state(path, recorded, recorded.hashes[:1])
    return state is not None and state.has_same_content(recorded)


def _hash_file(path: str, name: str, threads: int) -> str:
    """XXH3 is taken of each piece on all threads, and then of their digests if there are several."""
    with open(path, "rb", buffering=0) as file:
        if name != "xxh3":
            return hashlib.file_digest(file, name).hexdigest()
        starts = range(0, os.fstat(file.fileno()).st_size or 1, _PIECE_BYTES)
        with closing(ThreadPool(threads)) as pool:
            digests = list(pool.map(partial(_hash_piece, file.fileno()), starts))
    return digests[0].hex() if len(digests) == 1 else xxhash.xxh3_128_hexdigest(b"".join(digests))


def _hash_piece(descriptor: int, start: int) -> bytes:
    digest = xxhash.xxh3_128()
    for offset in range(start, start + _PIECE_BYTES, _READ_BYTES):
        if not (data := os.pread(descriptor, _READ_BYTES, offset)):
            break
        digest.update(data)
    return digest.digest()
