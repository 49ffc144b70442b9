"""AnnData of any version, as one array for each matrix and column."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Mapping

import numpy as np

from tensorprep.engine.executors.reshape import reshape
from tensorprep.io.anndata import columns
from tensorprep.io.anndata.layout import DEFAULT_DIMS, ENCODING, NULL, NULLABLE, REFERS_TO, TABLES, OldVersion
from tensorprep.io.anndata.numbered import name_members
from tensorprep.io.tree.conventions import CELLS, apply_default_dims
from tensorprep.io.tree.encoding import TreeEncoding, with_record
from tensorprep.io.tree.sparse_groups import address, join_group
from tensorprep.io.tree.views import decode_text, map_on_host
from tensorprep.model.attributes import read_attribute, read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_bytes, is_float, is_integer, masked_dtype
from tensorprep.model.errors import TensorprepError
from tensorprep.model.missing import fill_missing, missing_mask, with_missing
from tensorprep.model.source import Field
from tensorprep.model.variable import Opaque, Variable

_PLAIN_GROUPS = (None, "anndata", "MuData", "dict", "raw", "dataframe")
_OLD_TABLES = ("obs", "var", "raw.var")
_OLD_GRAPHS = ("uns/neighbors/connectivities", "uns/neighbors/distances")
_OLD_DEFAULT_DIMS = {path.replace("/", "."): dims for path, dims in DEFAULT_DIMS.items()}
_OLD_CATEGORIES = "__categories"
"""In version 0.7 and in SeuratDisk's files, the group within a table that has the categories of its columns."""


def recognises(bundle: Bundle) -> bool:
    encodings = [_encoding_of(bundle, path) for path in ("", "obs", "var")]
    return encodings[0] == "anndata" or encodings[1:] == ["dataframe"] * 2 or _has_record_tables(bundle)


def read_anndata(bundle: Bundle) -> Bundle:
    bundle = name_members(bundle)
    if _has_record_tables(bundle):
        bundle = _split_record_tables(bundle)
    bundle = _read_elements(_read_old_categoricals(bundle))
    indexes = {axis: _find_index(bundle, table) for axis, table in TABLES.items()}
    graphs = dict.fromkeys(_find_old_graphs(bundle, indexes[CELLS]), (CELLS, CELLS))
    bundle = apply_default_dims(bundle, {**DEFAULT_DIMS, "uns": (), **_OLD_DEFAULT_DIMS, **graphs}, indexes, "X")
    ids = {key: _read_ids(bundle[key]) for key in bundle.arrays if REFERS_TO in bundle[key].attrs}
    bundle = bundle.replace(items={**_alias_indexes(bundle), **bundle.variables, **ids})
    return bundle if _encoding_of(bundle, "") else with_record(bundle, OldVersion())


def _read_ids(stored: Variable) -> Variable:
    """Return positions that are tied to their axis again. Those with gaps were stored as floats."""
    source = stored.source
    if is_float(source.spec.dtype):
        source = map_on_host(
            source,
            masked_dtype(np.dtype(np.int64)),
            lambda values: with_missing(fill_missing(values).astype(np.int64), missing_mask(values)),
        )
    axis = read_text_attribute(stored.attrs, REFERS_TO)
    return stored.replace(data=source, refers_to=axis, attrs=without_keys(stored.attrs, [REFERS_TO]))


def _encoding_of(bundle: Bundle, path: str) -> str | None:
    return read_text_attribute(bundle.attrs.get(path, {}), "encoding-type")


def _find_index(bundle: Bundle, table: str) -> str:
    path = table if table in bundle.groups else table.replace("/", ".")
    return f"{path}/{read_text_attribute(bundle.groups.get(path, {}), '_index')}"


def _find_old_graphs(bundle: Bundle, cell_index: str) -> list[str]:
    if cell_index not in bundle.arrays:
        return []
    square = bundle.arrays[cell_index].shape * 2
    return [key for key in _OLD_GRAPHS if key in bundle.arrays and bundle.arrays[key].shape == square]


def _alias_indexes(bundle: Bundle) -> dict[str, Variable]:
    """Return an unlisted link from the usual key, `_index`, to each index that has a name of its own."""
    links = {}
    for key in bundle.indexes.values():
        alias = f"{posixpath.dirname(key)}/_index"
        if alias not in bundle.variables:
            links[alias] = Variable(Opaque(f"a link to {key}", link=key, holds_values=False), listed=False)
    return links


def _read_elements(bundle: Bundle) -> Bundle:
    """Return the bundle with one variable in place of each group that stands for one."""
    encodings = {path: _encoding_of(bundle, path) for path in bundle.attrs if path and path not in bundle.opaque}
    elements = {key: found for key, encoding in encodings.items() if (found := _read_element(bundle, key, encoding))}
    absent = [key for key, encoding in encodings.items() if encoding == NULL and "/" not in key]  # `raw` or `X`
    outermost = {key: each for key, each in elements.items() if not _is_under(posixpath.dirname(key), elements)}
    return _replace_members(bundle, {*elements, *absent}, without_keys(outermost, absent))


