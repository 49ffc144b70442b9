"""What each task last made, and from what: a journal in `.tensorprep/`, beside the YAML.

A line is appended as each task ends, and the last one for a task counts. Every line carries a checksum and is
tested against the files themselves, so a line that is torn, or lost to a concurrent run, only causes a rerun.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tensorprep.pipeline.batch.digests import FileState

_FOLDER = ".tensorprep"
_VERSION = 1


class Entry(NamedTuple):
    tool: str
    steps: Mapping[str, str]
    inputs: Mapping[str, FileState]
    outputs: Mapping[str, FileState]
    printed: Sequence[str] = ()


class Record:
    def __init__(self, folder: str, name: str, note: Callable[[str], None], *, kept: bool = True) -> None:
        self._folder = os.path.join(folder, _FOLDER)
        self._path = os.path.join(self._folder, f"{name}.record")
        self.lock_path = os.path.join(self._folder, "lock")
        self._note = note
        self.kept = self._writable = kept
        self._unsaved: set[str] = set()
        self.entries, self._lines = _read(self._path) if kept else ({}, 0)

    def add(self, key: str, entry: Entry) -> None:
        self.entries[key] = entry
        self._save([key])

    def revise(self, key: str, entry: Entry) -> None:
        """For changes whose loss costs little. They are saved at the end."""
        self.entries[key] = entry
        self._unsaved.add(key)

    def close(self) -> None:
        self._save(self._unsaved)
        with suppress(OSError):
            if self._lines > 2 * len(self.entries) + 20:
                self._compact()
            if os.listdir(self._folder) == ["lock"]:
                os.unlink(self.lock_path)
                os.rmdir(self._folder)

    def _save(self, keys: Collection[str]) -> None:
        if not keys or not self._writable:
            return
        try:
            if not self._lines:
                os.makedirs(self._folder, exist_ok=True)
                with open(os.path.join(self._folder, ".gitignore"), "w") as file:
                    file.write("*\n")
            with open(self._path, "ab", buffering=0) as journal:
                journal.write(b"".join(_encoded(key, self.entries[key]) for key in keys))
            self._lines += len(keys)
        except OSError as error:
            self._writable = False
            self._note(f"cannot write {self._path} ({error.strerror}), so the next run will redo this work.")

    def _compact(self) -> None:
        entries, _ = _read(self._path)  # with what other runs have added meanwhile
        draft = f"{self._path}.{os.urandom(4).hex()}.tmp"
        try:
            with open(draft, "wb") as file:
                file.writelines(_encoded(key, entry) for key, entry in entries.items())
            os.replace(draft, self._path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)


def _read(path: str) -> tuple[dict[str, Entry], int]:
    """The entries, and the number of lines."""
    try:
        with open(path, "rb") as file:
            lines = file.read().splitlines()
    except OSError:
        lines = []
    return dict(filter(None, map(_decoded, lines))), len(lines)


def _encoded(key: str, entry: Entry) -> bytes:
    """The newline comes first, so that a torn line cannot spoil the next."""
    text = json.dumps({"version": _VERSION, "task": key, **entry._asdict()}, separators=(",", ":")).encode()
    return b"\n%08x %s" % (zlib.crc32(text), text)


def _decoded(line: bytes) -> tuple[str, Entry] | None:
    checksum, _, text = line.partition(b" ")
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if checksum == b"%08x" % zlib.crc32(text) and (found := json.loads(text))["version"] == _VERSION:
            inputs, outputs = _states(found["inputs"]), _states(found["outputs"])
            return found["task"], Entry(found["tool"], dict(found["steps"]), inputs, outputs, found["printed"])
    return None


def _states(found: Mapping[str, Any]) -> dict[str, FileState]:
    return {name: FileState(digest, tuple(stamp), settled) for name, (digest, stamp, settled) in found.items()}
