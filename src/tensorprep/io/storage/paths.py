"""What `os.path` does, for local paths and URLs alike."""

from __future__ import annotations

import os
from weakref import WeakKeyDictionary

from tensorprep.engine.runtime.context import Runtime, runtime
from tensorprep.io.storage.store import FileStamp, Listing, is_url, store_for
from tensorprep.model.lazy import lazy

_remembered: WeakKeyDictionary[Runtime, dict[str, FileStamp | None]] = WeakKeyDictionary()


def join(folder: str, path: str) -> str:
    """Return where a path that the user gave leads from `folder`. A URL, like an absolute path, needs no folder."""
    return path if is_url(path) else os.path.join(folder, path)


def relative(path: str, folder: str = ".") -> str:
    """Return the path as seen from a local folder."""
    return path if is_url(path) else os.path.relpath(path, folder)


def absolute(path: str) -> str:
    """Return the whole path, without a slash at its end. Links stay as they are."""
    return path.rstrip("/") if is_url(path) else os.path.abspath(path)


def real_path(path: str) -> str:
    """Return the same text for every spelling of a path."""
    return path if path == "-" else store_for(path).real_path(path)


def read_stamp(path: str) -> FileStamp | None:
    """Return the stamp as it is now. That of a URL costs a request."""
    if not is_url(path) or (run := runtime(None)) is None:
        return store_for(path).stat(path)
    stamps = _remembered.setdefault(run, {})
    stamps[path] = stamp = store_for(path).stat(path)
    return stamp


def recall_stamp(path: str) -> FileStamp | None:
    """As `read_stamp`, but a URL has the stamp that this run last read, if nothing was uploaded since."""
    stamps = _remembered.get(run, {}) if (run := runtime(None)) else {}
    return stamps[path] if path in stamps else read_stamp(path)


def forget_stamps() -> None:
    _remembered.clear()


def file_size(path: str) -> int:
    """Return 0 for a folder, and where there is nothing."""
    stamp = recall_stamp(path) if is_url(path) or os.path.isfile(path) else None
    return stamp.size if stamp else 0


def is_file(path: str) -> bool:
    return store_for(path).is_file(path)


def is_folder(path: str) -> bool:
    return store_for(path).is_folder(path)


def exists(path: str) -> bool:
    return is_file(path) or is_folder(path)


def is_link(path: str) -> bool:
    return not is_url(path) and os.path.islink(path)


def list_folder(path: str) -> Listing:
    return store_for(path).list(path)


def can_list(path: str) -> bool:
    """Return whether folders can be listed there. A web server's cannot."""
    return not path.lower().startswith(("http://", "https://"))


def member_path(folder: str, member: str) -> str:
    """Return the path of a name within a folder. In a web address, a name's `?`, `#` and `%` must be quoted."""
    if not can_list(folder):
        from urllib.parse import quote

        member = quote(os.fsencode(member), safe="/=")
    return os.path.join(folder, member)


def leads_out(member: str) -> bool:
    """Return whether a name that a file gives would lead out of its folder, to another host or to the local disk."""
    return os.path.isabs(member) or ".." in member.split("/") or is_url(member)


def peek(path: str, count: int | None = None) -> bytes:
    """Return a small file, or its first bytes, without making it an input. Raise OSError or FileError."""
    if is_url(path):
        return lazy("io.storage.remote_file:peek")(path, count)
    with open(path, "rb") as file:
        return file.read(count)