def _read_element(bundle: Bundle, key: str, encoding: str | None) -> Variable | None:
    attrs = bundle.attrs[key]
    if encoding == NULL:  # which Zarr stores as False
        return Variable(Opaque("an AnnData None", holds_values=False), attrs=attrs)
    if key in bundle.arrays and NULLABLE in attrs and is_float(bundle.arrays[key].spec.dtype):
        return Variable(bundle.arrays[key].with_spec(nullable=True), attrs=without_keys(attrs, [NULLABLE]))
    if key in bundle.arrays:
        return None
    if encoding == "categorical":
        # The categories are an element of their own, and so may be nullable.
        categories = f"{key}/categories" if f"{key}/categories" in bundle.arrays else f"{key}/categories/values"
        return _read_categorical(bundle, key, f"{key}/codes", categories, read_attribute(attrs, "ordered"))
    if encoding in columns.NULLABLE_ENCODINGS:
        return join_group(bundle, key, lambda part: columns.decode_nullable(part("values"), part("mask")))
    if encoding == "anndata" and posixpath.dirname(key) == "mod" and _encoding_of(bundle, "") == "MuData":
        reason = f"a modality. MuData is not read or written whole: read {address(bundle, key)}, and write .h5ad"
        return Variable(Opaque(reason, damaged=True))
    if encoding in _PLAIN_GROUPS:
        return None
    handle = TreeEncoding.of(bundle).group_handles.get(key)
    return Variable(Opaque(f"an AnnData {encoding}", handle, (read_attribute(attrs, "length"),)))


def _read_categorical(bundle: Bundle, key: str, codes_key: str, categories_key: str, ordered: object) -> Variable:
    try:
        stored = {"codes": bundle.find(codes_key), "categories": bundle.find(categories_key)}
        categories = columns.read_categories(stored["categories"], ordered)
        values = columns.decode_categorical(address(bundle, key), stored["codes"], categories)
    except TensorprepError as error:
        return Variable(Opaque(error.detail.rstrip("."), damaged=True))
    attrs = without_keys(bundle.attrs.get(key, {}), (*ENCODING, "ordered", "categories"))
    return Variable(values, attrs=attrs, hidden=stored)


def _replace_members(bundle: Bundle, dropped: Collection[str], added: Mapping[str, Variable]) -> Bundle:
    """Return the bundle without all at or under the `dropped` paths, and with the `added` variables in key order."""
    if not dropped:
        return bundle
    variables = {key: each for key, each in bundle.variables.items() if not _is_under(key, dropped)} | dict(added)
    groups = {path: attrs for path, attrs in bundle.groups.items() if not _is_under(path, dropped)}
    return bundle.replace(items={key: variables[key] for key in sorted(variables)}, groups=groups)


def _is_under(key: str, paths: Collection[str]) -> bool:
    """Return whether the key is one of the paths, or within one."""
    while key and key not in paths:
        key = key.rpartition("/")[0]
    return bool(key)


def _read_old_categoricals(bundle: Bundle) -> Bundle:
    stored = {
        key.replace(f"/{_OLD_CATEGORIES}/", "/", 1): key for key in bundle.arrays if f"/{_OLD_CATEGORIES}/" in key
    }
    if not (categories := {key: stored[key] for key in stored if _holds_codes(bundle, key)}):
        return bundle
    bundle = _join_categories(bundle, categories)
    return bundle.replace(
        groups={path: attrs for path, attrs in bundle.groups.items() if _OLD_CATEGORIES not in path.split("/")}
    )


def _holds_codes(bundle: Bundle, key: str) -> bool:
    return key in bundle.arrays and ("categories" in bundle[key].attrs or is_integer(bundle[key].spec.dtype))


def _join_categories(bundle: Bundle, categories: Mapping[str, str]) -> Bundle:
    """Return the bundle with each column of codes decoded, given the key of its categories."""
    decoded = {
        key: _read_categorical(bundle, key, key, other, read_attribute(bundle[other].attrs, "ordered"))
        for key, other in categories.items()
    }
    return _replace_members(bundle, set(categories.values()), decoded)


def _has_record_tables(bundle: Bundle) -> bool:
    """Return whether each table is one array of records, with the index first, as up to version 0.6."""
    fields = [bundle.arrays[key].spec.dtype.names if key in bundle.arrays else None for key in ("obs", "var")]
    return all(fields) and ("X" in bundle.arrays or all(names and names[0] == "index" for names in fields))


def _split_record_tables(bundle: Bundle) -> Bundle:
    variables, groups = {}, dict(bundle.groups)
    for key, variable in bundle.variables.items():
        if key not in bundle.arrays:
            variables[key] = variable
        elif key in _OLD_DEFAULT_DIMS and (fields := variable.spec.dtype.names):
            for field in fields:
                variables[f"{key}/{field.replace('/', '_')}"] = Variable(decode_text(Field(variable.source, field)))
            groups[key] = {"_index": fields[0], "column-order": list(fields[1:])} if key in _OLD_TABLES else {}
        elif is_bytes(variable.spec.dtype) and variable.spec.shape == (1,) and not key.endswith("_categories"):
            variables[key] = variable.replace(data=reshape(variable.source, ()))
        else:
            variables[key] = variable
    bundle = bundle.replace(items=variables, groups=groups)
    codes = [key for key in bundle.arrays if posixpath.dirname(key) in _OLD_TABLES and _holds_codes(bundle, key)]
    categories = {key: f"uns/{posixpath.basename(key)}_categories" for key in codes}
    return _join_categories(bundle, {key: other for key, other in categories.items() if other in bundle.arrays})
