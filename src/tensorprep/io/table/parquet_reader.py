"""The files of a Parquet table as parts: what their footers and paths say, and their cells batch by batch."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from tensorprep.io.registry import is_parquet
from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.table import thrift
from tensorprep.io.table.arrow import ArrowField, ArrowType, Cells, from_strings, to_utf8
from tensorprep.io.table.arrow_cells import strip_nesting
from tensorprep.io.table.arrow_encoding import MALFORMED
from tensorprep.io.table.arrow_parts import Part
from tensorprep.io.table.arrow_reader import read_columns, read_key, refuse_text_options
from tensorprep.io.table.arrow_types import Leaf, find_leaves, plain_type
from tensorprep.io.table.parquet_decoder import try_decode_numbers
from tensorprep.io.table.parquet_folders import list_parts, skip_empty_part
from tensorprep.io.table.parquet_footer import Footer, open_parquet
from tensorprep.io.table.parquet_format import PHYSICAL_DTYPES, find_chunk_start, find_physical_type
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.source import ReadCost
from tensorprep.model.spec import Categories
from tensorprep.model.table import TableOptions
from tensorprep.model.tensors import Array

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PARTITION_TYPES = {
    r"0|-?[1-9][0-9]{0,17}": pa.int64(),
    r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?": pa.float64(),
    r"(?i:true|false)": pa.bool_(),
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}": pa.date32(),
}
_NULL_FIXED_LISTS = "Expected all lists to be of size|non-zero length null components"
"""What pyarrow before 26 says as it reads or writes one."""
_SAMPLE_ROWS = 256
_MAX_AHEAD_BYTES = 16 << 20
_EXPANDED_BYTES = 4 << 20
"""What a batch may take whatever the budget, should all its rows be the longest text of a dictionary."""
_CODECS = {"LZ4": "lz4_raw", "UNKNOWN": "lz4_raw"}
"""pyarrow has no name for the older of Parquet's two LZ4 codecs."""


def read_parquet(table: InputFile | InputFolder) -> Bundle:
    return read_parquet_columns([table], TableOptions())


def read_parquet_columns(tables: Sequence[InputFile | InputFolder], options: TableOptions) -> Bundle:
    """A folder's parts come in the natural order of their names."""
    refuse_text_options(options, "Parquet")
    parts: list[ParquetPart] = []
    for table in tables:
        with error_context(table.name) if len(tables) > 1 else nullcontext():
            parts += [ParquetPart(table)] if isinstance(table, InputFile) else _open_folder(table)
    return read_columns(tables[0].name, parts, options)


def read_parquet_key(file: InputFile, key: str) -> Bundle | None:
    return read_key(ParquetPart(file), key)


