"""A Zarr store as a bundle: what is stored, then what its dialect means by it.

The folders are listed here, so that a damaged array hides no other, and stale consolidated metadata misleads nobody.
"""

from __future__ import annotations

import json
import posixpath
import zipfile
from collections.abc import Iterator
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import zarr
from zarr.abc.store import Store
from zarr.codecs import Crc32cCodec

from tensorprep.engine.runtime.context import runtime
from tensorprep.io.anndata.dialect import ANNDATA
from tensorprep.io.npz.archive import read_members
from tensorprep.io.raw import is_possible_shape
from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.storage.paths import can_list, read_stamp
from tensorprep.io.storage.tracking import record_unread
from tensorprep.io.tree.dialects import interpret
from tensorprep.io.zarr.array import ZarrArray, ZarrNode, configure_zarr, zarr_errors
from tensorprep.io.zarr.attributes import from_json
from tensorprep.io.zarr.damage import InputZipStore, with_blosc_checked
from tensorprep.io.zarr.encoding import OtherFile, Version, ZarrEncoding
from tensorprep.io.zarr.fill_values import FILL_VALUE, decode_fill_value, retype_fill_value
from tensorprep.io.zarr.layout import NODE_FILES, find_zip_root, is_chunk, is_metadata_or_litter, is_store_file
from tensorprep.io.zarr.watched_store import WatchedStore
from tensorprep.io.zarr.xarray import DIMENSIONS, XARRAY
from tensorprep.model.attributes import Attributes
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import is_float
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.lazy import lazy
from tensorprep.model.variable import Opaque, Variable

_DIALECTS = {dialect.name: dialect for dialect in (ANNDATA, XARRAY)}
_MAX_DEPTH = 64
_DOCUMENT_ENDINGS = ("", ".md", ".rst", ".txt", ".html", ".xml", ".json", ".log")


def read_store(store: InputFile | InputFolder) -> Bundle:
    configure_zarr()
    with zarr_errors("the store cannot be opened"):
        found = _Scan(store)
    encoding = found.encoding.replace(version=found.version or 3, group_handles=found.group_nodes)
    stored = Bundle(found.variables, found.groups, encoding=encoding, origin=store.name)
    return interpret(stored, _DIALECTS)


