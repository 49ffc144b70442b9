"""Any bundle as the elements of a current AnnData file."""

from __future__ import annotations

import posixpath
from collections.abc import Collection
from typing import Any

import numpy as np

from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array
from tensorprep.io.anndata import columns
from tensorprep.io.anndata.placement import check_anndata, is_masked, place
from tensorprep.io.anndata.places import ENCODING, NAME, NULL, PLACES, TABLE_ATTRIBUTES, TABLES, has_place, table_of
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import CELLS, GENES, SoftLink, is_whole, labels_at, link_target
from tensorprep.io.tree.views import decode_text
from tensorprep.model.attributes import read_text_attribute, read_text_list_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_bool, is_str
from tensorprep.model.source import Source
from tensorprep.model.variable import Opaque
from tensorprep.model.wording import format_list

_FIRST_VERSION = ("anndata", "raw", "dict", NULL, "nullable-integer", "nullable-boolean", "nullable-string-array")
_ALWAYS_THERE = ("layers", "obsm", "obsp", "uns", "varm", "varp")


def store_anndata(bundle: Bundle, output: Output) -> Bundle:
    bundle = _store_nulls(bundle.with_indexes_listed(), output)
    lengths = check_anndata(bundle)
    if is_whole(bundle, NAME) and bundle.encoding.details["old"]:
        note("the input is in an encoding of AnnData before 0.8, and the output in the current one.")
    placed = _drop_orphaned_raw(_move_to_places(bundle))
    placed, indexes = _add_indexes(placed, lengths)
    opaque = {key: _keep_if_valid(bundle, key, member) for key, member in bundle.opaque.items()}
    return Elements(placed.replace(opaque=opaque), indexes).encode()


def _store_nulls(bundle: Bundle, output: Output) -> Bundle:
    """Return the bundle with a placeholder for each None that cannot be copied. Only its encoding is ever read."""
    keys = [
        key
        for key, member in bundle.opaque.items()
        if read_text_attribute(bundle.attrs.get(key, {}), "encoding-type") == NULL
        and not (member.handle and output.same_format)
    ]
    placeholders = {key: from_array(np.array(False)) for key in keys}
    return bundle.with_arrays(placeholders).replace(opaque=without_keys(bundle.opaque, keys))


def _move_to_places(bundle: Bundle) -> Bundle:
    keys, flipped, axes = place(bundle)
    arrays = {}
    for old, source in bundle.arrays.items():
        source = transpose(source, (1, 0)) if old in flipped else source
        if source.spec.layout in ("coo", "row_sparse"):
            note(f"AnnData has no {source.spec.layout} layout, so '{keys[old]}' is written as csr.")
            source = restore_layout(source, "csr")
        arrays[keys[old]] = source
    if flipped:
        note(f"transposed {format_list(flipped)} to cells x genes, as AnnData has them.")
    if moved := [f"{old} as {new}" for old, new in keys.items() if old != new and len(keys) > 1]:
        note(f"stored {format_list(moved)}.")
    attrs = {keys.get(path, path.replace("raw.", "raw/", 1)): values for path, values in bundle.attrs.items()}
    kept = {path: values for path, values in attrs.items() if path in ("", "raw", "uns", *PLACES) or has_place(path)}
    if lost := [path for path, values in attrs.items() if values and path not in kept]:
        note(f"AnnData has no place for the attributes of {format_list(lost, 6)}.")
    names = {label: keys[key] for label, key in bundle.names.items() if key in keys}
    return bundle.replace(arrays=arrays, attrs=kept, axes=axes, names=names)


def _drop_orphaned_raw(bundle: Bundle) -> Bundle:
    if "raw/X" in bundle.arrays:
        return bundle
    if orphans := [key for key in bundle.arrays if key.startswith("raw/")]:
        note(f"left out, as there is no raw/X for them to describe: {format_list(orphans, 6)}.")
    return bundle.without("raw")


