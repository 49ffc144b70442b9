"""Turns stored arrays and their document back into the bundle that they stand for."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Mapping
from typing import Any

from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array
from tensorprep.io.labels import NAME, VERSION
from tensorprep.io.labels.entries import (
    VARIABLE_FIELDS,
    ArrayEntry,
    Json,
    array_from_json,
    entries_from_json,
    parse_dims,
    parse_dtype,
    require_text,
    stored_kind,
)
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_bool, is_exact
from tensorprep.model.errors import FileError
from tensorprep.model.lazy import lazy
from tensorprep.model.source import Source
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_list

WAY_OUT = f"To read the arrays without them, delete the file's attribute or zip comment '{NAME}'."


def apply(bundle: Bundle, text: str) -> Bundle:
    try:
        document = json.loads(text)
        if document[NAME] == 1:
            document = lazy("io.labels.version_1:migrate")(document, bundle)
        elif document[NAME] != VERSION:
            raise FileError(f"its axis labels are of version {document[NAME]}, which needs a newer tensorprep.")
        return _apply_document(bundle, document)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise FileError(f"its axis labels are damaged ({type(error).__name__}: {error}).", hint=WAY_OUT) from error


def _apply_document(bundle: Bundle, document: Json) -> Bundle:
    """Apply what still holds. Another program may have removed or replaced arrays since."""
    entries = dict(entries_from_json(document.get("variables", [])))
    fitting = {key: entry for key, entry in entries.items() if _fits(bundle.arrays, key, entry)}
    outdated = [key for key in entries if key not in fitting]
    if replaced := [key for key in outdated if key in bundle.arrays or f"{key}/values" in bundle.arrays]:
        note(f"the stored axis labels of {format_list(replaced, 6)} are for another shape or type, and are not used.")
    bundle = _restore_arrays(bundle, fitting)
    ordered = {key: bundle.variables[key] for key in document.get("order", []) if key in bundle.variables}
    bundle = bundle.replace(items={**ordered, **bundle.variables, **_read_headers(bundle, document.get("headers", {}))})
    if "stored_forms" in document:
        bundle = lazy("io.labels.stored_forms:attach_forms")(bundle, document["stored_forms"])
    tables = {key: runs for key, runs in document.get("columns", {}).items() if key in bundle.arrays and key in fitting}
    if tables:
        split = lazy("io.labels.columns:split_columns")
        bundle = bundle.with_fields(columns={key: split(key, bundle[key], runs) for key, runs in tables.items()})
    return _with_attributes(bundle, document.get("attributes", {})).replace(
        main=document["main"] if document.get("main") in bundle.arrays else bundle.main,
        default_dims={path: parse_dims(dims) for path, dims in document.get("default_dims", {}).items()},
        defines_axes=bool(document.get("defines_axes")),
        axis_required=bool(document.get("axis_required")),
    )


def _fits(arrays: Mapping[str, Source], key: str, entry: ArrayEntry) -> bool:
    """Return whether the file holds the array that the entry was written for."""
    source = arrays.get(f"{key}/values" if entry.mask else key)
    if source is None or (source.shape, stored_kind(source.spec.dtype)) != (entry.shape, entry.kind):
        return False
    if entry.mask:
        mask = arrays.get(f"{key}/mask")
        if mask is None or key in arrays or not is_bool(mask.spec.dtype) or mask.shape != source.shape:
            return False
        return source.spec.dense and mask.spec.dense
    return len(entry.dims) <= source.spec.rank


def _restore_arrays(bundle: Bundle, entries: Mapping[str, ArrayEntry]) -> Bundle:
    masked = {key for key, entry in entries.items() if entry.mask}
    variables: dict[str, Variable] = {}
    for key, variable in bundle.variables.items():
        group, _, name = key.rpartition("/")
        if group in masked and name in ("values", "mask"):
            source = lazy("engine.executors.elementwise:join_mask")(
                bundle.arrays[f"{group}/values"], bundle.arrays[f"{group}/mask"]
            )
            key, variable = group, Variable(source, attrs=bundle.groups.get(group, {}))
        variables[key] = _restore_array(key, variable, entries[key]) if key in entries else variable
    groups = {path: attrs for path, attrs in bundle.groups.items() if path not in masked}
    return bundle.replace(items=variables, groups=groups)


def _restore_array(key: str, variable: Variable, entry: ArrayEntry) -> Variable:
    source = variable.source
    if entry.dtype:
        if not is_exact(dtype := parse_dtype(entry.dtype)) or entry.kind not in "biufU":
            raise TypeError(f"'{key}' cannot stand for {dtype}")
        source = lazy("io.missing:restore_masked")(key, source, dtype)
    elif entry.placeholder:
        if entry.kind != "U":
            raise TypeError(f"'{key}' is not text")
        source = lazy("io.missing:restore_text")(source, entry.placeholder)
    if entry.nullable or entry.categories:
        source = source.with_spec(nullable=entry.nullable, categories=entry.categories)
    facts = {name: getattr(entry, name) for name in VARIABLE_FIELDS}
    if entry.dims[:1] != (entry.index_of,):
        facts["index_of"] = None
    return variable.replace(data=source, **facts)


def _read_headers(bundle: Bundle, headers: Json) -> dict[str, Variable]:
    found = {}
    for key, header in headers.items():
        label, names = require_text(header["index_of"]), array_from_json(header)
        if key not in bundle.variables and bundle.sizes.get(label) == len(names):
            found[key] = Variable(from_array(names), (label,), index_of=label, listed=False)
    return found


def _with_attributes(bundle: Bundle, attributes: Json) -> Bundle:
    if not attributes:
        return bundle
    paths = {*bundle.variables, *map(posixpath.dirname, bundle.variables)} - {""}
    return bundle.with_attrs(
        {
            path: {name: _attribute_from_json(value) for name, value in own.items()} | dict(bundle.attrs.get(path, {}))
            for path, own in attributes.items()
            if path in paths
        }
    )


def _attribute_from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return array_from_json(value)
    return list(map(str, value)) if isinstance(value, list) else str(value)
