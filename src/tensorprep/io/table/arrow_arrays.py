"""One column of a table as a lazy array, and as its stored rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from tensorprep.backend.casting import convert, exact_scalar, lossy_mask
from tensorprep.backend.utf8 import MISSING_BYTES, Utf8
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.long_lists import BYTES_PER_SPAN, SpannedLists, is_long, span_elements
from tensorprep.engine.sources.long_rows import Reshaped
from tensorprep.engine.sources.text import Utf8Column, to_byte_rows
from tensorprep.io.table.arrow import Cells, compute, list_offsets, null_mask, take, to_numpy, to_utf8, true_mask
from tensorprep.io.table.arrow_categories import holds_numbers
from tensorprep.io.table.arrow_cells import ColumnCells, ColumnChunk
from tensorprep.io.table.arrow_row_groups import RowGroups, value_errors
from tensorprep.io.table.arrow_rows import pack_rows
from tensorprep.io.table.arrow_types import to_dtype
from tensorprep.io.table.date_formats import YEAR_FIRST
from tensorprep.io.table.dates import ParsedTimes, parse_times
from tensorprep.io.table.dialect import NUMBER
from tensorprep.model.dtypes import (
    FLOAT64,
    INT64_MAX,
    TEXT,
    DType,
    common_dtype,
    format_dtype,
    is_datetime,
    is_exact,
    is_float,
    is_numeric,
    nullable_dtype,
)
from tensorprep.model.errors import DataError, FileError, UsageError, error_context
from tensorprep.model.missing import with_missing
from tensorprep.model.scalars import parse_number
from tensorprep.model.source import Access, ListSpans, Source
from tensorprep.model.spec import Categories, Spec
from tensorprep.model.tensors import Array, Block, Dense, Ragged
from tensorprep.model.text import text_array
from tensorprep.model.wording import format_list
from tensorprep.model.zones import NO_ZONE

_INT64, _UINT8, _DAYS = np.dtype(np.int64), np.dtype(np.uint8), np.dtype("datetime64[D]")
_KEPT_DECIMALS = 6
"""A decimal may be rounded to float64 beyond this many places."""


def explain_unreadable(cells: ColumnCells) -> str | None:
    """Return what a column is, if it is not an array."""
    if pa.types.is_map(cells.type):
        return "a map"
    if to_dtype(cells.type) is None:
        return f"of the type {cells.type}"
    for axes in (list(leaf.permuted.permutation) for leaf in cells.leaves if leaf.permuted):
        if np.argsort(axes).tolist() != axes:  # its from_numpy_ndarray records the inverse of what Arrow specifies
            return f"made of tensors whose permutation, {axes}, pyarrow writes in one sense and reads in the other"
    if cells.irregularity and (cells.depth > 1 or pa.types.is_fixed_size_binary(cells.type)):
        return f"nested {cells.irregularity}"
    if cells.type == pa.large_binary():  # older writers store text as binary, and only its bytes can tell
        try:
            for values in cells.read_values():
                values.cast(pa.large_string())
        except pa.ArrowInvalid:
            return "binary data that is not text"
    return None


def read_row_bytes(subject: str, cells: ColumnCells) -> Source:
    """Return each row as it is stored, as a list of bytes."""
    spec = Spec("list", (cells.rows,), _UINT8)
    return RowGroups(spec, subject, cells, lambda chunk: map(pack_rows, cells.read_as_stored(chunk)))


class ColumnDecoder:
    """Chooses a column's dtype, and turns its cells into blocks of that dtype."""

    def __init__(self, subject: str, cells: ColumnCells, asked: DType | None, fill: str | None) -> None:
        """`asked` is the dtype that the user wants, and `fill` what they want in place of nulls."""
        self._subject, self._cells, self._fill = subject, cells, fill
        self._notes: list[str] = []
        self.zone: str | None = None
        """Of times that are parsed from text."""
        self._number_fill = parse_number(fill) if fill is not None and re.fullmatch(NUMBER, fill) else None
        self._row_shape = cells.row_shape
        if pa.types.is_fixed_size_binary(cells.type):
            self._row_shape += (cells.type.byte_width,)
        stored = to_dtype(cells.type)
        assert stored is not None
        self._stored, self._may_round = stored, asked is not None
        self._dtype = self._choose_dtype() if asked is None else self._check_dtype(asked)
        can_fill = self._can_fill()
        self.is_filled = can_fill and cells.has_nulls
        self._nullable = cells.has_nulls and not can_fill
        if getattr(cells.type, "tz", None):
            self._notes.append("times with a zone are read as UTC: {}.")
        if absent := format_list(cells.parts_without, 3):
            self._notes.append(f"these columns are absent from {absent}, so their values there are missing: {{}}.")

    def _can_fill(self) -> bool:
        """Text takes any fill, numbers take a number, and times take none."""
        if self._dtype == TEXT:
            return self._fill is not None
        return is_numeric(self._dtype) and self._number_fill is not None

    def to_source(self) -> Source:
        cells, nullable = self._cells, self._nullable
        dtype = nullable_dtype(self._dtype) if nullable else self._dtype
        spec = Spec("dense", (cells.rows, *self._row_shape), dtype, categories=self._categories(), nullable=nullable)
        if spans := self._find_long_lists(spec):
            if cells.irregularity:
                return SpannedLists(spans)
            if spans.valid.all():
                return Reshaped(span_elements(spans), spec.sizes)
        if cells.irregularity:
            return self._read(spec.with_layout("list", spec.shape, cells.count_elements()), self._to_lists)
        if dtype != TEXT or self._row_shape:
            return self._read(spec, lambda values: Dense(self._to_values(values).reshape(-1, *self._row_shape)))
        byte_rows = self._read(Spec("list", spec.shape, _UINT8), lambda values: to_byte_rows(self._to_utf8(values)))
        return Utf8Column(byte_rows, nullable=nullable).with_spec(categories=spec.categories)

    def _find_long_lists(self, spec: Spec) -> ListSpans | None:
        """Return the lists as spans, if one is too long for a block and the files can give it in pieces."""
        cells = self._cells
        is_plain = cells.depth == 1 and all(leaf.sizes and not leaf.permuted for leaf in cells.leaves)
        if not is_plain or cells.parts_without or cells.cost.access is not Access.RANDOM:
            return None
        if self._row_shape != cells.row_shape or not any(is_long(each.estimate_items(), spec) for each in cells.chunks):
            return None
        pairs = list(zip(cells.parts, cells.leaves, strict=True))
        if not any(is_long(int(each.max()), spec) for part, leaf in pairs for _, each, _ in part.read_list_spans(leaf)):
            return None
        budget().require(BYTES_PER_SPAN * cells.rows, f"keeping track of {cells.rows:,} lists")
        elements, pieces, before = cells.to_elements(), [], 0
        for (part, leaf), inner in zip(pairs, elements.parts, strict=True):
            pieces += [(starts + before, lengths, valid) for starts, lengths, valid in part.read_list_spans(leaf)]
            before += inner.rows

        def read_chunk(chunk: ColumnChunk) -> Iterator[Block]:
            return (Dense(self._to_values(values)) for values in elements.read(chunk))

        flat = RowGroups(spec.replace(shape=(before,)), self._subject, elements, read_chunk, tuple(self._notes))
        return ListSpans(flat, *map(np.concatenate, zip(*pieces, strict=True)))

    def _read(self, spec: Spec, to_block: Callable[[Cells], Block]) -> Source:
        def read_chunk(chunk: ColumnChunk) -> Iterator[Block]:
            return map(to_block, self._cells.read(chunk))

        as_stored = self._dtype == self._stored and not self.is_filled
        return RowGroups(spec, self._subject, self._cells, read_chunk, tuple(self._notes), as_stored=as_stored)

    def _categories(self) -> Categories | None:
        if self._dtype == self._stored and holds_numbers(self._dtype) and not self.is_filled:
            return self._cells.read_number_categories(self._dtype)
        found = self._cells.read_categories() if self._dtype == self._stored == TEXT else None
        if found is None or self._fill is None or not self.is_filled or self._fill in found.values:
            return found
        return Categories(text_array([*found.values, self._fill]), found.ordered)

    def _choose_dtype(self) -> DType:
        dtype, type = self._stored, self._cells.type
        if pa.types.is_decimal(type) and is_exact(dtype) and self._cells.largest_integer > INT64_MAX:
            self._notes.append("whole decimals beyond int64 are read as text: {}.")
            return TEXT
        if not is_exact(dtype) or self._number_fill is None or not self._cells.has_nulls:
            return dtype
        if isinstance(self._number_fill, int):
            for wider in (dtype, _INT64):
                with suppress(UsageError):
                    exact_scalar(self._number_fill, wider)
                    return wider
        return FLOAT64

    def _check_dtype(self, asked: DType) -> DType:
        """Return the dtype that was asked for, with a unit if it is a date's, unless the column cannot have it."""
        stored, type = self._stored, self._cells.type
        if asked == TEXT and not pa.types.is_fixed_size_binary(type):
            return asked
        if is_datetime(asked) and is_datetime(stored):
            return stored
        if is_datetime(asked) and stored == TEXT:
            with value_errors(self._subject):
                return self._settle_dates()
        if not is_numeric(asked) or not (is_numeric(stored) or stored == TEXT):
            raise UsageError(f"{self._subject} holds {type}, which cannot be read as {format_dtype(asked)}.")
        return asked

    def _settle_dates(self) -> DType:
        """Return the dtype that holds all the times, and find whether they have a zone."""
        dtypes, zoned = {_DAYS}, set()
        for cells in self._cells.read_values():
            times = _parse_dates(cells)
            dtypes.add(times.values.dtype)
            zoned.update(np.unique(times.zoned[~null_mask(cells)]).tolist())
        if len(zoned) > 1:
            raise DataError("some times have a zone, and others have none.", hint="Read them as text.")
        self.zone = "UTC" if True in zoned else NO_ZONE
        return common_dtype(dtypes) or _DAYS

    def _to_utf8(self, cells: Cells) -> Utf8:
        fill = MISSING_BYTES if self._fill is None else self._fill.encode()
        return to_utf8(cells.cast(pa.large_string()), fill)

    def _to_lists(self, lists: Cells) -> Block:
        valid = ~null_mask(lists) if lists.null_count else None
        return Ragged(self._to_values(lists.flatten()), list_offsets(lists), valid)

    def _to_values(self, cells: Cells) -> Array:
        if self._dtype == TEXT:
            return self._to_utf8(cells).to_text()
        values = self._read_values(cells)
        if not (cells.null_count or self._nullable):
            return self._convert(values)
        missing = np.repeat(null_mask(cells), len(values) // max(1, len(cells)))
        result = self._convert(np.where(missing, np.zeros((), values.dtype), values))
        if self._nullable:
            return with_missing(result, missing)
        if self._number_fill is None or not self.is_filled:
            raise FileError("it has nulls, though the footer says that it has none.", hint="Write the file again.")
        with error_context("--missing"):
            result[missing] = exact_scalar(self._number_fill, self._dtype)
        return result

    def _convert(self, values: Array) -> Array:
        if values.dtype == self._dtype:
            return values
        result = convert(values, self._dtype)
        lossy = lossy_mask(values, result)
        if lossy is not None and lossy.any():
            raise DataError(f"it holds {values[lossy][0]}, which does not fit {self._dtype}.")
        return result

    def _read_values(self, cells: Cells) -> Array:
        """Return the cells in NumPy's nearest dtype. Those that are null are undefined."""
        type = cells.type
        if pa.types.is_fixed_size_binary(type):
            return to_numpy(cells, np.dtype((np.void, type.byte_width))).view(np.uint8)
        if self._stored == TEXT and is_datetime(self._dtype):
            return _parse_dates(cells).values
        if self._stored == TEXT:
            return to_numpy(cells.cast(pa.from_numpy_dtype(self._dtype)), self._dtype)
        if pa.types.is_decimal(type) and is_float(self._stored):
            floats = cells.cast(pa.large_string()).cast(pa.float64())  # Arrow's direct cast is not correctly rounded
            if not self._may_round:
                _require_same_digits(cells, floats)
            return to_numpy(floats, FLOAT64)
        if pa.types.is_decimal(type) or pa.types.is_null(type):
            return to_numpy(cells.cast(pa.from_numpy_dtype(self._stored)), self._stored)
        if pa.types.is_temporal(type) and type.bit_width == 32:
            return to_numpy(cells, np.dtype(np.int32)).astype(self._stored)
        return to_numpy(cells, self._stored)


def _require_same_digits(decimals: Cells, floats: Cells) -> None:
    """Refuse a value that is too large for float64 to keep its first decimals, unless it has no digit to lose."""
    step = 10.0 ** -min(decimals.type.scale, _KEPT_DECIMALS)
    coarse = np.flatnonzero(~null_mask(floats) & (np.spacing(np.abs(to_numpy(floats, FLOAT64))) > step))
    if not len(coarse):
        return
    exact, spelt = take(decimals, coarse), take(floats, coarse).cast(pa.string())
    wide = pa.decimal256(min(decimals.type.precision + 1, 76), decimals.type.scale)  # rounding up may add a digit
    differs = true_mask(compute().not_equal(exact.cast(wide), spelt.cast(wide)))
    if differs.any():
        raise DataError(
            f"it holds {exact[int(differs.argmax())]}, which has more digits than float64 keeps.",
            hint="Give from-table --types NAME=str to keep them, or NAME=float64 to round.",
        )


def _parse_dates(cells: Cells) -> ParsedTimes:
    times = parse_times(cells.cast(pa.string()), YEAR_FIRST)
    if (invalid := np.isnat(times.values) & ~null_mask(cells)).any():
        text = cells[int(invalid.argmax())].as_py()[:60]
        raise DataError(f"its dates are not all valid: it holds {text!r}.", hint="Write them as 2024-01-31.")
    return times