def _add_indexes(bundle: Bundle, lengths: dict[str, int]) -> tuple[Bundle, dict[str, str]]:
    """Return the bundle with an index in every aligned data frame, and the key of each by its frame."""
    indexes = {}
    for label, table in TABLES.items():
        if table != "raw/var" or "raw/X" in bundle.arrays:
            key = indexes[table] = _index_key(bundle, table, bundle.names.get(label, ""))
            if key not in bundle.arrays:
                bundle = bundle.with_arrays({key: _default_index(bundle, label, lengths.get(label, 0), indexes)})
    for key in list(bundle.arrays):
        for group in ("obsm/", "varm/", "raw/varm/"):
            if key.startswith(group) and "/" in key.removeprefix(group):
                frame = group + key.removeprefix(group).partition("/")[0]
                indexes[frame] = _index_key(bundle, frame, "")
                # anndata refuses a frame whose index is not that of its axis.
                own, shared = indexes[frame], indexes[group.removesuffix("m/")]
                attrs = {**bundle.attrs, own: bundle.attrs.get(shared, {})}
                bundle = bundle.with_arrays({own: bundle.arrays[shared]}).replace(attrs=attrs)
    return bundle, indexes


def _index_key(bundle: Bundle, table: str, names: str) -> str:
    declared = f"{table}/{read_text_attribute(bundle.attrs.get(table, {}), '_index')}"
    found = (key for key in (f"{table}/_index", names, declared) if key in bundle.arrays)
    return next((key for key in found if key == declared or posixpath.dirname(key) == table), f"{table}/_index")


def _default_index(bundle: Bundle, label: str, length: int, indexes: dict[str, str]) -> Source:
    if label not in (CELLS, GENES) and bundle.axes.get("raw/X") == (CELLS, GENES):
        return bundle.arrays[indexes["var"]]
    if any(key.startswith(f"{TABLES[label]}/") for key in bundle.arrays):
        note(f"there is no {TABLES[label]}/_index, so the {label} are named by their numbers.")
    return from_array(np.arange(length).astype(f"U{len(str(length))}"))


def _keep_if_valid(bundle: Bundle, key: str, member: Opaque) -> Opaque:
    """Return the member, without its handle if anndata would not open it or a selection has passed it by."""
    if not is_whole(bundle, NAME) or not has_place(key):
        return member._replace(handle=None)
    if isinstance(member.handle, SoftLink):
        target = link_target(key, member.handle.path)
        return member if target in bundle.arrays or target in bundle.attrs else member._replace(handle=None)
    indexes = (bundle.arrays.get(bundle.names.get(label or "", "")) for label in labels_at(key, PLACES))
    return member if all(index and index.stored_as for index in indexes) else member._replace(handle=None)


