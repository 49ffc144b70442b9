"""AnnData of any version, as one array for each matrix and column."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping

from tensorprep.engine.executors.reshape import reshape
from tensorprep.io.anndata import columns
from tensorprep.io.anndata.places import ENCODING, NULL, PLACES, TABLES, table_of
from tensorprep.io.tree.conventions import CELLS, label_by_place
from tensorprep.io.tree.sparse_groups import address, join_parts
from tensorprep.io.tree.views import decode_text
from tensorprep.model.attributes import read_attribute, read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_bytes, is_integer
from tensorprep.model.errors import TensorprepError
from tensorprep.model.source import Field, Source
from tensorprep.model.variable import Opaque

_PLAIN_GROUPS = (None, "anndata", "MuData", "dict", "raw", "dataframe", "nullable-integer", "nullable-boolean")
_OLD_TABLES = ("obs", "var", "raw.var")
_OLD_GRAPHS = ("uns/neighbors/connectivities", "uns/neighbors/distances")
_OLD_PLACES = {place.replace("/", "."): labels for place, labels in PLACES.items()}


def recognises(bundle: Bundle) -> bool:
    encodings = [read_text_attribute(bundle.attrs.get(path, {}), "encoding-type") for path in ("", "obs", "var")]
    return encodings[0] == "anndata" or encodings[1:] == ["dataframe"] * 2 or _has_record_tables(bundle)


def read_anndata(bundle: Bundle) -> Bundle:
    if _has_record_tables(bundle):
        bundle = _split_record_tables(bundle)
    for key in list(bundle.attrs):
        if key in bundle.attrs and key not in bundle.opaque:
            bundle = _read_element(bundle, key)
    tables = {label: path if path in bundle.attrs else path.replace("/", ".") for label, path in TABLES.items()}
    names = {
        label: f"{path}/{read_text_attribute(bundle.attrs.get(path, {}), '_index')}" for label, path in tables.items()
    }
    cells = bundle.arrays[names[CELLS]].shape if names[CELLS] in bundle.arrays else None
    graphs = [key for key in _OLD_GRAPHS if cells and key in bundle.arrays and bundle.arrays[key].shape == cells * 2]
    bundle = label_by_place(
        bundle, {**PLACES, "uns": UNALIGNED, **_OLD_PLACES, **dict.fromkeys(graphs, (CELLS, CELLS))}, names, "X"
    )
    bundle = bundle.replace(members={**_view_indexes(bundle, names), **_view_masked(bundle), **bundle.members})
    old = read_text_attribute(bundle.attrs[""], "encoding-type") is None
    return with_details(bundle, old=old)


def _view_indexes(bundle: Bundle, names: Mapping[str, str]) -> dict[str, Member]:
    """Return each index that has a name of its own under the usual one too, `_index`."""
    usual = {f"{posixpath.dirname(key)}/_index": key for key in names.values() if key in bundle.arrays}
    return {
        alias: Member(bundle.arrays[key], key, Relation.VIEW) for alias, key in usual.items() if not bundle.has(alias)
    }


def _view_masked(bundle: Bundle) -> dict[str, Member]:
    """Return each column of `values` and `mask` as one array of floats, with NaN for the missing."""
    views = {}
    for column in bundle.attrs:
        values, mask = (bundle.arrays.get(f"{column}/{part}") for part in ("values", "mask"))
        is_frame = "_index" in bundle.attrs[column] or column.startswith("uns")
        if values and mask and not is_frame and values.spec.numeric and values.spec.rank == mask.spec.rank == 1:
            views[column] = Member(columns.masked_as_nan(values, mask), f"{column}/values", Relation.VIEW)
    return views


def _read_element(bundle: Bundle, key: str) -> Bundle:
    attrs = bundle.attrs[key]
    encoding = read_text_attribute(attrs, "encoding-type")
    if encoding == NULL and "/" not in key:  # an absent `raw` or `X`
        return bundle.without(key)
    if encoding == NULL:  # which Zarr stores as False
        return _make_opaque(bundle, key, Opaque("an AnnData None")).replace(attrs=bundle.attrs)
    if key in bundle.arrays:
        table = table_of(key, bundle.attrs) or posixpath.dirname(key)
        beside = f"{table}/__categories{key.removeprefix(table)}"  # as version 0.7 and SeuratDisk have it
        if beside in bundle.arrays and ("categories" in attrs or is_integer(bundle.arrays[key].spec.dtype)):
            bundle = _read_categorical(bundle, key, key, beside, read_attribute(bundle.attrs[beside], "ordered"))
        return bundle
    if encoding == "categorical":
        return _read_categorical(
            bundle, key, f"{key}/codes", _categories_key(bundle, key), read_attribute(attrs, "ordered")
        )
    if encoding == "nullable-string-array":
        return join_parts(bundle, {key: lambda part: columns.nullable_text(part("values"), part("mask"))})
    if encoding == "anndata" and _is_modality(bundle, key):
        reason = f"a modality. MuData is not read or written whole: read {address(bundle, key)}, and write .h5ad"
        return _make_opaque(bundle, key, Opaque(reason, damaged=True))
    if encoding in _PLAIN_GROUPS:
        return bundle
    group = bundle.encoding.details["groups"].get(key)
    return _make_opaque(bundle, key, Opaque(f"an AnnData {encoding}", group, (read_attribute(attrs, "length"),)))


def _make_opaque(bundle: Bundle, key: str, member: Opaque) -> Bundle:
    rest = bundle.without(key)
    return rest.replace(opaque={**rest.opaque, key: member})


def _is_modality(bundle: Bundle, key: str) -> bool:
    return posixpath.dirname(key) == "mod" and read_text_attribute(bundle.attrs[""], "encoding-type") == "MuData"


def _categories_key(bundle: Bundle, key: str) -> str:
    """Return the key of a column's categories. They are an element of their own, and so may be nullable text."""
    return f"{key}/categories" if f"{key}/categories" in bundle.arrays else f"{key}/categories/values"


