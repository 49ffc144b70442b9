"""pandas' metadata in a Parquet or Arrow file, which gives a frame its dtypes and its index."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from tensorprep.io.table.arrow import ArrowField
from tensorprep.io.table.arrow_encoding import MALFORMED, UNNAMED_INDEX
from tensorprep.io.table.arrow_parts import Part
from tensorprep.model.dtypes import INT64_MAX


class PandasMetadata(NamedTuple):
    index_keys: list[str]
    """The keys of the index's levels."""
    entries: Mapping[str, str]
    """What it says of each column, as JSON."""
    ranges: list[dict[str, range]]
    """For each part, its RangeIndex by key, if that is to be a column."""


class FrameColumn(NamedTuple):
    """A column that is being written."""

    field: ArrowField
    entry: str
    """What the input's metadata said of it, if its type is still the same."""
    has_nulls: bool
    categories: int | None


class _RangeIndex(NamedTuple):
    name: Any
    values: range


def read_pandas_metadata(parts: Sequence[Part]) -> PandasMetadata:
    """Return what the parts say. Metadata that is malformed says nothing."""
    index: list[str] = []
    entries: dict[str, str] = {}
    ranges: list[_RangeIndex | None] = [None] * len(parts)
    for number, part in enumerate(parts):
        with suppress(*MALFORMED):
            document = json.loads(part.key_values[b"pandas"])
            ranges[number] = _find_range(document, part.rows)
            index = index or [key for key in document["index_columns"] if isinstance(key, str) and part.has_column(key)]
            for entry in document["columns"]:
                if (name := entry.get("field_name", entry["name"])) not in entries:
                    entries[name] = json.dumps(entry)
    found = [each for each in ranges if each]
    if found and not index and not _are_positions(found):
        name = found[0].name
        is_free = isinstance(name, str) and name and not any(part.has_column(name) for part in parts)
        index = [name if is_free else UNNAMED_INDEX]
        entries[index[0]] = json.dumps(_describe(pa.field(index[0], pa.int64())) | {"name": name})
    by_key = [{index[0]: each.values} if each and len(index) == 1 else {} for each in ranges]
    return PandasMetadata(index, entries, by_key)


def _find_range(document: Mapping[str, Any], rows: int) -> _RangeIndex | None:
    """As in pandas, a range of another length is left over from a table that the file is only a part of."""
    for level in document["index_columns"]:
        if isinstance(level, dict) and level["kind"] == "range":
            values = range(level["start"], level["stop"], level["step"])
            if len(values) == rows and max(abs(values.start), abs(values.stop), abs(values.step)) <= INT64_MAX:
                return _RangeIndex(level["name"], values)
    return None


def _are_positions(ranges: Sequence[_RangeIndex]) -> bool:
    """Return whether they have no name, and only count the rows of each part or of all."""
    values = [each.values for each in ranges]
    if any(each.name is not None for each in ranges) or values[0].start or any(each.step != 1 for each in values):
        return False
    return all(later.start in (0, earlier.stop) for earlier, later in pairwise(values))


def write_pandas_metadata(old: str, columns: Sequence[FrameColumn], index: Sequence[str], rows: int | None) -> str:
    """Return the input's metadata, if it had any, made true of these columns and this index."""
    document: dict[str, Any] = {}
    with suppress(*MALFORMED):
        document = dict(json.loads(old))
    entries = [_update_entry(column) for column in columns]
    levels: list[Any] = list(index)
    if not index and rows is not None and document.get("index_columns"):
        levels = [{"kind": "range", "name": None, "start": 0, "stop": rows, "step": 1}]
    names = [entry["name"] for entry in entries if entry["field_name"] not in index]
    return json.dumps(
        {"pandas_version": "2.0.0"}
        | document
        | {"index_columns": levels, "column_indexes": _keep_column_indexes(document, names), "columns": entries}
    )


def _keep_column_indexes(document: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    """pandas parses the names of columns that were numbers or tuples, which it could not do with a new one."""
    with suppress(*MALFORMED):
        levels = document["column_indexes"]
        is_text = [level["pandas_type"] for level in levels] == ["unicode"]
        if is_text or set(names) <= {entry["name"] for entry in document["columns"]}:
            return levels
    return []


def _update_entry(column: FrameColumn) -> dict[str, Any]:
    name, entry = column.field.name, _describe(column.field, has_nulls=column.has_nulls)
    with suppress(*MALFORMED):
        old = json.loads(column.entry)
        if _is_outdated(old, column.field):
            old |= {fact: entry[fact] for fact in ("pandas_type", "numpy_type", "metadata")}
        entry = old | {"field_name": name, "name": old["name"] if old.get("field_name", name) == name else name}
    if column.categories and entry.get("pandas_type") == "categorical":
        entry["metadata"] = {"num_categories": column.categories, "ordered": column.field.type.ordered}
    return entry


def _is_outdated(entry: Mapping[str, Any], field: ArrowField) -> bool:
    """fastparquet's entries say how to decode its own way of storing categoricals and durations."""
    if entry.get("pandas_type") == "categorical":
        return not pa.types.is_dictionary(field.type)
    return entry.get("pandas_type") == "timedelta64"


def _describe(field: ArrowField, *, has_nulls: bool = False) -> dict[str, Any]:
    """Return the entry of a column that pandas did not write. Integers and booleans with nulls get nullable dtypes."""
    type, types = field.type, pa.types
    pandas_type = numpy_type = "object"
    if types.is_dictionary(type):
        pandas_type, numpy_type = "categorical", str(type.index_type)
    elif types.is_boolean(type):
        pandas_type, numpy_type = "bool", "boolean" if has_nulls else "bool"
    elif types.is_integer(type):
        pandas_type = str(type)
        numpy_type = pandas_type.capitalize().replace("Ui", "UI") if has_nulls else pandas_type
    elif types.is_floating(type):
        pandas_type = numpy_type = f"float{type.bit_width}"
    elif types.is_timestamp(type):
        pandas_type, numpy_type = "datetime", f"datetime64[{type.unit}]"
    elif types.is_duration(type):
        numpy_type = f"timedelta64[{type.unit}]"
    elif types.is_string(type):
        pandas_type = "unicode"
    name = None if field.name == UNNAMED_INDEX else field.name
    return {
        "name": name,
        "field_name": field.name,
        "pandas_type": pandas_type,
        "numpy_type": numpy_type,
        "metadata": None,
    }