class ParquetPart(Part):
    """One Parquet file. Only its footer is read until cells are asked for."""

    format = "parquet"

    def __init__(self, file: InputFile) -> None:
        super().__init__(file.name)
        self.file, self.cost = file, ReadCost.of_file(compressed=True, remote=not file.is_local)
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
        self.group_rows, self.key_values = self.footer.group_rows, self.footer.key_values
        metadata = opened.metadata
        is_empty = not (metadata.num_row_groups and metadata.num_columns)
        self.compressed = not is_empty and metadata.row_group(0).column(0).compression != "UNCOMPRESSED"
        self._int96_units: dict[int, str] = {}
        """By column."""

    def estimate_items(self, leaf: Leaf, group: int) -> int:
        summaries = (self.footer.summarize(group, column) for column in leaf.numbers)
        items = sum(max(each.values, each.encoded_bytes // 9) for each in summaries)  # a byte is for levels and headers
        return max(self.group_rows[group], items)

    def fetch_ahead(self, leaf: Leaf, group: int, rows: range) -> None:
        """Only the start of a large chunk, as the rows that are wanted may end early."""
        for chunk in map(self.footer.metadata.row_group(group).column, leaf.numbers):
            self.file.fetch_ahead(find_chunk_start(chunk), min(chunk.total_compressed_size, _MAX_AHEAD_BYTES))

    def count_nulls(self, leaf: Leaf, group: int) -> int | None:
        nulls = self.footer.summarize(group, leaf.numbers[0]).nulls
        if not nulls and leaf.path and leaf.sizes:
            return None  # pyarrow before 26 does not count a null or empty list of structs
        return None if nulls < 0 else nulls

    def count_elements(self, leaf: Leaf, group: int) -> int | None:
        """A footer counts an empty or null list as a value too."""
        if pa.types.is_null(leaf.type) or self.count_nulls(leaf, group) != 0:
            return None
        return self.footer.summarize(group, leaf.numbers[0]).values

    def read_extremes(self, leaf: Leaf, group: int, *, raw: bool) -> tuple[float, float] | None:
        chunk = self._describe_chunk(leaf, group)
        is_number = chunk.physical_type in PHYSICAL_DTYPES and not pa.types.is_decimal(leaf.type)
        if raw and (not is_number or self._has_categories_in_pages(leaf.field.name)):
            return None
        statistics = chunk.statistics
        if statistics is None or not statistics.has_min_max:
            return None
        return (statistics.min_raw, statistics.max_raw) if raw else (statistics.min, statistics.max)

    def read_number_categories(self, leaf: Leaf, group: int, dtype: DType) -> Categories | None:
        if not self._has_categories_in_pages(leaf.field.name):
            return super().read_number_categories(leaf, group, dtype)
        values = _read_dictionary_page(self.file, self._describe_chunk(leaf, group), dtype)
        return None if values is None else Categories(values, self._is_ordered(leaf.field.name))

    def _describe_chunk(self, leaf: Leaf, group: int) -> Any:
        """Return all that the footer says. It may have to be parsed again, which `summarize` never needs."""
        return self.footer.metadata.row_group(group).column(leaf.numbers[0])

    def has_int96(self, leaf: Leaf) -> bool:
        return bool(self.rows and self.footer.summarize(0, leaf.numbers[0]).is_int96)

    def use_nanoseconds(self, key: str) -> Leaf:
        self._int96_units[self.leaves[key].numbers[0]] = "ns"
        return find_leaves(self.read_schema("ns"))[key]

    def read_schema(self, int96_unit: str = "us") -> Any:
        schema = open_parquet(self.file, self.footer.metadata, int96_unit, self._list_categoricals()).schema_arrow
        return pa.schema(map(self._as_meant, schema), schema.metadata) if self._fastparquet else schema

    def read_key_values(self) -> Mapping[bytes, bytes]:
        """Return the file's metadata. Arrow's schema lacks what Polars, or any writer as it closes, adds to it."""
        pairs = (self.read_schema().metadata or {}) | self.footer.key_values
        pairs.pop(b"ARROW:schema", None)
        return pairs

    def _has_categories_in_pages(self, name: str) -> bool:
        """Whether the column's dictionary pages list its categories, in order, though its type is no dictionary."""
        return self._fastparquet.get(name, {}).get("pandas_type") == "categorical"

    def _is_ordered(self, name: str) -> bool:
        with suppress(*MALFORMED):
            return bool(self._fastparquet[name]["metadata"]["ordered"])
        return False

    def _as_meant(self, field: ArrowField) -> ArrowField:
        """fastparquet stores a duration as a time of day, and says only in pandas' metadata what a column is."""
        type, entry = field.type, self._fastparquet.get(field.name, {})
        if pa.types.is_time64(type) and str(entry.get("numpy_type")).startswith("timedelta64"):
            return field.with_type(pa.duration(type.unit))
        if pa.types.is_dictionary(type):
            return field.with_type(pa.dictionary(type.index_type, type.value_type, self._is_ordered(field.name)))
        return field

    def _list_categoricals(self) -> tuple[str, ...]:
        return tuple(filter(self._has_categories_in_pages, self._fastparquet))

    def read_cells(self, leaf: Leaf, group: int, rows: range, items: int) -> Iterator[Cells]:
        assert len(rows) == self.group_rows[group]
        unit = self._int96_units.get(leaf.numbers[0], "us")
        most = self._count_batch_rows(leaf, group, items)
        cells = self._try_decode_whole(leaf, group) if most >= len(rows) else None
        yield from self.read_batches(leaf, group, most, unit) if cells is None else [cells]

    def _try_decode_whole(self, leaf: Leaf, group: int) -> Cells | None:
        if self._fastparquet or not find_physical_type(leaf.field.type):
            return None
        # Asking a footer for its schema would make a cycle, and so keep each that is parsed again.
        has_levels = self.footer.summarize(group, leaf.numbers[0]).has_levels
        with error_context(self.file.name):
            chunk = self._describe_chunk(leaf, group)
            return try_decode_numbers(self.file, chunk, leaf.field, self.group_rows[group], has_levels=has_levels)

    def _count_batch_rows(self, leaf: Leaf, group: int, items: int) -> int:
        """Return the rows that hold about `items` values. A dictionary hides repeated text, so it is read."""
        total = self.group_rows[group]
        rows, room = max(1, total * items // self.estimate_items(leaf, group)), max(_EXPANDED_BYTES, 32 * items)
        for column in leaf.numbers:
            summary = self.footer.summarize(group, column)
            if summary.has_text_dictionary and summary.values * summary.encoded_bytes > room:
                longest = _find_longest_text(self._read_as_categorical(column, group, min(rows, _SAMPLE_ROWS)))
                rows = min(rows, 1 + total * room // max(1, summary.values * longest))
        return rows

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

    def _read_as_categorical(self, column: int, group: int, rows: int) -> Iterator[Cells]:
        """Yield a column of text in one row group, undecoded unless it is of an extension type."""
        borrowed = self.footer.borrow_reader("us", self._text_columns, by_page=True)
        with error_context(self.file.name), _damage_errors(), borrowed as reader:
            for batch in reader.iter_batches(rows, [group], column_indices=[column], use_threads=False):
                yield batch.column(0)


def _find_longest_text(batches: Iterator[Cells]) -> int:
    """The first batch that has a value brings the whole dictionary with it."""
    for cells in map(strip_nesting, batches):
        text = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
        if plain_type(text.type) not in (pa.large_string(), pa.large_binary()):
            break
        if len(text):
            return int(np.diff(to_utf8(text.cast(pa.large_binary())).offsets).max())
    return 0


def _read_dictionary_page(file: InputFile, chunk: Any, dtype: DType) -> Array | None:
    """Return the dictionary of a column chunk of numbers, in which fastparquet lists the categories."""
    start, stop = chunk.dictionary_page_offset, chunk.data_page_offset
    if not start or start >= stop or chunk.physical_type not in PHYSICAL_DTYPES:
        return None
    page = bytes(file.bytes_at(start, stop - start))
    try:
        header = thrift.read_values(io.BytesIO(page))
        size, stored_size = int(header[2]), int(header[3])
        data = page[len(page) - stored_size :]
        if chunk.compression != "UNCOMPRESSED":
            data = pa.decompress(data, size, _CODECS.get(chunk.compression, chunk.compression), asbytes=True)
        return np.frombuffer(data, PHYSICAL_DTYPES[chunk.physical_type]).astype(dtype)
    except (pa.ArrowException, OSError, ValueError, TypeError, *thrift.MALFORMED) as error:
        raise FileError(f"its categories in {file.name} cannot be read ({error})") from None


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


def _open_folder(table: InputFolder) -> list[ParquetPart]:
    parts = {}
    for member, file in table.open_members(list_parts(table)):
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
