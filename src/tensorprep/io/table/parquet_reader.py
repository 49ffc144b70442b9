"""A Parquet file, or a folder of parts, as one lazy array for each column."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tensorprep.backend import blocks
from tensorprep.backend.casting import convert, exact_scalar, lossy_mask
from tensorprep.backend.utf8 import MISSING_BYTES, Utf8
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources.streams import positions_in_range, split_block, with_offsets
from tensorprep.engine.sources.text import Utf8Column, to_byte_rows
from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.table.arrow import ArrowType, Cells, null_mask, to_numpy, to_utf8
from tensorprep.io.table.dates import parse_dates
from tensorprep.io.table.dialect import NUMBER
from tensorprep.io.table.parquet_cells import Chunk, ParquetCells, Unreadable
from tensorprep.io.table.parquet_parts import Part, open_parts
from tensorprep.model.bundle import Bundle, Encoding
from tensorprep.model.dtypes import (
    EXACT_IN_FLOAT,
    TEXT,
    DType,
    format_dtype,
    is_datetime,
    is_exact,
    is_float,
    is_lossless,
    is_numeric,
)
from tensorprep.model.errors import DataError, FileError, UsageError, error_context
from tensorprep.model.scalars import parse_number
from tensorprep.model.source import Access, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import ROWS, TableOptions, find_column
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.variable import Opaque
from tensorprep.model.wording import format_count, format_list

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_FLOAT64_DIGITS = 15


def read_parquet(table: InputFile | InputFolder, options: TableOptions | None = None) -> Bundle:
    """Return an array for each column that the options ask for. Those that are not arrays are opaque members."""
    options = options or TableOptions()
    _refuse_text_options(options)
    parts = open_parts(table)
    stored_keys = _name_columns(_list_columns(parts), options.names)
    keys = list(stored_keys)
    types = {key: dtype for name, dtype in options.types for key in _find_keys(name, keys)}
    chosen = [key for name in options.columns or () for key in _find_keys(name, keys)]
    arrays, opaque = {}, {}
    for key in chosen or keys:
        try:
            cells = ParquetCells(stored_keys[key], parts, as_text=types.get(key) == TEXT)
            arrays[key] = _Column(f"{table.name}: '{key}'", cells, types.get(key), options.missing).to_source()
        except FileError as error:
            reason = error.detail.removesuffix(".")
            if key in (options.columns or ()) or chosen == [key]:
                raise FileError(f"'{key}' cannot be read: {reason}.") from None
            opaque[key] = Opaque(reason, damaged=not isinstance(error, Unreadable))
    conventions = Encoding("parquet", _is_compressed(parts[0]))
    return Bundle(arrays, opaque, axes=dict.fromkeys(arrays, (ROWS,)), encoding=conventions)


def _refuse_text_options(options: TableOptions) -> None:
    for name in ("header", "delimiter", "encoding"):
        if getattr(options, name) is not None:
            raise UsageError(f"--{name} is for text tables, and this is Parquet.", hint="Leave it out.")


def _list_columns(parts: Sequence[Part]) -> list[str]:
    """Return the keys of the widest part. Others may lack some, but parts of unrelated tables are refused."""
    widest = max(parts, key=lambda part: len(part.column_keys))
    keys = dict.fromkeys(widest.column_keys)
    for part in parts:
        if extra := [key for key in part.column_keys if key not in keys]:
            lacking = set(keys).difference(part.column_keys)
            raise FileError(
                f"the parts have different columns: {part.file.name} has {format_list(extra, 4)}, "
                f"and {widest.file.name} has {format_list(sorted(lacking), 4)}.",
                hint="Read them one at a time.",
            )
    return list(keys)


def _name_columns(keys: Sequence[str], names: Sequence[str] | None) -> Mapping[str, str]:
    """Return the key in the file of each column, by the name that it is to have."""
    if names is not None and len(names) != len(keys):
        raise UsageError(
            f"--names gives {format_count(len(names), 'name')}, and the table has {format_count(len(keys), 'column')}.",
            hint=f"They are {format_list(keys, 30)}.",
        )
    return dict(zip(names or keys, keys, strict=True))


def _find_keys(name: str, keys: Sequence[str]) -> list[str]:
    """Return the column with this name or number, or the fields of the struct with this name."""
    fields = [key for key in keys if key.startswith(f"{name}/")]
    return fields if fields and name not in keys else [keys[find_column(name, keys)]]


def _is_compressed(part: Part) -> bool:
    return any(group.num_columns and group.column(0).compression != "UNCOMPRESSED" for group in part.groups[:1])


class _Column:
    """Chooses a column's dtype, and turns its cells into blocks of that dtype."""

    def __init__(self, subject: str, cells: ParquetCells, asked: DType | None, fill: str | None) -> None:
        """`asked` is the dtype that the user wants, and `fill` what they want in place of nulls."""
        self.subject, self.cells, self._fill = subject, cells, fill
        self.notes: list[str] = []
        """Said when the column is read, as they matter only then."""
        self._number_fill = parse_number(fill) if fill is not None and re.fullmatch(NUMBER, fill) else None
        self._row_shape = cells.row_shape
        if pa.types.is_fixed_size_binary(cells.type):
            self._row_shape += (cells.type.byte_width,)
        self._stored = _to_dtype(cells.type)
        if cells.type == pa.large_binary():
            self._require_text()
        self._dtype = self._choose_dtype() if asked is None else self._check_dtype(asked)
        if getattr(cells.type, "tz", None):
            self.notes.append("has a time zone, and is read as UTC.")
        if cells.parts_without:
            self.notes.append(f"is absent from {format_list(cells.parts_without, 3)}, so its values there are missing.")

    def to_source(self) -> Source:
        rows = sum(chunk.rows for chunk in self.cells.chunks)
        spec = Spec("dense", (rows, *self._row_shape), self._dtype)
        if self._dtype != TEXT:
            return _RowGroups(spec, self, self._to_numbers)
        nullable = self._fill is None and self.cells.has_nulls
        if self._row_shape:
            return _RowGroups(spec.replace(nullable=nullable), self, self._to_text)
        byte_rows = _RowGroups(Spec("csr", (rows, 1), np.dtype(np.uint8)), self, self._to_byte_rows)
        categories = self.cells.read_categories() if self._stored == TEXT else None
        return Utf8Column(byte_rows, nullable=nullable).with_spec(categories=categories)

    def _require_text(self) -> None:
        """Older writers store text as binary, and only its bytes can tell."""
        try:
            for cells in self.cells.read_all():
                cells.cast(pa.large_string())
        except pa.ArrowInvalid:
            raise Unreadable("binary data that is not text") from None

    def _choose_dtype(self) -> DType:
        dtype, type = self._stored, self.cells.type
        if pa.types.is_decimal(type) and type.scale > 0 and type.precision > _FLOAT64_DIGITS:
            self.notes.append(f"is {type}, rounded to float64. To keep every digit, give it the type str with --types.")
        if not is_exact(dtype):
            return dtype
        if self.cells.has_nulls:
            dtype = self._widen_for_nulls(dtype)
        may_overflow = pa.types.is_decimal(type) or not is_lossless(self._stored, dtype)
        if may_overflow and self.cells.largest_integer > (EXACT_IN_FLOAT if is_float(dtype) else np.iinfo(dtype).max):
            remedy = " To read integers, fill its nulls with from-table --missing." if is_float(dtype) else ""
            self.notes.append(f"is read as text, as {dtype} cannot hold {self.cells.largest_integer}.{remedy}")
            return TEXT
        if self.cells.has_nulls and self._number_fill is None:
            self.notes.append(f"has nulls, so its {self._stored} values are read as float64, with NaN.")
        return dtype

    def _widen_for_nulls(self, dtype: DType) -> DType:
        if isinstance(self._number_fill, int):
            for wider in (dtype, _INT64):
                with suppress(UsageError):
                    exact_scalar(self._number_fill, wider)
                    return wider
        return _FLOAT64

    def _check_dtype(self, asked: DType) -> DType:
        """Return the dtype that was asked for, with a unit if it is a date's, unless the column cannot have it."""
        stored = self._stored
        if asked == TEXT and not pa.types.is_fixed_size_binary(self.cells.type):
            return asked
        if is_datetime(asked) and is_datetime(stored):
            return stored
        if is_datetime(asked) and stored == TEXT:
            with _value_errors(self.subject):
                return np.result_type(
                    "datetime64[D]", *{_parse_iso_dates(each).dtype for each in self.cells.read_all()}
                )
        if not is_numeric(asked) or not (is_numeric(stored) or stored == TEXT):
            raise UsageError(f"{self.subject} holds {self.cells.type}, which cannot be read as {format_dtype(asked)}.")
        if is_exact(asked) and self._number_fill is None and self.cells.has_nulls:
            raise DataError(f"{self.subject} has nulls, and {asked} has no NaN.", hint="Give a value with --missing.")
        return asked

    def _to_utf8(self, cells: Cells) -> Utf8:
        fill = MISSING_BYTES if self._fill is None else self._fill.encode()
        return to_utf8(cells.cast(pa.large_string()), fill)

    def _to_byte_rows(self, cells: Cells) -> Block:
        return to_byte_rows(self._to_utf8(cells))

    def _to_text(self, cells: Cells) -> Block:
        return Dense(self._to_utf8(cells).to_text().reshape(-1, *self._row_shape))

    def _to_numbers(self, cells: Cells) -> Block:
        values = self._read_values(cells)
        missing = np.repeat(null_mask(cells), len(values) // len(cells)) if cells.null_count else None
        if missing is not None:
            values = np.where(missing, np.zeros((), values.dtype), values)
        result = convert(values, self._dtype)
        lossy = lossy_mask(values, result)
        if lossy is not None and lossy.any():
            raise DataError(f"it holds {values[lossy][0]}, which does not fit {self._dtype}.")
        if missing is not None:
            result[missing] = self._filler()
        return Dense(result.reshape(-1, *self._row_shape))

    def _read_values(self, cells: Cells) -> Array:
        """Return the cells in NumPy's nearest dtype. Those that are null are undefined."""
        type = cells.type
        if pa.types.is_fixed_size_binary(type):
            return to_numpy(cells, np.dtype((np.void, type.byte_width))).view(np.uint8)
        if self._stored == TEXT and is_datetime(self._dtype):
            return _parse_iso_dates(cells)
        if self._stored == TEXT:
            return to_numpy(cells.cast(pa.from_numpy_dtype(self._dtype)), self._dtype)
        if pa.types.is_decimal(type) or pa.types.is_null(type):
            if is_float(self._stored):  # through text, since Arrow's direct cast is not correctly rounded
                cells = cells.cast(pa.large_string())
            return to_numpy(cells.cast(pa.from_numpy_dtype(self._stored)), self._stored)
        if pa.types.is_temporal(type) and type.bit_width == 32:
            return to_numpy(cells, np.dtype(np.int32)).astype(self._stored)
        return to_numpy(cells, self._stored)

    def _filler(self) -> Any:
        if not is_numeric(self._dtype):
            return self._dtype.type("NaT")
        if self._number_fill is not None:
            with error_context("--missing"):
                return exact_scalar(self._number_fill, self._dtype)
        if is_exact(self._dtype):
            raise FileError("it has nulls, though the footer says that it has none.", hint="Write the file again.")
        return np.nan


class _RowGroups(Source):
    """Reads a column batch by batch, and only from the row groups that are wanted."""

    access = Access.SKIP

    def __init__(self, spec: Spec, column: _Column, to_block: Callable[[Cells], Block]) -> None:
        self.spec, self._column, self._to_block = spec, column, to_block

    def blocks(self) -> Iterator[Block]:
        return self.blocks_at(range(self.shape[0]))

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        if 0 in self.shape[1:]:
            yield Dense(np.zeros((len(positions), *self.shape[1:]), self.spec.dtype))
            return
        for text in self._column.notes:
            note(f"{self._column.subject} {text}")
        start = 0
        for chunk in self._column.cells.chunks:
            if len(wanted := positions_in_range(positions, start, start + chunk.rows)):
                for block in self._read_chunk(chunk, wanted):
                    yield from split_block(block, budget().block_items)
            start += chunk.rows

    def _read_chunk(self, chunk: Chunk, positions: Positions) -> Iterator[Block]:
        with _value_errors(self._column.subject):
            for start, block in with_offsets(map(self._to_block, self._column.cells.read(chunk))):
                stop = start + blocks.length(block)
                if len(wanted := positions_in_range(positions, start, stop)):
                    yield blocks.take(block, wanted)
                if positions[-1] < stop < chunk.rows:
                    return


@contextmanager
def _value_errors(subject: str) -> Iterator[None]:
    """Name the column in errors about its values. Those about the file already name their part."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(f"{subject} cannot be converted: {error}.", hint="Give it another type with --types.") from None
    except (DataError, UsageError) as error:
        error.context.insert(0, subject)
        raise


def _parse_iso_dates(cells: Cells) -> Array:
    try:
        return parse_dates(cells.cast(pa.string()), "year first")
    except ValueError:
        raise DataError("its dates are not all valid.", hint="Write them as 2024-01-31.") from None


def _to_dtype(type: ArrowType) -> DType:
    """Return the dtype for Arrow's values, were none of them null."""
    types = pa.types
    if type in (pa.large_string(), pa.large_binary()):
        return TEXT
    if types.is_decimal(type):
        return _FLOAT64 if type.scale > 0 else _INT64
    if types.is_date(type):
        return np.dtype("datetime64[D]" if types.is_date32(type) else "datetime64[ms]")
    if types.is_timestamp(type):
        return np.dtype(f"datetime64[{type.unit}]")
    if types.is_duration(type) or types.is_time(type):
        return np.dtype(f"timedelta64[{type.unit}]")
    if types.is_integer(type) or types.is_boolean(type):
        return np.dtype(str(type))
    if types.is_floating(type):
        return np.dtype(f"float{type.bit_width}")
    if types.is_fixed_size_binary(type):
        return np.dtype(np.uint8)
    if types.is_null(type):
        return _FLOAT64
    raise Unreadable(f"of the type {type}")
