"""What the document says of one array, and its JSON form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorprep.model.dtypes import (
    TEXT,
    DType,
    format_dtype,
    is_complex,
    is_numeric,
    is_str_or_bytes,
    is_temporal,
    kind_of,
    value_dtype,
)
from tensorprep.model.spec import Categories, Shape
from tensorprep.model.tensors import Array
from tensorprep.model.text import text_array, to_text
from tensorprep.model.variable import Axis, Dims

Json = dict[str, Any]


class ArrayEntry(NamedTuple):
    """The document has one for each group of alike arrays, without the fields that have their default."""

    shape: Shape = ()
    kind: str = ""
    """NumPy's letter for the stored type. With the shape, it tells whether another program has replaced the array."""
    dims: Dims = ()
    index_of: Axis | None = None
    refers_to: Axis | None = None
    entry_dim: Axis | None = None
    listed: bool = True
    standalone: bool = False
    auxiliary: bool = False
    inferred_width: bool = False
    inferred_unit: bool = False
    zone: str | None = None
    categories: Categories | None = None
    nullable: bool = False
    dtype: str | None = None
    """The type of the values, where they are stored in another."""
    placeholder: str | None = None
    """The text that stands for a gap."""
    mask: bool = False
    """Whether it is stored as `KEY/values` and `KEY/mask`."""


VARIABLE_FIELDS = (
    "dims",
    "index_of",
    "refers_to",
    "entry_dim",
    "listed",
    "standalone",
    "auxiliary",
    "inferred_width",
    "inferred_unit",
    "zone",
)
"""The fields that an entry and a `Variable` share."""


def stored_kind(dtype: DType) -> str:
    return "U" if is_str_or_bytes(dtype) else kind_of(dtype)


def entries_to_json(groups: Iterable[tuple[ArrayEntry, list[str]]]) -> list[Json]:
    return [{"keys": keys, **_entry_to_json(entry)} for entry, keys in groups]


def _entry_to_json(entry: ArrayEntry) -> Json:
    fields = {name: value for name, value in entry._asdict().items() if value != ArrayEntry._field_defaults[name]}
    if entry.categories:
        fields["categories"] = {**array_to_json(entry.categories.values), "ordered": entry.categories.ordered}
    return fields


def entries_from_json(groups: list[Json]) -> Iterator[tuple[str, ArrayEntry]]:
    for group in groups:
        entry = _entry_from_json(group)
        for key in group["keys"]:
            yield require_text(key), entry


def _entry_from_json(group: Json) -> ArrayEntry:
    fields: Json = {}
    for name, default in ArrayEntry._field_defaults.items():
        if name in group:
            parse = bool if isinstance(default, bool) else _PARSERS.get(name, require_text)
            fields[name] = parse(group[name])
    return ArrayEntry(**fields)


def require_text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} is not a name")
    return value


def parse_dims(labels: list[Any]) -> Dims:
    return tuple(None if label is None else require_text(label) for label in labels)


def _parse_categories(found: Json) -> Categories:
    return Categories(array_from_json(found), bool(found["ordered"]))


_PARSERS: dict[str, Any] = {"shape": tuple, "dims": parse_dims, "categories": _parse_categories}


def name_dtype(dtype: DType) -> str:
    """Return the name of a type of numbers, times or text, whether or not it is masked."""
    return "str" if is_str_or_bytes(dtype) else format_dtype(value_dtype(dtype))


def parse_dtype(name: str) -> DType:
    dtype = TEXT if name == "str" else np.dtype(require_text(name))
    if not (name == "str" or is_numeric(dtype) or is_temporal(dtype)):
        raise TypeError(f"{name} is not a type of numbers, times or text")
    return dtype


def array_to_json(values: Array) -> Json:
    """Return a vector as JSON. Times are counts of their unit, and what JSON has no number for is text."""
    dtype = values.dtype
    if is_temporal(dtype):
        values = values.astype(np.int64)
    elif is_str_or_bytes(dtype) or is_complex(dtype) or dtype.itemsize > 8:
        values = to_text(values)
    return {"dtype": name_dtype(dtype), "values": values.tolist()}


def array_from_json(found: Json) -> Array:
    dtype = parse_dtype(found["dtype"])
    if dtype == TEXT:
        return text_array(list(map(require_text, found["values"])))
    values = np.array(found["values"], dtype)
    if values.ndim != 1:
        raise ValueError("some values are not a list")
    return values
