"""A bundle as an HDF5 file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import drain
from tensorprep.engine.sources.parts import SparseParts
from tensorprep.engine.sources.stored import StoredSparse
from tensorprep.io.hdf5.attributes import StoredAttribute, attributes_of
from tensorprep.io.hdf5.conventions import Dialect, as_stored, dialect_of, dialects, output_dialect
from tensorprep.io.hdf5.copying import copy_dataset, copy_references, holds_references
from tensorprep.io.hdf5.dataset import HDF5_ERRORS, Hdf5Array
from tensorprep.io.hdf5.dataset_writer import Column, write_columns, write_dense
from tensorprep.io.hdf5.output_file import system_error, trim_cache
from tensorprep.io.hdf5.output_tree import OutputTree, note_links, require_tree, restore_links
from tensorprep.io.hdf5.scan import GroupAlias
from tensorprep.io.hdf5.sparse_groups import sparse_attributes
from tensorprep.io.registry import Output
from tensorprep.io.storage.tracking import record_left_out
from tensorprep.io.writing import note_dropped
from tensorprep.model.attributes import Attributes, read_text_attribute
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError
from tensorprep.model.source import Source
from tensorprep.model.wording import format_list


def write_hdf5(bundle: Bundle, output: Output, dialect: Dialect | None = None) -> None:
    dialect = dialect or output_dialect(bundle, output)
    stored = restore_links(as_stored(bundle, dialect, output))
    require_tree(stored)
    may_copy = output.same_format and output.options.compress is None and dialect is dialect_of(bundle)
    try:
        with OutputTree(output.path, stored) as tree:
            _Writer(tree, stored, output, may_copy).write()
    except HDF5_ERRORS as error:
        if failure := system_error(error):
            raise failure from None
        raise FileError(f"cannot write {output.name}: {error}.") from error


def write_h5ad(bundle: Bundle, output: Output) -> None:
    write_hdf5(bundle, output, dialects()["AnnData"])


def write_binsparse(bundle: Bundle, output: Output) -> None:
    write_hdf5(bundle, output, dialects()["Binsparse"])


class _Writer:
    def __init__(self, tree: OutputTree, bundle: Bundle, output: Output, may_copy: bool) -> None:
        self._tree, self._bundle, self._output, self._may_copy = tree, bundle, output, may_copy
        self._attrs: dict[str, Attributes] = dict(bundle.attrs)

    def write(self) -> None:
        bundle, tree = self._bundle, self._tree
        # netCDF knows a named type only if it was made before the variables that have it.
        types = [key for key, member in bundle.opaque.items() if isinstance(member.handle, h5py.Datatype)]
        for key in types:
            self._opaque(key, bundle.opaque[key].handle)
        for key, source in bundle.arrays.items():
            if source.spec.sparse:
                self._sparse(key, source)
            else:
                self._dense(key, source)
        for path in bundle.attrs:
            if path not in bundle.arrays and path not in bundle.opaque:
                tree.group(path)
        copied = [key for key, member in bundle.opaque.items() if key in types or self._opaque(key, member.handle)]
        note_dropped(bundle, copied, attrs=False)
        note_links(bundle, tree.written)
        # References are written last, when all that they may point to is there.
        for key in copied:
            self._references(key, bundle.opaque[key].handle)
        self._attributes({path: attrs for path, attrs in self._attrs.items() if path in tree.written})

    def _dense(self, key: str, source: Source) -> None:
        original = source.dataset if isinstance(source, Hdf5Array) else None
        if original is not None and self._tree.linked(key, original):
            return
        if self._copyable(source):
            drain(source)
            self._copy(key, original)
        else:
            # A compressed dataset is written so that it can grow, which in a scale means an unlimited dimension.
            is_scale = read_text_attribute(self._attrs.get(key, {}), "CLASS") == "DIMENSION_SCALE"
            write_dense(*self._tree.place(key), source, "none" if is_scale else self._output.compress)
        self._tree.enter(key, original)

    def _sparse(self, key: str, source: Source) -> None:
        group, options = self._tree.group(key), self._output.options
        self._attrs[key] = {**self._attrs.get(key, {}), **sparse_attributes(source)}
        stored = source.parts if isinstance(source, StoredSparse) and not options.index_dtype else {}
        if stored and all(map(self._copyable, stored.values())):
            drain(source)
            for name, part in stored.items():
                assert isinstance(part, Hdf5Array)
                self._copy(f"{key}/{name}", part.dataset)
                self._tree.enter(f"{key}/{name}", part.dataset)
            return
        parts = SparseParts(source, options.index_dtype)
        columns = {name: Column(kind, parts.row_shape if name == "data" else ()) for name, kind in parts.dtypes.items()}
        write_columns(group, columns, parts.columns(), self._output.compress)
        if parts.compressed:
            dtype, pointers = parts.pointers()
            write_columns(group, {"indptr": Column(dtype)}, ((piece,) for piece in pointers), self._output.compress)

    def _copyable(self, source: Source) -> bool:
        if not (self._may_copy and isinstance(source, Hdf5Array)):
            return False
        return not (source.dataset.is_virtual or source.dataset.external)

    def _copy(self, key: str, dataset: h5py.Dataset) -> None:
        copy_dataset(*self._tree.place(key), dataset)
        self._attrs.setdefault(key, attributes_of(dataset))

    def _opaque(self, key: str, handle: object) -> bool:
        """Whether it could be copied."""
        tree = self._tree
        if isinstance(handle, GroupAlias) and handle.path.strip("/") in tree.written:
            tree.link(key, tree.file[handle.path])
        elif isinstance(handle, h5py.SoftLink | h5py.ExternalLink):
            tree.link(key, handle)
        elif not isinstance(handle, h5py.HLObject):
            return False
        elif not tree.linked(key, handle):
            if isinstance(handle, h5py.Dataset):
                self._copy(key, handle)
            elif isinstance(handle, h5py.Datatype):  # HDF5's own copy crashes on a damaged dataset that looks like one
                group, name = tree.place(key)
                handle.id.copy().commit(group.id, name.encode())
            else:
                group, name = tree.place(key)
                group.copy(handle, name)
            tree.enter(key, handle)
        return True

    def _references(self, key: str, original: Any) -> None:
        try:
            if holds_references(original):
                copy_references(original, self._tree.file[key], self._tree.redirect)
        except KeyError:
            note(f"'{key}' refers to members that are gone, so its references are empty.")

    def _attributes(self, attrs: Mapping[str, Attributes]) -> None:
        lost = []
        for path, values in attrs.items():
            trim_cache(self._tree.file)
            target = self._tree.file[path or "/"] if values else None
            for name, value in values.items():
                try:
                    _write_attribute(target, name, value, self._tree)
                except KeyError:
                    lost.append(f"'{name}' of /{path}")
                except (TypeError, ValueError):
                    lost.append(f"'{name}' of /{path}")
                    record_left_out(self._bundle.origin, f"the unreadable attribute {lost[-1]}")
        if lost:
            note(f"left out attributes that are unreadable or refer to what is gone: {format_list(lost, 6)}.")


def _write_attribute(target: h5py.HLObject, name: str, value: Any, tree: OutputTree) -> None:
    if isinstance(value, StoredAttribute):
        value.copy(target, name, tree.redirect)
    elif callable(value):  # a dialect's own way to write it
        value(target, name)
    elif isinstance(value, list):
        target.attrs.create(name, np.array(value, h5py.string_dtype()))
    else:
        target.attrs[name] = value
