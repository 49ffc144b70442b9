"""The files of a Parquet table: what their footers and paths say, and their cells batch by batch."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tensorprep.io.registry import is_parquet
from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.table.arrow import ArrowField, ArrowType, Cells, from_numpy, from_strings
from tensorprep.io.table.parquet_encoding import MALFORMED
from tensorprep.io.table.parquet_folders import list_parts, skip_empty_part
from tensorprep.io.table.parquet_footer import Footer, open_parquet
from tensorprep.io.table.parquet_types import Leaf, find_leaves
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.source import positions_to_array
from tensorprep.model.text import ERRORS

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PARTITION_TYPES = {
    r"0|-?[1-9][0-9]{0,17}": pa.int64(),
    r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?": pa.float64(),
    r"(?i:true|false)": pa.bool_(),
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}": pa.date32(),
}
_NULL_FIXED_LISTS = "Expected all lists to be of size|non-zero length null components"
"""What pyarrow before 26 says as it reads or writes one."""


class ParquetPart:
    """One Parquet file. Only its footer is read until cells are asked for."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        if file.head.startswith(b"PARE"):
            raise FileError("this Parquet file is encrypted.", hint="Decrypt it with the tool that wrote it.")
        del file.head  # it is cached, and there may be thousands of parts
        with _damage_errors():
            opened = open_parquet(file)
            self.footer = Footer(file, opened.metadata)
            self._fastparquet = _read_fastparquet_entries(opened.metadata)
            self.leaves = find_leaves(self.read_schema() if self._fastparquet else opened.schema_arrow)
        if self.footer.rows != sum(self.footer.group_rows):
            raise FileError("this Parquet file is damaged: its row groups do not add up to its number of rows.")
        self.partition: dict[str, Cells] = {}
        """The one value of each column that the file's path gives."""
        self.partition_text: dict[str, Cells] = {}
        """The same values, as they are spelt."""
        self.ranges: dict[str, range] = {}
        """The values of an index that pandas keeps in the metadata alone."""

    @property
    def column_keys(self) -> list[str]:
        return list({**self.leaves, **self.partition, **self.ranges})

    def has_column(self, key: str) -> bool:
        return key in self.leaves or key in self.partition or key in self.ranges

    def read_schema(self, int96_unit: str = "us") -> Any:
        schema = open_parquet(self.file, self.footer.metadata, int96_unit, self._list_categoricals()).schema_arrow
        return pa.schema(map(self._as_meant, schema), schema.metadata) if self._fastparquet else schema

    def read_key_values(self) -> dict[str, str]:
        """Return the file's metadata. Arrow's schema lacks what Polars, or any writer as it closes, adds to it."""
        pairs = (self.read_schema().metadata or {}) | self.footer.key_values
        pairs.pop(b"ARROW:schema", None)
        return {name.decode(errors=ERRORS): value.decode(errors=ERRORS) for name, value in pairs.items()}

    def has_categories_in_pages(self, name: str) -> bool:
        """Whether the column's dictionary pages list its categories, in order, though its type is no dictionary."""
        return self._fastparquet.get(name, {}).get("pandas_type") == "categorical"

    def is_ordered(self, name: str) -> bool:
        with suppress(*MALFORMED):
            return bool(self._fastparquet[name]["metadata"]["ordered"])
        return False

    def _as_meant(self, field: ArrowField) -> ArrowField:
        """fastparquet stores a duration as a time of day, and says only in pandas' metadata what a column is."""
        type, entry = field.type, self._fastparquet.get(field.name, {})
        if pa.types.is_time64(type) and str(entry.get("numpy_type")).startswith("timedelta64"):
            return field.with_type(pa.duration(type.unit))
        if pa.types.is_dictionary(type):
            return field.with_type(pa.dictionary(type.index_type, type.value_type, self.is_ordered(field.name)))
        return field

    def _list_categoricals(self) -> tuple[str, ...]:
        return tuple(filter(self.has_categories_in_pages, self._fastparquet))

    def imply_cells(self, key: str, rows: range, *, as_text: bool = False) -> Cells:
        """Return some rows of a column that the file does not store: a range, a partition's value, or nulls."""
        if key in self.ranges:
            return from_numpy(positions_to_array(self.ranges[key][rows.start : rows.stop]))
        value = (self.partition_text if as_text else self.partition).get(key)
        return pa.nulls(len(rows)) if value is None else pa.repeat(value[0], len(rows))

    def read_batches(self, leaf: Leaf, group: int, rows: int, int96_unit: str) -> Iterator[Cells]:
        """Yield a leaf's cells in one row group, still within their lists and structs."""
        remaining = self.footer.group_rows[group]
        borrowed = self.footer.borrow_reader(int96_unit, self._list_categoricals(), by_page=rows < remaining)
        with error_context(self.file.name), _damage_errors(), borrowed as reader:
            for batch in reader.iter_batches(rows, [group], column_indices=leaf.numbers, use_threads=False):
                cells = batch.column(0)
                if self._fastparquet and cells.type != leaf.field.type:
                    cells = _retype(cells, leaf.field.type)
                cells.validate(full=True)
                remaining -= len(batch)
                if remaining < 0:
                    break
                yield cells
            if remaining:
                raise pa.ArrowInvalid("a column does not have the rows that the footer gives")

    @cached_property
    def _text_columns(self) -> tuple[int, ...]:
        schema = self.footer.metadata.schema
        return tuple(number for number, column in enumerate(schema) if column.physical_type == "BYTE_ARRAY")

    def read_as_categorical(self, column: int, group: int, rows: int) -> Iterator[Cells]:
        """Yield a column of text in one row group, undecoded unless it is of an extension type."""
        borrowed = self.footer.borrow_reader("us", self._text_columns, by_page=True)
        with error_context(self.file.name), _damage_errors(), borrowed as reader:
            for batch in reader.iter_batches(rows, [group], column_indices=[column], use_threads=False):
                yield batch.column(0)


