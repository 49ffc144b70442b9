"""A bundle as a Zarr store: a folder, or a zip of one."""

from __future__ import annotations

import json
import os
import posixpath
import shutil
import zipfile
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TypeGuard

import zarr

from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import drain
from tensorprep.engine.sources.parts import SparseParts
from tensorprep.io.anndata.dialect import ANNDATA
from tensorprep.io.packing import NETCDF
from tensorprep.io.registry import FORMATS, Output
from tensorprep.io.storage.input_file import InputFolder
from tensorprep.io.storage.locking import remove_if_present, temporary_name
from tensorprep.io.tree.conventions import CELLS, GENES, is_whole, require_tree
from tensorprep.io.tree.dialects import Dialect, as_stored, check_dialect
from tensorprep.io.tree.sparse_groups import sparse_attributes
from tensorprep.io.writing import note_dropped, stored_handle, stored_parts
from tensorprep.io.zarr.array import ZarrNode, configure_zarr
from tensorprep.io.zarr.array_writer import ArrayWriter, FolderStore, Style
from tensorprep.io.zarr.encoding import Version, ZarrEncoding
from tensorprep.io.zarr.fill_values import FILL_VALUE
from tensorprep.io.zarr.layout import METADATA_FILES, list_other_files
from tensorprep.io.zarr.xarray import DIMENSIONS, XARRAY
from tensorprep.model.attributes import Attributes, without_keys
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import SPARSE_PARTS, Source
from tensorprep.model.wording import format_list

_VERSIONS: dict[str | None, Version] = {"zarr2": 2, "zarr3": 3, "zarr-sharded": 3}


def write_store(bundle: Bundle, output: Output) -> None:
    configure_zarr()
    if FORMATS["zarr"].writes_folder(output.name):
        _write_folder(bundle, output)
        return
    # A zip can only be appended to, and an array's metadata is final only once all its chunks are written.
    folder = os.path.join(os.path.dirname(output.path), temporary_name())
    try:
        os.mkdir(folder)
        _write_folder(bundle, output._replace(path=folder))
        _zip_folder(folder, output.path)
    finally:
        remove_if_present(folder)


def _write_folder(bundle: Bundle, output: Output) -> None:
    encoding = bundle.encoding if isinstance(bundle.encoding, ZarrEncoding) else ZarrEncoding()
    others = {key: bundle.variables[key] for key in list_other_files(bundle)}
    bundle = bundle.replace(items=without_keys(bundle.variables, others))
    dialect = _choose_dialect(bundle, output)
    stored = as_stored(bundle, dialect, output).with_variables(others)
    _require_valid_keys(stored)
    version: Version = _VERSIONS.get(output.options.format) or encoding.version
    is_sharded = version == 3 and (output.options.format == "zarr-sharded" or encoding.is_sharded)
    compress = output.options.compress or ("fast" if encoding.compressed else "none")
    may_copy = output.options.compress is None and output.options.format != "zarr-sharded"
    with FolderStore(output.path) as store:
        writer = _Writer(store, stored, output, Style(version, compress, is_sharded, encoding.has_bare_nan), may_copy)
        if _is_bare(stored, output) and not encoding.is_group:
            writer.write_array("", UNNAMED)
            return
        writer.write_tree()
        if (dialect or encoding.is_consolidated) and not writer.copied:
            zarr.consolidate_metadata(store, zarr_format=writer.version)


def _choose_dialect(bundle: Bundle, output: Output) -> Dialect | None:
    """Return AnnData for cells and genes, and xarray for what came with dimensions."""
    own = bundle.encoding.dialect
    is_single_cell = own != ANNDATA.name and bundle.encoding.format != "zarr" and _has_cells_and_genes(bundle)
    if is_single_cell or output.name.lower().rstrip("/").removesuffix(".zip").endswith(".adata.zarr"):
        return ANNDATA
    if own in (XARRAY.name, NETCDF) or _came_with_dimensions(bundle):
        return check_dialect(bundle, output, XARRAY, "Zarr")
    return check_dialect(bundle, output, ANNDATA, "Zarr") if is_whole(bundle, ANNDATA.name) else None


def _came_with_dimensions(bundle: Bundle) -> bool:
    """Return whether a pipe or an npz holds what were the variables of a netCDF file or an xarray store."""
    is_dataset = bundle.defines_axes and not bundle.default_dims and bundle.encoding.format == "npz"
    return is_dataset and all(each.spec.dense and not each.spec.categories for each in bundle.arrays.values())


def _has_cells_and_genes(bundle: Bundle) -> bool:
    return all(label in bundle.indexes and label in bundle.sizes for label in (CELLS, GENES))


def _is_bare(bundle: Bundle, output: Output) -> bool:
    """Return whether there is nothing but one dense array without a name, which needs no group."""
    is_alone = list(bundle.arrays) == [UNNAMED] and not (bundle.opaque or bundle.attrs.get("") or output.lone_keys)
    return is_alone and not bundle.arrays[UNNAMED].spec.sparse


