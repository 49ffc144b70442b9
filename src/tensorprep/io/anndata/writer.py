"""Any bundle as the elements of a current AnnData file."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tensorprep.engine.axes import is_id_matrix
from tensorprep.engine.edge_attributes import with_layout
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import note, note_each
from tensorprep.engine.sources.basic import from_array
from tensorprep.io.anndata import columns
from tensorprep.io.anndata.layout import (
    DEFAULT_DIMS,
    ENCODING,
    NAME,
    NULL,
    NULLABLE,
    REFERS_TO,
    TABLE_ATTRIBUTES,
    TABLES,
    OldVersion,
    is_anndata_key,
    table_of,
)
from tensorprep.io.anndata.placement import check_anndata, place, promote_raw
from tensorprep.io.missing import needs_spelling, spell_out
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import CELLS, GENES, SoftLink, dims_at, is_whole, link_target
from tensorprep.io.tree.dialects import refuse_times
from tensorprep.io.tree.encoding import find_record
from tensorprep.io.tree.views import decode_text, map_on_host
from tensorprep.model.attributes import Attributes, read_text_attribute, read_text_list_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, is_datetime, is_float, is_integer, is_masked, is_str, is_temporal
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.table import ROWS
from tensorprep.model.tensors import Array
from tensorprep.model.text import to_text
from tensorprep.model.variable import Axis, Opaque, Variable
from tensorprep.model.wording import format_list

_FIRST_VERSION = ("anndata", "raw", "dict", NULL, *columns.NULLABLE_ENCODINGS)
_GROUPS = ("", "raw", "uns", *DEFAULT_DIMS)
_ALWAYS_THERE = ("layers", "obsm", "obsp", "uns", "varm", "varp")


def store_anndata(bundle: Bundle, output: Output) -> Bundle:
    bundle = _spell_out_masked_matrices(_store_nulls(promote_raw(bundle), output))
    if bundle.encoding.dialect != NAME:
        bundle = _spell_out_indexes(bundle)
    refuse_times(bundle, NAME)
    lengths = check_anndata(bundle)
    if is_whole(bundle, NAME) and find_record(bundle, OldVersion) is not None:
        note("the input is in an encoding of AnnData before 0.8, and the output in the current one.")
    placed, indexes = _add_indexes(_move_to_keys(bundle), lengths)
    opaque = {
        key: bundle.variables[key].replace(data=_keep_if_valid(bundle, key, each))
        for key, each in bundle.opaque.items()
    }
    return Elements(placed.with_variables(opaque), indexes).encode()


def _spell_out_masked_matrices(bundle: Bundle) -> Bundle:
    """Return the bundle with NaN for the gaps of all but columns, since AnnData has masks only for those."""
    spelt = {}
    for key, source in bundle.arrays.items():
        if source.spec.rank == 1 or not needs_spelling(source.spec):
            continue
        spelt[key] = spell_out(source).source
        if is_float(spelt[key].spec.dtype):
            spelt[key] = spelt[key].with_spec(nullable=True)
        elif is_masked(source.spec.dtype) and is_str(spelt[key].spec.dtype):
            raise UsageError(
                f"AnnData needs NaN for the missing values of '{key}', but float64 would round its integers.",
                hint="Fill the gaps first, or write .npz.",
            )
    return bundle.with_fields(data=spelt)


def _spell_out_indexes(bundle: Bundle) -> Bundle:
    """Return the bundle with each index of times, or of a table's numbers, as text, which AnnData requires."""
    texts = {}
    for label, key in bundle.indexes.items():
        source = bundle.find(key)
        if is_temporal(source.spec.dtype):
            texts[key] = map_on_host(source, TEXT, _to_iso)
        elif label == ROWS and is_integer(source.spec.dtype):
            texts[key] = map_on_host(source, TEXT, to_text)
    return bundle.with_fields(data=texts)


def _to_iso(times: Array) -> Array:
    text = np.datetime_as_string(times, "auto") if is_datetime(times.dtype) else times.astype(str)
    return text.astype(TEXT)