def _read_categorical(bundle: Bundle, key: str, codes_key: str, categories_key: str, ordered: object) -> Bundle:
    """Decode a column as one array, or as `values` and `mask` if it has numbers of which some are missing."""
    attrs = without_keys(bundle.attrs.get(key, {}), (*ENCODING, "ordered", "categories"))
    rest = bundle.without(key).without(categories_key)
    try:
        codes, categories = bundle.find(codes_key), columns.read_categories(bundle.find(categories_key), ordered)
        values = columns.categorical_values(address(bundle, key), codes, categories)
        mask = columns.missing_codes(codes) if values.spec.numeric else None
    except TensorprepError as error:
        return _make_opaque(rest, key, Opaque(error.detail.rstrip("."), damaged=True))
    arrays = {key: values} if mask is None else {f"{key}/values": values, f"{key}/mask": mask}
    members = {
        f"{key}/codes": Member(codes, next(iter(arrays)), Relation.VIEW),
        f"{key}/categories": Member(bundle.find(categories_key)),
    }
    groups = {path: each for path, each in rest.attrs.items() if not _is_category_group(path, rest)}
    return rest.replace(
        arrays=dict(sorted({**rest.arrays, **arrays}.items())),
        members={**rest.members, **members},
        attrs={**groups, key: attrs},
    )


def _is_category_group(path: str, bundle: Bundle) -> bool:
    """Return whether it is a group that only held categories, and is no part of the table."""
    return "__categories" in path.split("/") and path not in bundle.arrays


def _has_record_tables(bundle: Bundle) -> bool:
    """Return whether each table is one array of records, with the index first, as up to version 0.6."""
    fields = [bundle.arrays[key].spec.dtype.names if key in bundle.arrays else None for key in ("obs", "var")]
    return all(fields) and ("X" in bundle.arrays or all(names and names[0] == "index" for names in fields))


def _split_record_tables(bundle: Bundle) -> Bundle:
    arrays: dict[str, Source] = {}
    attrs, members = dict(bundle.attrs), dict(bundle.members)
    for key, source in bundle.arrays.items():
        fields = source.spec.dtype.names
        if fields and key in _OLD_PLACES:
            arrays |= {f"{key}/{field.replace('/', '_')}": decode_text(Field(source, field)) for field in fields}
            attrs[key] = {"_index": fields[0], "column-order": list(fields[1:])} if key in _OLD_TABLES else {}
            members[key] = Member(source, f"{key}/{fields[0]}", Relation.VIEW)
        else:
            lone_text = is_bytes(source.spec.dtype) and source.shape == (1,) and not key.endswith("_categories")
            arrays[key] = reshape(source, ()) if lone_text else source
    bundle = bundle.replace(arrays=arrays, attrs=attrs, members=members)
    for key in [key for key in arrays if posixpath.dirname(key) in _OLD_TABLES]:
        categories = f"uns/{posixpath.basename(key)}_categories"
        if categories in arrays and is_integer(arrays[key].spec.dtype):
            bundle = _read_categorical(
                bundle.with_arrays({categories: arrays[categories]}), key, key, categories, False
            )
    return bundle
