"""Which files make a Zarr store. This needs no zarr-python, so it also serves to recognise one."""

from __future__ import annotations

import os
import posixpath
import re
from pathlib import Path

from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.storage.paths import is_file
from tensorprep.io.storage.store import is_url
from tensorprep.io.zarr.encoding import OtherFile
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError, UsageError

NODE_FILES = ("zarr.json", ".zarray", ".zgroup")
"""Each array and group is a folder with one of these."""
METADATA_FILES = (*NODE_FILES, ".zattrs", ".zmetadata")
UNFINISHED = ".tensorprep-unfinished"
"""Marks a store in a bucket while it is being replaced."""
_CHUNK = re.compile(r"c|(?:c\.)?[0-9]+(?:\.[0-9]+)*")
_LITTER = (".DS_Store", "Thumbs.db", "zmetadata", UNFINISHED)
"""What desktops leave behind, and SpatialData's name for consolidated metadata."""


def is_zarr_folder(folder: InputFolder) -> bool:
    """Some writers leave out the root's own metadata, and then only the name tells."""
    if any(name in folder for name in (*NODE_FILES, UNFINISHED)):
        return True
    is_named = folder.path.rstrip("/").lower().endswith(".zarr")
    return is_named and any(os.path.basename(member) in NODE_FILES for member in folder.list_members())


def refuse_unfinished(store: InputFile | InputFolder) -> None:
    if isinstance(store, InputFolder) and UNFINISHED in store and not any(name in store for name in NODE_FILES):
        raise FileError("this store is still being written, or its writer was stopped.", hint="Write it anew.")


def opens_node(member: str) -> bool:
    """Return whether this file is enough for a reader to open its folder as an array or a group."""
    return posixpath.basename(member) in (*NODE_FILES, ".zmetadata", "zmetadata")


def holds_only_a_store(folder: InputFolder) -> bool:
    return is_zarr_folder(folder) and all(map(is_store_file, folder.list_members()))


def may_replace_store(bundle: Bundle, folder: InputFolder) -> bool:
    """Return whether the folder is a store whose other files, if it has any, the bundle brings anew."""
    others = list_other_files(bundle)

    def is_brought(member: str) -> bool:
        inside = (other.path / member[len(key) + 1 :] for key, other in others.items() if member.startswith(f"{key}/"))
        return member in others or any(path.is_file() for path in inside)

    return is_zarr_folder(folder) and all(is_store_file(each) or is_brought(each) for each in folder.list_members())


def list_other_files(bundle: Bundle) -> dict[str, OtherFile]:
    return {key: member.handle for key, member in bundle.opaque.items() if isinstance(member.handle, OtherFile)}


def refuse_path_in_store(path: str) -> None:
    """Raise for an output within a store, whose metadata would then no longer describe it."""
    for folder in _list_parents(path):
        if any(is_file(os.path.join(folder, name)) for name in NODE_FILES):
            raise UsageError(f"this is inside the Zarr store {folder}.", hint=f"Write to {folder}:KEY, or outside it.")


def _list_parents(path: str) -> list[str]:
    """Return the folders above a path, from the top. Of a URL, only those named as stores are worth a request."""
    if not is_url(path):
        return [str(folder) for folder in reversed(Path(path).parents)]
    return [path[: match.end()] for match in re.finditer(r"(?i)\.zarr(?=/[^/])", path)]


def is_store_file(path: str) -> bool:
    """Return whether it is named as metadata, a chunk or litter is."""
    return is_metadata_or_litter(path) or is_chunk(path)


def is_metadata_or_litter(path: str) -> bool:
    name = posixpath.basename(path)
    return name in (*METADATA_FILES, *_LITTER) or name.startswith("._") or f"{path}/".startswith("__MACOSX/")


def is_chunk(path: str) -> bool:
    return bool(_CHUNK.fullmatch(posixpath.basename(path)))


def is_zarr_zip(file: InputFile) -> bool:
    import zipfile

    try:
        return find_zip_root(zipfile.ZipFile(file.open_stream()).namelist()) is not None
    except (zipfile.BadZipFile, ValueError, NotImplementedError):  # the reader of npz says that it is damaged
        return False


def find_zip_root(names: list[str]) -> str | None:
    """Return the store's folder within a zip: the top, or the only one there if the folder itself was zipped."""
    folders = {posixpath.dirname(name) for name in names if posixpath.basename(name) in NODE_FILES}
    tops = {folder.partition("/")[0] for folder in folders}
    if "" in folders or len(tops) > 1:
        return ""
    return next(iter(tops), None)