def _require_valid_keys(bundle: Bundle) -> None:
    """Keys become paths, so none may lead out of its folder or be taken for metadata."""
    require_tree(bundle, "Zarr")
    for key in [*bundle.arrays, *bundle.opaque, *filter(None, bundle.groups)]:
        if "\\" in key or "\0" in key or {"", ".", "..", *METADATA_FILES} & set(key.split("/")):
            raise UsageError(f"Zarr cannot have a member called {key!r}.", hint="Rename it.")


class _Writer:
    def __init__(self, store: FolderStore, bundle: Bundle, output: Output, style: Style, may_copy: bool) -> None:
        self._store, self._bundle, self._output, self._may_copy = store, bundle, output, may_copy
        self._arrays, self.version = ArrayWriter(store, style), style.version
        handles = {key: member.handle for key, member in bundle.opaque.items()}
        self.copied = {key: node for key, node in handles.items() if self._fits(node)}
        """The unreadable members that are copied."""

    def write_tree(self) -> None:
        bundle = self._bundle
        leaves = {key for key, source in bundle.arrays.items() if not source.spec.sparse} | set(bundle.opaque)
        groups = {"", *(key for key in [*bundle.arrays, *bundle.groups] if key not in leaves)}
        others = list_other_files(bundle)
        for key in [*groups, *bundle.arrays, *self.copied, *others]:
            while key := posixpath.dirname(key):
                groups.add(key)
        for path in sorted(groups):
            sparse = sparse_attributes(bundle.arrays[path]) if path in bundle.arrays else {}
            self._arrays.write_group(path, {**bundle.attrs.get(path, {}), **sparse})
        for key in bundle.arrays:
            self.write_array(key, key)
        for key, node in self.copied.items():
            _copy(node.folder, Path(self._output.path, key))
        for key, other in others.items():
            _copy(other.path, Path(self._output.path, key))
        note_dropped(bundle, {*self.copied, *others}, attrs=False)
        if lost := self._arrays.lost_attributes:
            note(f"left out attributes that JSON cannot hold: {format_list(lost, 6)}.")

    def write_array(self, path: str, key: str) -> None:
        source, attributes = self._bundle.arrays[key], self._bundle.variables[key].attrs
        node = self._copyable_node(source)
        if source.spec.sparse:
            self._write_sparse(path, source)
        elif node and not _would_gain_gaps(node, attributes):
            drain(source)
            _copy(node.folder, Path(self._output.path, path))
            self._arrays.replace_attributes(path, attributes)
        else:
            self._arrays.write_dense(path, source, attributes)

    def _write_sparse(self, path: str, source: Source) -> None:
        nodes = {name: self._copyable_node(part) for name, part in stored_parts(source, SPARSE_PARTS).items()}
        if nodes and all(nodes.values()) and not self._output.options.index_dtype:
            drain(source)
            for name, node in nodes.items():
                assert node
                _copy(node.folder, Path(self._output.path, path, name))
            return
        parts = SparseParts(source, self._output.options.index_dtype)
        empty = {
            f"{path}/{name}": ((0, *parts.row_shape) if name == "data" else (0,), dtype)
            for name, dtype in parts.dtypes.items()
        }
        self._arrays.write_columns(empty, parts.columns())
        if parts.compressed:
            dtype, pointers = parts.pointers()
            self._arrays.write_columns({f"{path}/indptr": ((0,), dtype)}, zip(pointers))

    def _fits(self, node: object) -> TypeGuard[ZarrNode]:
        return isinstance(node, ZarrNode) and node.version == self.version

    def _copyable_node(self, source: Source) -> ZarrNode | None:
        node = stored_handle(source, "zarr")
        return node if self._may_copy and self._fits(node) else None


def _would_gain_gaps(node: ZarrNode, attributes: Attributes) -> bool:
    """Return whether xarray would take the fill value of a copy for a gap, which in the original it was not."""
    if node.version != 2 or DIMENSIONS not in attributes or FILL_VALUE in attributes:
        return False
    return json.loads((node.folder / ".zarray").read_bytes()).get("fill_value") is not None


def _copy(source: Traversable, target: Path) -> None:
    if not source.is_dir():
        with source.open("rb") as original, open(target, "wb") as copy:
            shutil.copyfileobj(original, copy, 1 << 20)
        return
    target.mkdir(exist_ok=True)
    for child in source.iterdir():
        if child.name not in ("", ".", ".."):  # which a zip may claim
            _copy(child, target / child.name)


def _zip_folder(folder: str, path: str) -> None:
    """Store the files uncompressed, so that parts of shards can be read, and without their times."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in InputFolder(folder).list_members():
            member = zipfile.ZipInfo(name)
            member.file_size, member.external_attr = os.path.getsize(os.path.join(folder, name)), 0o100644 << 16
            with open(os.path.join(folder, name), "rb") as original, archive.open(member, "w") as copy:
                shutil.copyfileobj(original, copy, 1 << 20)
            os.unlink(original.name)