def _store_nulls(bundle: Bundle, output: Output) -> Bundle:
    """Return the bundle with a placeholder for each None that cannot be copied. Only its encoding is ever read."""
    keys = [
        key
        for key, member in bundle.opaque.items()
        if read_text_attribute(bundle.variables[key].attrs, "encoding-type") == NULL
        and not (member.handle and output.same_format)
    ]
    return bundle.with_fields(data={key: from_array(np.array(False)) for key in keys})


def _move_to_keys(bundle: Bundle) -> Bundle:
    """Return the arrays under their keys in AnnData, with the groups that it has too."""
    keys, flipped, dims, axes, is_graph = place(bundle)
    for old in [key for key in bundle.arrays if key in keys]:
        source = bundle.arrays[old]
        if source.spec.layout in ("coo", "row_sparse"):
            note_each(f"AnnData has no {source.spec.layout} layout, so these are written as csr: {{}}.", keys[old])
            bundle = with_layout(bundle, old, restore_layout(source, "csc" if old in flipped else "csr"))
    variables = {}
    for old in [key for key in bundle.variables if key in keys]:
        variable, key = bundle.variables[old], keys[old]
        source = transpose(variable.source, (1, 0)) if old in flipped else variable.source
        tie = {REFERS_TO: axes[variable.refers_to]} if is_id_matrix(variable) and variable.refers_to in axes else {}
        variables[key] = Variable(source, dims[key], {**variable.attrs, **tie}, axes.get(variable.index_of or ""))
    indexes = {each.index_of: each for each in variables.values()}
    if is_graph and CELLS in indexes and GENES not in indexes:
        variables.setdefault("var/_index", indexes[CELLS].replace(dims=(GENES,), index_of=GENES))
    if flipped:
        note(f"transposed {format_list(flipped)} to cells x genes, as AnnData has them.")
    if moved := [f"{old} as {new}" for old, new in keys.items() if old != new and len(keys) > 1]:
        note(f"stored {format_list(moved)}.")
    groups = {path.replace("raw.", "raw/", 1): attrs for path, attrs in bundle.groups.items() if path not in keys}
    return bundle.replace(items=variables, groups=_place_groups(groups, variables))


def _place_groups(groups: Mapping[str, Attributes], keys: Collection[str]) -> dict[str, Attributes]:
    """Return the attributes of AnnData's own groups, and of those that went to uns with their arrays."""
    parents = {str(parent) for key in keys for parent in PurePosixPath(key).parents}
    placed = {}
    for path, attrs in groups.items():
        is_orphan = path.partition("/")[0] == "raw" and "raw/X" not in keys
        if (path in _GROUPS or is_anndata_key(path)) and not is_orphan:
            placed[path] = attrs
        elif f"uns/{path}" in parents:
            placed.setdefault(f"uns/{path}", attrs)
        elif without_keys(attrs, (*ENCODING, *TABLE_ATTRIBUTES)):
            note_each("AnnData has no place for the attributes of {}.", path)
    return placed


def _add_indexes(bundle: Bundle, lengths: dict[Axis, int]) -> tuple[Bundle, dict[str, str]]:
    """Return the bundle with an index in every aligned data frame, and the key of each by its frame."""
    indexes: dict[str, str] = {}
    for axis, table in TABLES.items():
        if table != "raw/var" or "raw/X" in bundle.arrays:
            key = indexes[table] = _index_key(bundle, table, bundle.indexes.get(axis, ""))
            if key not in bundle.arrays:
                bundle = bundle.with_arrays({key: _default_index(bundle, axis, lengths.get(axis, 0), indexes)})
    shared = {}
    for group in ("obsm/", "varm/", "raw/varm/"):
        inside = (key.removeprefix(group) for key in bundle.arrays if key.startswith(group))
        for frame in dict.fromkeys(group + name.partition("/")[0] for name in inside if "/" in name):
            indexes[frame] = _index_key(bundle, frame, "")
            # anndata refuses a frame whose index is not that of its axis.
            shared[indexes[frame]] = bundle.variables[indexes[group.removesuffix("m/")]]
    return bundle.with_variables(shared), indexes