def _retype(cells: Cells, type: ArrowType) -> Cells:
    """Return the same stored values, in the type that `_as_meant` gave."""
    if pa.types.is_dictionary(type):
        return pa.DictionaryArray.from_arrays(cells.indices, cells.dictionary, ordered=type.ordered)
    return cells.view(type) if pa.types.is_duration(type) else cells


def _read_fastparquet_entries(metadata: Any) -> dict[str, dict[str, Any]]:
    """Return what pandas' metadata says of each stored column, if fastparquet wrote the file."""
    with suppress(*MALFORMED):
        if metadata.created_by.startswith("fastparquet"):
            entries = {str(entry["name"]): entry for entry in json.loads(metadata.metadata[b"pandas"])["columns"]}
            return {column.path: entries[column.path] for column in metadata.schema if column.path in entries}
    return {}


@contextmanager
def _damage_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        refuse_old_pyarrow(error)
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        if reason.startswith("Not yet implemented"):
            raise FileError(f"pyarrow cannot read it ({reason}).", hint="Write it again, with pyarrow.") from None
        raise FileError(
            f"this Parquet file is damaged or cut short ({reason}).", hint="Copy or write it again."
        ) from None


def refuse_old_pyarrow(error: Exception) -> None:
    """Raise if the error comes of pyarrow's version, and not of the data."""
    if re.search(_NULL_FIXED_LISTS, str(error)) and int(pa.__version__.partition(".")[0]) < 26:
        raise FileError(
            f"a list of a fixed size is null, which pyarrow {pa.__version__} can neither read nor write.",
            hint="Install pyarrow 26 or later.",
        ) from None


def open_parts(tables: Sequence[InputFile | InputFolder]) -> list[ParquetPart]:
    """Return the parts that have rows, a folder's in the natural order of their names. If none has, the first."""
    parts = []
    for table in tables:
        with error_context(table.name) if len(tables) > 1 else nullcontext():
            parts += [ParquetPart(table)] if isinstance(table, InputFile) else _open_folder(table)
    return [part for part in parts if part.footer.rows] or parts[:1]


def _open_folder(table: InputFolder) -> list[ParquetPart]:
    parts = {}
    for member in list_parts(table):
        file = table.open_member(member)
        with error_context(member):
            if not file.size:
                skip_empty_part(table, member)
            elif is_parquet(file):
                parts[member] = ParquetPart(file)
            else:
                raise FileError("this is not a Parquet file.", hint="Move it out of the folder, or name one part.")
    if not parts:
        raise FileError("all of its parts are empty files.")
    _add_partitions(parts)
    return list(parts.values())


def _add_partitions(parts: dict[str, ParquetPart]) -> None:
    """Give each part the values that its folders, such as `year=2024`, stand for."""
    partitions = list(map(_read_partition, parts))
    for key in dict.fromkeys(key for partition in partitions for key in partition):
        texts = [partition.get(key) for partition in partitions]
        values = _parse_partition_values(texts)
        for position, (part, partition) in enumerate(zip(parts.values(), partitions, strict=True)):
            if key in partition:
                part.partition[key] = values.slice(position, 1)
                part.partition_text[key] = from_strings([partition[key]])


def _read_partition(member: str) -> dict[str, str | None]:
    pairs = re.findall("([^/=]+)=([^/]*)/", os.fsencode(member).decode(errors="replace"))
    return {unquote(key): None if value == _NO_PARTITION else unquote(value) for key, value in pairs}


def _parse_partition_values(texts: list[str | None]) -> Cells:
    """Return the values in the one type that fits them all. Ids such as 007 stay text, as does 1.10 beside 1.1."""
    cells = from_strings(texts)
    for pattern, type in _PARTITION_TYPES.items():
        if all(text is None or re.fullmatch(pattern, text) for text in texts):
            with suppress(pa.ArrowInvalid):
                values = cells.cast(type)
                if len(set(values.to_pylist())) == len(set(texts)):
                    return values
    return cells