class Elements:
    """Gives each array and group the encoding that AnnData expects of it."""

    def __init__(self, bundle: Bundle, indexes: dict[str, str]) -> None:
        """Take the placed arrays, and the key of the index of each aligned data frame."""
        self._bundle, self._indexes = bundle, indexes
        self._specs = {key: source.spec for key, source in bundle.arrays.items()}
        self._arrays: dict[str, Source] = {}
        self._attrs: dict[str, dict[str, Any]] = {}
        self._children: dict[str, dict[str, None]] = {}
        carried = [key for key, member in bundle.opaque.items() if member.handle is not None]
        groups = [path for path in bundle.attrs if path not in bundle.opaque and self._may_be_empty(path)]
        filled = {posixpath.dirname(key) for key in [*bundle.arrays, *groups]}
        for key in [*bundle.arrays, *carried, *(path for path in groups if path not in filled), *_ALWAYS_THERE]:
            while key:
                parent = table_of(key, bundle.attrs) or posixpath.dirname(key)
                self._children.setdefault(parent, {})[key.removeprefix(parent).lstrip("/")] = None
                key = parent

    def encode(self) -> Bundle:
        self._add_group("")
        opaque = {key: dict(self._bundle.attrs[key]) for key in self._bundle.opaque if key in self._bundle.attrs}
        return self._bundle.replace(arrays=self._arrays, attrs=self._attrs | opaque)

    def _may_be_empty(self, path: str) -> bool:
        return path.startswith("uns/") and self._encoding(path) in (None, "dict")

    def _encoding(self, path: str) -> str | None:
        return read_text_attribute(self._bundle.attrs.get(path, {}), "encoding-type")

    def _set_encoding(self, key: str, encoding: str, extra: dict[str, Any] | None = None) -> None:
        own = without_keys(self._bundle.attrs.get(key, {}), (*ENCODING, *TABLE_ATTRIBUTES))
        version = "0.1.0" if encoding in _FIRST_VERSION else "0.2.0"
        self._attrs[key] = own | {"encoding-type": encoding, "encoding-version": version} | (extra or {})

    def _add_group(self, path: str) -> None:
        attrs, arrays = self._bundle.attrs.get(path, {}), self._bundle.arrays
        names = self._children.get(path, {})
        if len(names) == 2 and is_masked(path, self._specs, attrs):
            values, mask = arrays[f"{path}/values"], arrays[f"{path}/mask"]
            if values.spec.categories:
                self._add_categorical(path, values, mask)
                return
            self._set_encoding(path, "nullable-boolean" if is_bool(values.spec.dtype) else "nullable-integer")
        elif index := self._index_name(path, names):
            declared = [name for name in read_text_list_attribute(attrs, "column-order") if name in names]
            order = list(dict.fromkeys([*declared, *(name for name in names if name != index)]))
            self._set_encoding(path, "dataframe", {"_index": index, "column-order": order})
        else:
            self._set_encoding(path, {"": "anndata", "raw": "raw"}.get(path, "dict"))
        if path == "raw":
            self._attrs[path].pop("shape", None)  # version 0.7 wrote it, and a selection makes it false
        for key in (posixpath.join(path, name) for name in names):
            if key in arrays:
                self._add_column(key, decode_text(arrays[key]))
            elif key not in self._bundle.opaque:
                self._add_group(key)

    def _index_name(self, path: str, names: Collection[str]) -> str | None:
        """Return the index of a data frame, or None. One in uns stays a frame while its columns are of one length."""
        if path in self._indexes:
            return self._indexes[path].removeprefix(f"{path}/")
        index = read_text_attribute(self._bundle.attrs.get(path, {}), "_index")
        specs = (self._specs.get(f"{path}/{name}") or self._specs.get(f"{path}/{name}/values") for name in names)
        return index if index in names and len({spec and spec.shape for spec in specs}) == 1 else None

    def _add_column(self, key: str, source: Source) -> None:
        if columns.is_categorical(source.spec):
            self._add_categorical(key, source, None)
        elif source.spec.nullable and source.spec.rank == 1:
            self._set_encoding(key, "nullable-string-array")
            for name, part in columns.encode_nullable_text(source).items():
                self._add_array(f"{key}/{name}", part)
        else:
            self._add_array(key, source)

    def _add_categorical(self, key: str, values: Source, mask: Source | None) -> None:
        codes, categories = columns.encode_categorical(key, values, mask)
        self._set_encoding(key, "categorical", {"ordered": np.bool_(categories.ordered)})
        self._add_array(f"{key}/codes", codes)
        self._add_array(f"{key}/categories", from_array(categories.values))

    def _add_array(self, key: str, source: Source) -> None:
        self._arrays[key], spec = source, source.spec
        if self._encoding(key) == NULL:
            self._set_encoding(key, NULL)
        elif is_str(spec.dtype):
            self._set_encoding(key, "string-array" if spec.rank else "string")
        elif spec.dtype.names:
            self._set_encoding(key, "rec-array")
        else:  # the writer tags a sparse array anew
            self._set_encoding(key, "array" if spec.rank else "numeric-scalar")
