"""What `os.path` does, for local paths and URLs alike."""

from __future__ import annotations

import os

from tensorprep.io.storage.store import FileStamp, Listing, is_url, store_for


def join(folder: str, path: str) -> str:
    """Return where a path that the user gave leads from `folder`. A URL, like an absolute path, needs no folder."""
    return path if is_url(path) else os.path.join(folder, path)


def relative(path: str, folder: str = ".") -> str:
    """Return the path as seen from a local folder."""
    return path if is_url(path) else os.path.relpath(path, folder)


def real_path(path: str) -> str:
    """Return the same text for every spelling of a path."""
    return path if path == "-" else store_for(path).real_path(path)


def read_stamp(path: str) -> FileStamp | None:
    return store_for(path).stat(path)


def is_file(path: str) -> bool:
    return store_for(path).is_file(path)


def is_folder(path: str) -> bool:
    return store_for(path).is_folder(path)


def exists(path: str) -> bool:
    return is_file(path) or is_folder(path)


def list_folder(path: str) -> Listing:
    return store_for(path).list(path)
