"""A Zarr store as a bundle: what is stored, then what its dialect means by it.

The folders are listed here, so that a damaged array hides no other, and stale consolidated metadata misleads nobody.
"""

from __future__ import annotations

import json
import posixpath
import zipfile
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import zarr
from zarr.storage import LocalStore, ZipStore

from tensorprep.engine.runtime.context import runtime
from tensorprep.io.anndata.dialect import ANNDATA
from tensorprep.io.raw import is_possible_shape
from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.storage.tracking import read_stamp, record_unread
from tensorprep.io.tree.dialects import interpret
from tensorprep.io.zarr.array import ZarrArray, ZarrNode, configure_zarr, zarr_errors
from tensorprep.io.zarr.attributes import from_json
from tensorprep.io.zarr.encoding import Version, ZarrEncoding
from tensorprep.io.zarr.layout import find_zip_root, is_store_file
from tensorprep.io.zarr.xarray import DIMENSIONS, FILL_VALUE, XARRAY, decode_fill_value
from tensorprep.model.attributes import Attributes
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.variable import Opaque, Variable

_DIALECTS = {dialect.name: dialect for dialect in (ANNDATA, XARRAY)}
_MAX_DEPTH = 64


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
        self._name, self._path, self._stamp = store.name, store.path, read_stamp(store.path)
        self._store: LocalStore | ZipStore
        root: Traversable
        if isinstance(store, InputFolder):
            self._store, self._prefix, root = LocalStore(store.path, read_only=True), "", Path(store.path)
        else:
            archive = zipfile.ZipFile(store.open_stream())
            self._store = ZipStore(store.path, mode="r")
            runtime().resources.callback(self._store.close)
            self._prefix = find_zip_root(archive.namelist()) or ""
            if others := [
                each.filename for each in archive.infolist() if not (each.is_dir() or is_store_file(each.filename))
            ]:
                record_unread(store, f"files that are no part of a store, such as {others[0]}")
            root = zipfile.Path(archive, f"{self._prefix}/".lstrip("/"))
        self._add_node(root, "")

    def _verify_store(self) -> None:
        now = read_stamp(self._path)
        if now is None or self._stamp is None or now.inode != self._stamp.inode:
            raise FileError("the store was replaced while it was being read.", hint="Run this again.")

    def _add_node(self, folder: Traversable, path: str) -> None:
        version: Version = 3 if (folder / "zarr.json").is_file() else 2
        try:
            with zarr_errors("its metadata is damaged"):
                metadata = _read_json(folder / ("zarr.json" if version == 3 else ".zarray"))
                attributes = metadata.get("attributes") or {} if version == 3 else _read_json(folder / ".zattrs")
                attrs = from_json(attributes)
        except FileError as error:
            if not path:
                raise
            self.variables[path] = Opaque(error.detail.rstrip("."), damaged=True)
            return
        if metadata or (folder / ".zgroup").is_file():
            self.version = self.version or version
        node = ZarrNode(folder, version)
        if metadata and metadata.get("node_type") != "group":
            self.encoding = self.encoding.replace(is_group=bool(path))
            self._add_array(node, path, metadata, attrs)
        else:
            if metadata.get("consolidated_metadata") or (folder / ".zmetadata").is_file():
                self.encoding = self.encoding.replace(is_consolidated=True)
            self._add_group(node, path, attrs, is_declared=bool(metadata) or (folder / ".zgroup").is_file())

    def _add_group(self, node: ZarrNode, path: str, attrs: Attributes, *, is_declared: bool) -> None:
        """A folder without metadata is a group only by what it holds."""
        before = len(self.groups) + len(self.variables)
        for child in sorted((each for each in node.folder.iterdir() if each.is_dir()), key=lambda each: each.name):
            key = posixpath.join(path, child.name)
            if path.count("/") >= _MAX_DEPTH or (isinstance(child, Path) and child.is_symlink()):
                self.variables[key] = Opaque(f"a link to a folder, or more than {_MAX_DEPTH} levels deep")
            else:
                self._add_node(child, key)
        if is_declared or len(self.groups) + len(self.variables) > before:
            self.groups[path], self.group_nodes[path] = attrs, node

    def _add_array(self, node: ZarrNode, path: str, metadata: dict[str, Any], attrs: dict[str, Any]) -> None:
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
                attrs |= _describe_for_xarray(array, attrs)
        except FileError as error:
            self.variables[key] = Opaque(error.detail.rstrip("."), node)
            return
        name = f"{self._name}:{path}" if path else self._name
        self.variables[key] = Variable(ZarrArray(name, node, array, self._verify_store), attrs=attrs)
        if array.compressors:
            self.encoding = self.encoding.replace(compressed=True)
        if array.shards:
            self.encoding = self.encoding.replace(is_sharded=True)


def _read_json(file: Traversable) -> dict[str, Any]:
    document = json.loads(file.read_bytes()) if file.is_file() else {}
    if not isinstance(document, dict):
        raise ValueError(f"{file.name} holds no object")
    return document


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
        found[FILL_VALUE] = decode_fill_value(attrs[FILL_VALUE], array.dtype)
    elif DIMENSIONS in attrs and array.metadata.zarr_format == 2 and array.fill_value is not None:
        found[FILL_VALUE] = array.fill_value
    return found