def _index_key(bundle: Bundle, table: str, names: str) -> str:
    declared = f"{table}/{read_text_attribute(bundle.groups.get(table, {}), '_index')}"
    found = (key for key in (f"{table}/_index", names, declared) if key in bundle.arrays)
    return next((key for key in found if key == declared or posixpath.dirname(key) == table), f"{table}/_index")


def _default_index(bundle: Bundle, label: str, length: int, indexes: dict[str, str]) -> Source:
    if label not in (CELLS, GENES) and bundle["raw/X"].dims == (CELLS, GENES):
        return bundle.arrays[indexes["var"]]
    if any(key.startswith(f"{TABLES[label]}/") for key in bundle.arrays):
        note(f"there is no {TABLES[label]}/_index, so the {label} are named by their numbers.")
    return from_array(np.arange(length).astype(f"U{len(str(length))}"))


def _keep_if_valid(bundle: Bundle, key: str, member: Opaque) -> Opaque:
    """Return the member, without its handle if anndata would not open it. Refuse one that a selection has passed by."""
    if not is_whole(bundle, NAME) or not is_anndata_key(key):
        return member._replace(handle=None)
    if isinstance(member.handle, SoftLink):
        target = link_target(key, member.handle.path)
        return member if target in bundle.arrays or target in bundle.groups else member._replace(handle=None)
    indexes = (bundle.arrays.get(bundle.indexes.get(label or "", "")) for label in dims_at(key, DEFAULT_DIMS))
    if member.handle is not None and not all(index and index.stored_as for index in indexes):
        raise UsageError(
            f"'{key}' is {member.reason}, which cannot follow a change to its rows or their names.",
            hint=f"Leave it out first, with drop {key}.",
        )
    return member


class Elements:
    """Gives each array and group the encoding that AnnData expects of it."""

    def __init__(self, bundle: Bundle, indexes: dict[str, str]) -> None:
        """Take the placed arrays, and the key of the index of each aligned data frame."""
        self._bundle, self._indexes = bundle, indexes
        self._arrays: dict[str, Source] = {}
        self._attrs: dict[str, dict[str, Any]] = {}
        self._children: dict[str, dict[str, None]] = {}
        carried = [key for key, member in bundle.opaque.items() if member.handle is not None]
        groups = [path for path in bundle.groups if self._may_be_empty(path)]
        filled = {posixpath.dirname(key) for key in [*bundle.arrays, *groups]}
        for key in [*bundle.arrays, *carried, *(path for path in groups if path not in filled), *_ALWAYS_THERE]:
            while key:
                parent = table_of(key, bundle.groups) or posixpath.dirname(key)
                self._children.setdefault(parent, {})[key.removeprefix(parent).lstrip("/")] = None
                key = parent

    def encode(self) -> Bundle:
        self._add_group("")
        arrays = {key: Variable(source, attrs=self._attrs[key]) for key, source in self._arrays.items()}
        opaque = {key: self._bundle.variables[key] for key in self._bundle.opaque}
        return self._bundle.replace(items=arrays | opaque, groups=without_keys(self._attrs, arrays))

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
        if index := self._index_name(path, names):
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
        sources = (self._bundle.arrays.get(f"{path}/{name}") for name in names)
        return index if index in names and len({source and source.shape for source in sources}) == 1 else None

    def _add_column(self, key: str, source: Source) -> None:
        if columns.is_categorical(source.spec):
            self._add_categorical(key, source)
        elif encoding := columns.nullable_encoding(source.spec):
            self._set_encoding(key, encoding)
            for name, part in columns.encode_nullable(source).items():
                self._add_array(f"{key}/{name}", part)
        else:
            self._add_array(key, source)

    def _add_categorical(self, key: str, values: Source) -> None:
        codes, categories = columns.encode_categorical(key, values)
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
            extra = {NULLABLE: np.True_} if spec.nullable and is_float(spec.dtype) else {}
            self._set_encoding(key, "array" if spec.rank else "numeric-scalar", extra)
