"""Turns a bundle into plain arrays and the document that says what they stand for."""

from __future__ import annotations

import json
from collections import defaultdict
from itertools import groupby
from typing import Any

import numpy as np

from tensorprep.engine.sources.basic import load_values
from tensorprep.io.labels import NAME, VERSION, Container
from tensorprep.io.labels.entries import (
    VARIABLE_FIELDS,
    ArrayEntry,
    Json,
    array_to_json,
    entries_to_json,
    name_dtype,
    stored_kind,
)
from tensorprep.model.attributes import Attributes, read_attribute, read_text_list_attribute, without_keys
from tensorprep.model.bundle import Bundle, find_default_dims
from tensorprep.model.dtypes import is_integer_or_float, is_masked
from tensorprep.model.lazy import lazy
from tensorprep.model.table import COLUMNS
from tensorprep.model.variable import Variable, unnumbered


def store(bundle: Bundle, container: Container) -> tuple[Bundle, str]:
    attributes = _describe_attributes(bundle, container.attributes)
    bundle = bundle.with_attrs({path: without_keys(bundle.attrs[path], own) for path, own in attributes.items()})
    forms: Json = {}
    if container.is_pipe:
        bundle, forms = lazy("io.labels.stored_forms:detach_forms")(bundle)
    stored: dict[str, Variable] = {}
    groups, headers = dict(bundle.groups), {}
    alike: dict[ArrayEntry, list[str]] = defaultdict(list)
    for key, variable in bundle.variables.items():
        is_index = not variable.listed and variable.index_of in bundle.sizes
        if is_index and _is_header(variable):
            headers[key] = {"index_of": variable.index_of, **array_to_json(load_values(variable.source))}
        elif key in bundle.arrays or (is_index and container.is_pipe):
            entry, parts = _store_array(key, variable, bundle, container)
            stored |= parts
            if entry.mask:
                groups[key] = variable.attrs
            if entry != ArrayEntry(entry.shape, entry.kind):
                alike[entry].append(key)
        else:
            stored[key] = variable
    sections = {
        "variables": entries_to_json(alike.items()),
        "headers": headers,
        "columns": {key: _describe_columns(each) for key in bundle.arrays if (each := bundle.variables[key]).columns},
        "attributes": attributes,
        "stored_forms": forms,
    }
    return bundle.replace(items=stored, groups=groups), _to_json(bundle, sections, container)


def _to_json(bundle: Bundle, sections: Json, container: Container) -> str:
    if not any(sections.values()):
        return ""
    whole = {
        "order": [] if container.keeps_order or len(bundle.arrays) < 2 else list(bundle.arrays),
        "main": bundle.main if bundle.main in bundle.arrays else None,
        "default_dims": dict(bundle.default_dims),
        "defines_axes": bundle.defines_axes,
        "axis_required": bundle.axis_required,
    }
    document = {NAME: VERSION} | {name: value for name, value in (sections | whole).items() if value}
    return json.dumps(document, separators=(",", ":"))


def _is_header(index: Variable) -> bool:
    """Return whether it names a table's columns. In a merged bundle their label has a number."""
    return unnumbered(index.index_of or "") == COLUMNS


def _store_array(
    key: str, variable: Variable, bundle: Bundle, container: Container
) -> tuple[ArrayEntry, dict[str, Variable]]:
    """Return an array's entry, and the variable or variables that it is stored as."""
    spec = variable.spec
    facts = {name: getattr(variable, name) for name in VARIABLE_FIELDS}
    entry = ArrayEntry(spec.sizes, stored_kind(spec.dtype), **facts, categories=spec.categories, nullable=spec.nullable)
    if not (spec.nullable and lazy("io.missing:needs_spelling")(spec)):
        if spec.categories or not variable.listed:
            variable = variable.replace(data=variable.source.with_spec(categories=None), listed=True)
        return entry, {key: variable}
    spelt = lazy("io.missing:spell_out")(variable.source)
    is_anndata_column = find_default_dims(key, bundle.default_dims) is not None
    lacks_text = spelt.placeholder is not None and not container.holds_text
    if spelt.values_and_mask and spec.dense and (is_anndata_column or lacks_text):
        values, mask = spelt.values_and_mask
        parts = {f"{key}/values": Variable(values, entry.dims), f"{key}/mask": Variable(mask, entry.dims)}
        return entry._replace(kind=stored_kind(values.spec.dtype), mask=True), parts
    dtype = name_dtype(spec.dtype) if is_masked(spec.dtype) else None
    entry = entry._replace(kind=stored_kind(spelt.source.spec.dtype), dtype=dtype, placeholder=spelt.placeholder)
    return entry, {key: variable.replace(data=spelt.source, listed=True)}


def _describe_columns(matrix: Variable) -> list[Json]:
    """Return the names and types of a matrix's columns, in runs of alike ones."""

    def describe(name: str) -> ArrayEntry:
        spec = matrix.columns[name].spec
        return ArrayEntry(dtype=name_dtype(spec.dtype), nullable=spec.nullable, categories=spec.categories)

    return entries_to_json((entry, list(names)) for entry, names in groupby(matrix.columns, describe))


def _describe_attributes(bundle: Bundle, names: tuple[str, ...]) -> dict[str, Json]:
    found = {}
    for path, attrs in bundle.attrs.items():
        own = {name: value for name in names if name in attrs and (value := _attribute_to_json(attrs, name))}
        if path and own and path not in bundle.opaque:
            found[path] = own
    return found


def _attribute_to_json(attrs: Attributes, name: str) -> Any:
    value = read_attribute(attrs, name)
    if is_integer_or_float(np.ravel(value).dtype) and np.size(value):
        return array_to_json(np.ravel(value))
    texts = read_text_list_attribute(attrs, name)
    return texts[0] if texts and np.ndim(value) == 0 else texts
