"""A bundle as an HDF5 file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import drain
from tensorprep.engine.sources.parts import SparseParts
from tensorprep.io.hdf5.attributes import StoredAttribute, list_attributes
from tensorprep.io.hdf5.copying import copy_dataset, copy_references, holds_references
from tensorprep.io.hdf5.dataset import stored_node
from tensorprep.io.hdf5.dataset_writer import RowType, write_columns, write_dense
from tensorprep.io.hdf5.dialects.registry import dialect_of, dialects, output_dialect
from tensorprep.io.hdf5.encoding import GroupAlias
from tensorprep.io.hdf5.nodes import HDF5_ERRORS, Node
from tensorprep.io.hdf5.output_file import system_error, trim_cache
from tensorprep.io.hdf5.output_tree import OutputTree, note_changed_links, restore_links
from tensorprep.io.hdf5.scan import is_stored_elsewhere
from tensorprep.io.registry import Output
from tensorprep.io.storage.tracking import record_left_out
from tensorprep.io.tree.conventions import SoftLink, require_tree
from tensorprep.io.tree.dialects import Dialect, as_stored, refuse_times
from tensorprep.io.tree.sparse_groups import sparse_attributes
from tensorprep.io.writing import note_dropped, stored_parts
from tensorprep.model.attributes import Attributes
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.source import SPARSE_PARTS, Source
from tensorprep.model.wording import format_list


def write_hdf5(bundle: Bundle, output: Output, dialect: Dialect | None = None) -> None:
    dialect = dialect or output_dialect(bundle, output)
    stored = restore_links(as_stored(bundle, dialect, output))
    require_tree(stored, "HDF5")
    may_copy = output.same_format and output.options.compress is None and dialect is dialect_of(bundle)
    try:
        with OutputTree(output.path, stored) as tree:
            _Writer(tree, stored, output, may_copy, parts=stored.arrays.keys() - bundle.variables.keys()).write()
    except HDF5_ERRORS as error:
        if failure := system_error(error):
            raise failure from None
        raise FileError(f"cannot write {output.name}: {error}.") from error


def write_h5ad(bundle: Bundle, output: Output) -> None:
    write_hdf5(bundle, output, dialects()["AnnData"])


def write_binsparse(bundle: Bundle, output: Output) -> None:
    refuse_times(bundle, "Binsparse")
    write_hdf5(bundle, output, dialects()["Binsparse"])


class _Writer:
    def __init__(self, tree: OutputTree, bundle: Bundle, output: Output, may_copy: bool, parts: set[str]) -> None:
        """`parts` are the datasets that arrays were split into. A copied one keeps the attributes that it had."""
        self._tree, self._bundle, self._output, self._may_copy = tree, bundle, output, may_copy
        self._parts = parts
        self._attrs: dict[str, Attributes] = dict(bundle.attrs)

    def write(self) -> None:
        bundle, tree = self._bundle, self._tree
        handles = {key: member.handle for key, member in bundle.opaque.items()}
        # netCDF knows a named type only if it was made before the variables that have it.
        types = [key for key, handle in handles.items() if _is_named_type(handle)]
        copied = {key: None for key in types if self._copy_opaque(key, handles[key])}
        for key, source in bundle.arrays.items():
            if source.spec.sparse:
                self._write_sparse(key, source)
            else:
                self._write_dense(key, source)
        for path in bundle.groups:
            if path not in bundle.variables:
                tree.group(path)
        others = sorted((key for key in handles if key not in copied), key=lambda key: type(handles[key]) is SoftLink)
        copied |= {key: None for key in others if self._copy_opaque(key, handles[key])}
        note_dropped(bundle, copied, attrs=False)
        note_changed_links(bundle)
        # References are written last, when all that they may point to is there.
        for key in copied:
            self._write_references(key, handles[key])
        self._write_attributes({path: attrs for path, attrs in self._attrs.items() if attrs and path in tree.written})

    def _write_dense(self, key: str, source: Source) -> None:
        original = stored_node(source)
        if original and self._tree.link_to_copy(key, original):
            return
        if original and self._can_copy(original):
            drain(source)
            self._copy_dataset(key, original)
        else:
            write_dense(*self._tree.place(key), source, self._output.compress)
        self._tree.record_written(key, original)

    def _write_sparse(self, key: str, source: Source) -> None:
        group, options = self._tree.group(key), self._output.options
        self._attrs[key] = {**self._attrs.get(key, {}), **sparse_attributes(source)}
        if not options.index_dtype and self._copy_sparse_parts(key, source):
            return
        parts = SparseParts(source, options.index_dtype)
        columns = {
            name: RowType(kind, parts.row_shape if name == "data" else ()) for name, kind in parts.dtypes.items()
        }
        write_columns(group, columns, parts.columns(), self._output.compress)
        if parts.compressed:
            dtype, pointers = parts.pointers()
            write_columns(group, {"indptr": RowType(dtype)}, ((block,) for block in pointers), self._output.compress)

    def _copy_sparse_parts(self, key: str, source: Source) -> bool:
        """Copy the datasets of an untouched sparse array, and return whether that was possible."""
        parts = stored_parts(source, SPARSE_PARTS)
        nodes = {name: node for name, part in parts.items() if (node := stored_node(part)) and self._can_copy(node)}
        if not parts or len(nodes) < len(parts):
            return False
        drain(source)
        for name, node in nodes.items():
            self._copy_dataset(f"{key}/{name}", node)
            self._tree.record_written(f"{key}/{name}", node)
        return True

    def _can_copy(self, node: Node) -> bool:
        return self._may_copy and not is_stored_elsewhere(node.open())

    def _copy_dataset(self, key: str, node: Node) -> None:
        copy_dataset(*self._tree.place(key), node.open())
        if key not in self._attrs and (key in self._parts or key not in self._bundle.variables):
            self._attrs[key] = list_attributes(node, node.open())

    def _copy_opaque(self, key: str, handle: object) -> bool:
        """Copy a member that is not an array, and return whether that was possible."""
        tree = self._tree
        if isinstance(handle, GroupAlias) and handle.path.strip("/") in tree.written:
            tree.link(key, tree.file[handle.path])
        elif isinstance(handle, SoftLink):
            tree.link(key, h5py.SoftLink(tree.retarget(key, handle)))
        elif isinstance(handle, h5py.ExternalLink):
            tree.link(key, handle)
        elif not isinstance(handle, Node):
            return False
        elif not tree.link_to_copy(key, handle):
            self._copy_node(key, handle)
        return True

    def _copy_node(self, key: str, node: Node) -> None:
        item, (group, name) = node.open(), self._tree.place(key)
        if isinstance(item, h5py.Dataset):
            self._copy_dataset(key, node)
        elif isinstance(item, h5py.Datatype):  # HDF5's own copy crashes on a damaged dataset that looks like one
            item.id.copy().commit(group.id, name.encode())
        else:
            group.copy(item, name)
        self._tree.record_written(key, node)

    def _write_references(self, key: str, original: object) -> None:
        try:
            if isinstance(original, Node) and holds_references(original.open()):
                copy_references(original, self._tree.file[key], self._tree.redirect)
        except KeyError:
            raise UsageError(
                f"'{key}' refers to members that are gone, or to regions of changed ones.",
                hint=f"Leave it out too, with drop {key}.",
            ) from None

    def _write_attributes(self, attrs: Mapping[str, Attributes]) -> None:
        lost = []
        # Attributes that a dialect writes itself may rely on others, as attaching a netCDF dimension does.
        for path in sorted(attrs, key=lambda path: any(map(callable, attrs[path].values()))):
            trim_cache(self._tree.file)
            target = self._tree.file[path or "/"]
            for name, value in attrs[path].items():
                try:
                    _write_attribute(target, name, value, self._tree)
                except KeyError:
                    lost.append(f"'{name}' of /{path}")
                except (TypeError, ValueError):
                    lost.append(f"'{name}' of /{path}")
                    record_left_out(self._bundle.origin, f"the unreadable attribute {lost[-1]}")
        if lost:
            note(f"left out attributes that are unreadable or refer to what is gone: {format_list(lost, 6)}.")


def _is_named_type(handle: object) -> bool:
    return isinstance(handle, Node) and isinstance(handle.open(), h5py.Datatype)


def _write_attribute(target: h5py.HLObject, name: str, value: Any, tree: OutputTree) -> None:
    if isinstance(value, StoredAttribute):
        value.copy(target, name, tree.redirect)
    elif callable(value):  # a dialect's own way to write it
        value(target, name)
    elif isinstance(value, str):  # h5py takes no subclass
        target.attrs[name] = str(value)
    elif isinstance(value, list):
        target.attrs.create(name, np.array(value, h5py.string_dtype()))
    else:
        target.attrs[name] = value