class _Scan:
    def __init__(self, store: InputFile | InputFolder) -> None:
        self.variables: dict[str, Variable | Opaque] = {}
        self.groups: dict[str, Attributes] = {"": {}}
        self.group_nodes: dict[str, ZarrNode] = {}
        self.encoding = ZarrEncoding("zarr", is_group=True)
        self.version: Version | None = None
        """That of the first node that declares one."""
        if store.path is None:
            raise UsageError("a zipped Zarr store cannot be read from a pipe.", hint="Save it as a file first.")
        self._name, self._path, self._is_local = store.name, store.path, store.is_local
        self._stamp = read_stamp(store.path) if store.is_local else None
        self._store: Store
        self._prefix, self._can_copy = "", isinstance(store, InputFile) or can_list(store.path)
        if isinstance(store, InputFile):
            self._add_zip(store)
        elif store.is_local:
            self._store = WatchedStore(store.path)
            self._add_node(Path(store.path), "")
        else:
            self._store = remote = lazy("io.zarr.remote:RemoteZarrStore")(store)
            self._add_node(remote.root, "")

    def _add_zip(self, file: InputFile) -> None:
        # Unlike zipfile, this checks the directory. A chunk that is lost from it would read as fill values.
        members = read_members(file)
        names = [member.name for member in members]
        self._store, self._prefix = InputZipStore(file, members), find_zip_root(names) or ""
        runtime().resources.callback(self._store.close)
        self._add_node(zipfile.Path(file.open_stream(), f"{self._prefix}/".lstrip("/")), "")
        listed = tuple(
            posixpath.join(self._prefix, key, "")
            for key, variable in self.variables.items()
            if isinstance(variable, Opaque)
        )
        for name in names:
            if not (name.endswith("/") or is_store_file(name) or f"{name}/".startswith(listed)):
                record_unread(file, f"files that are no part of a store, such as {name}")
                break

    def _verify_store(self) -> None:
        if not self._is_local:  # each object is read in one version
            return
        now = read_stamp(self._path)
        if now is None or self._stamp is None or now.inode != self._stamp.inode:
            raise FileError("the store was replaced while it was being read.", hint="Run this again.")

    def _add_node(self, folder: Traversable, path: str) -> None:
        version: Version = 3 if (folder / "zarr.json").is_file() else 2
        try:
            with zarr_errors("its metadata is damaged"):
                metadata = self._read_json(folder / ("zarr.json" if version == 3 else ".zarray"))
                attributes = metadata.get("attributes") if version == 3 else self._read_json(folder / ".zattrs")
                attributes = dict(attributes or {})
        except FileError as error:
            if not path:
                raise
            self.variables[path] = Opaque(error.detail.rstrip("."), damaged=True)
            return
        is_declared = bool(metadata) or (folder / ".zgroup").is_file()
        if is_declared:
            self.version = self.version or version
        node = ZarrNode(folder, version)
        if metadata and metadata.get("node_type") != "group":
            self.encoding = self.encoding.replace(is_group=bool(path))
            self._add_array(node, path, metadata, attributes)
        else:
            if metadata.get("consolidated_metadata") or (folder / ".zmetadata").is_file():
                self.encoding = self.encoding.replace(is_consolidated=True)
            self._add_group(node, path, from_json(attributes), is_declared=is_declared)

    def _read_json(self, file: Traversable) -> dict[str, Any]:
        document = json.loads(file.read_bytes(), parse_constant=self._read_bare_nan) if file.is_file() else {}
        if not isinstance(document, dict):
            raise ValueError(f"{file.name} holds no object")
        return document

    def _read_bare_nan(self, word: str) -> float:
        self.encoding = self.encoding.replace(has_bare_nan=True)
        return float(word)

    def _add_group(self, node: ZarrNode, path: str, attrs: Attributes, *, is_declared: bool) -> None:
        """A folder without metadata is a group only if it holds arrays or groups."""
        if path and not is_declared and not _holds_nodes(node.folder, path.count("/")):
            self._add_other_folder(node.folder, path)
            return
        for child in sorted(node.folder.iterdir(), key=lambda each: each.name):
            key = posixpath.join(path, child.name)
            if is_metadata_or_litter(key):
                continue
            if not child.is_dir():
                if child.is_file():
                    self.variables[key] = _describe_other("file", child, [child.name])
            elif path.count("/") >= _MAX_DEPTH or _is_link(child):
                self.variables[key] = Opaque(f"a link to a folder, or more than {_MAX_DEPTH} levels deep")
            else:
                self._add_node(child, key)
        self.groups[path], self.group_nodes[path] = attrs, node

    def _add_other_folder(self, folder: Traversable, path: str) -> None:
        names = [name for name in _list_files(folder, path.count("/")) if not is_metadata_or_litter(name)]
        if names and all(map(is_chunk, names)):
            self.variables[path] = Opaque("it has chunks, but its zarr.json or .zarray is missing", damaged=True)
        elif names:
            self.variables[path] = _describe_other("folder", folder, names)

    def _add_array(self, node: ZarrNode, path: str, metadata: dict[str, Any], attributes: dict[str, Any]) -> None:
        key, codecs = path or UNNAMED, _list_codecs(metadata)
        if any("pickle" in name for name in codecs):
            self.variables[key] = Opaque("a pickle, which is never loaded", node)
            return
        try:
            with zarr_errors("of a kind that zarr-python cannot read"):
                location = posixpath.join(self._prefix, path)
                array = zarr.open_array(self._store, path=location, mode="r", zarr_format=node.version)
                if not is_possible_shape(array.shape, array.dtype) or (array.size and 0 in array.chunks):
                    raise ValueError(f"the shape {array.shape} in chunks of {array.chunks}")
                attrs = from_json(attributes, of_floats=is_float(array.dtype))
                attrs |= _describe_for_xarray(array, attrs)
                is_compressed = any(not isinstance(codec, Crc32cCodec) for codec in array.compressors)
                if any("blosc" in name for name in codecs):
                    array = with_blosc_checked(array)
        except FileError as error:
            self.variables[key] = Opaque(error.detail.rstrip("."), node)
            return
        name = f"{self._name}:{path}" if path else self._name
        source = ZarrArray(name, node if self._can_copy else None, array, self._verify_store, remote=not self._is_local)
        self.variables[key] = Variable(source, attrs=attrs)
        if is_compressed:
            self.encoding = self.encoding.replace(compressed=True)
        if array.shards:
            self.encoding = self.encoding.replace(is_sharded=True)


def _describe_other(kind: str, path: Traversable, names: list[str]) -> Opaque:
    """Return the member for a file or a folder of files. Other formats may go without a README and its like."""
    holds_values = any(posixpath.splitext(name)[1].lower() not in _DOCUMENT_ENDINGS for name in names)
    return Opaque(f"a {kind} that is no part of Zarr", OtherFile(path), holds_values=holds_values)


def _is_link(path: Traversable) -> bool:
    return isinstance(path, Path) and path.is_symlink()


def _list_files(folder: Traversable, depth: int) -> Iterator[str]:
    """Yield the names of the files at any level of a folder, a level's own first."""
    children = list(folder.iterdir())
    yield from (child.name for child in children if child.is_file())
    for child in children:
        if child.is_dir() and depth < _MAX_DEPTH and not _is_link(child):
            yield from _list_files(child, depth + 1)


def _holds_nodes(folder: Traversable, depth: int) -> bool:
    return any(name in NODE_FILES for name in _list_files(folder, depth))


def _list_codecs(metadata: Any) -> list[str]:
    """Return every id and name in an array's metadata, among which are those of its codecs, however they nest."""
    if isinstance(metadata, list):
        return [name for item in metadata for name in _list_codecs(item)]
    if not isinstance(metadata, dict):
        return []
    inner = [value for name, value in metadata.items() if name != "attributes"]
    return [str(metadata[name]) for name in ("id", "name") if name in metadata] + _list_codecs(inner)


def _describe_for_xarray(array: zarr.Array[Any], attrs: Attributes) -> dict[str, Any]:
    """Return the dimensions and the fill value as attributes, wherever the version keeps them."""
    found: dict[str, Any] = {}
    if names := getattr(array.metadata, "dimension_names", None):
        found[DIMENSIONS] = [name or "" for name in names]
    if FILL_VALUE in attrs:
        decode = decode_fill_value if array.metadata.zarr_format == 3 else retype_fill_value
        found[FILL_VALUE] = decode(attrs[FILL_VALUE], array.dtype)
    elif DIMENSIONS in attrs and array.metadata.zarr_format == 2 and array.fill_value is not None:
        found[FILL_VALUE] = array.fill_value
    return found
