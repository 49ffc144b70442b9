"""Applies a task to the file that it replaces only once.

Before the task starts, the hash of the original goes into a small file in `.tensorprep/`. From then on, the task runs
only on that original. Any other content may derive from its own result, however the first run ended.

For an object, its version is noted in the bucket, where every worker and every later run can find it.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

import xxhash

from tensorprep.engine.runtime.context import Runtime, Settings
from tensorprep.io.address import Address
from tensorprep.io.storage.atomic import AtomicWrite, check_target, remove_quietly
from tensorprep.io.storage.journal import settle
from tensorprep.io.storage.paths import is_file, peek, real_path
from tensorprep.io.storage.store import FileStamp, is_url
from tensorprep.model.errors import FileError, UsageError
from tensorprep.pipeline.tasks.file_sets import FileSet
from tensorprep.pipeline.tasks.record import RECORD_FOLDER, make_record_folder, read_content_stamp, read_state

_ATTRIBUTE = "user.tensorprep.applied"
"""An extended attribute of the result. Where the system has those, it outlives `.tensorprep/` and a renamed YAML."""
Originals = dict[str, str]
"""The hash that a file had before each key was replaced. The empty key is the whole file."""


class InPlace(NamedTuple):
    """What a task replaces with its own result."""

    targets: Sequence[Address]
    record_path: str
    steps: str
    """A digest of the task's steps."""
    recorded: Collection[str]
    """The paths that it has replaced before, according to the record."""
    force: bool

    def require_originals(self) -> None:
        """Refuse a file that may hold the task's result already, unless forced."""
        for target in self.targets:
            if not self.force and self._was_applied(target):
                raise UsageError(
                    f"this pipeline has already been applied to {target} in place, and would work on its own result.",
                    hint="Restore the original, or remove the task. --force applies every task again, on all files.",
                )

    @contextmanager
    def applying(self) -> Iterator[None]:
        """Check the files and note their hashes, for the task that runs within."""
        self.require_originals()
        with ExitStack() as stack:
            for target in self.targets:
                stack.enter_context(self._replacing(target))
            yield

    def _was_applied(self, target: Address) -> bool:
        if _settled_stamp(target.path) is None:
            return False
        originals = _read_originals(self._originals_path(target))
        if hashes := {digest for key, digest in originals.items() if _overlaps(key, target)}:
            return hashes != {_hash(target.path)}
        return target.path in self.recorded or _read_attribute(target.path) == self._attribute_value(target.path)

    @contextmanager
    def _replacing(self, target: Address) -> Iterator[None]:
        path, stamp = self._originals_path(target), _settled_stamp(target.path)
        before = _read_originals(path)
        others = {key: digest for key, digest in before.items() if not _overlaps(key, target)}
        if is_url(target.path):
            check_target(target.path)
        try:
            _write_originals(path, {**others, target.key or "": _hash(target.path)})
        except (OSError, FileError) as error:
            if not self.force:
                raise FileError(
                    f"cannot write in {os.path.dirname(path)}, so a later run would apply this task to {target} again.",
                    hint="Make that folder writable, or use --force.",
                ) from error
        try:
            yield
        finally:
            with suppress(OSError, FileError, AttributeError):  # macOS has no os.setxattr
                if _settled_stamp(target.path) == stamp:
                    _write_originals(path, before)
                elif not is_url(target.path):
                    os.setxattr(target.path, _ATTRIBUTE, self._attribute_value(target.path))

    def _originals_path(self, target: Address) -> str:
        """Return one path for all spellings of the target's, which stays the same when the folder moves."""
        if is_url(target.path):
            folder, name = os.path.split(real_path(target.path))
            return f"{folder}/{RECORD_FOLDER}/{os.path.basename(self.record_path)}.{name}.original"
        name = os.path.relpath(real_path(target.path), os.path.realpath(os.path.dirname(self.record_path)))
        return f"{self.record_path}.{xxhash.xxh3_64_hexdigest(os.fsencode(name))}.original"

    def _attribute_value(self, path: str) -> bytes:
        """The size and time are part of it, as the attribute stays when another program overwrites the file."""
        stamp = read_content_stamp(path)
        return f"{self.steps} {stamp and (stamp.size, stamp.mtime_ns)}".encode()


def _overlaps(key: str, target: Address) -> bool:
    return FileSet("", key=key or None).keys_overlap(FileSet("", key=target.key))


def _settled_stamp(path: str) -> FileStamp | None:
    settle(path)
    return read_content_stamp(path)


def _hash(path: str) -> str:
    state = read_state(path)
    return state.xxh3 if state else ""


def _read_attribute(path: str) -> bytes | None:
    with suppress(OSError, AttributeError):
        return None if is_url(path) else os.getxattr(path, _ATTRIBUTE)
    return None


def _read_originals(path: str) -> Originals:
    try:
        return {} if is_url(path) and not is_file(path) else dict(json.loads(peek(path)))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError):
        return {"": "damaged"}


def _write_originals(path: str, originals: Originals) -> None:
    if not originals:
        remove_quietly(path)
        return
    if not is_url(path):
        make_record_folder(os.path.dirname(path))
    with (
        Runtime(Settings()).active(),
        AtomicWrite() as atomic,
        open(atomic.temporary_file(path, sync=True), "w") as file,
    ):
        json.dump(originals, file)
