"""Writes a bundle as CSV or TSV. Arrow's kernels make the lines, since its CSV writer quotes all text or none."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorprep.engine.runtime.context import budget, note, note_each, ordered_map
from tensorprep.io.registry import Output
from tensorprep.io.table.arrow import Cells, from_numpy, from_strings, null_mask, to_numpy, to_utf8, with_nulls
from tensorprep.io.table.arrow_encoding import UNNAMED_INDEX
from tensorprep.io.table.arrow_rows import unpack_rows
from tensorprep.io.table.arrow_types import find_row_type
from tensorprep.io.table.batches import Batch, to_cells
from tensorprep.io.table.formulas import FORMULA, escape_formulas
from tensorprep.io.table.writer import OutputColumn, OutputTable, require_distinct
from tensorprep.io.text.stream import write_text
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.table import AsTyped, HeaderCell
from tensorprep.model.tensors import Array
from tensorprep.model.text import text_array
from tensorprep.model.wording import format_shape

_PADDED = "^[ \t]|[ \t]$"
_ANY_DELIMITER = "[\t;,| ]|::"
_CELL_BYTES, _NAME_BYTES = 96, 384
"""The memory that it takes to spell a value, and a column's name."""
_MAX_THREADED_WIDTH = 2000
"""Of longer rows, only one batch is held at a time."""
_FRACTION_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def write_csv(bundle: Bundle, output: Output) -> None:
    _write_delimited(bundle, output, ",", ".csv")


def write_tsv(bundle: Bundle, output: Output) -> None:
    _write_delimited(bundle, output, "\t", ".tsv")


def check_text_table(bundle: Bundle) -> None:
    _make_table(bundle)


def _make_table(bundle: Bundle) -> OutputTable:
    table = OutputTable(bundle)
    for name, variable, _ in table.columns:
        if variable.spec.ragged:
            raise UsageError(
                f"'{name}' holds lists of different lengths, which a text table cannot hold.",
                hint="Give each element a row with explode, leave it out with drop, or write .parquet.",
            )
    return table


def _write_delimited(bundle: Bundle, output: Output, delimiter: str, ending: str) -> None:
    table = _make_table(bundle)
    width, has_header = sum(math.prod(_row_shape(column)) for column in table.columns), _has_header(table)
    if not width:
        raise UsageError(f"{bundle.describe()} makes no columns.", hint="Write .npz instead.")
    budget().require(width * (_NAME_BYTES if has_header else _CELL_BYTES), f"a line of {width:,} cells")
    names = [name for column in table.columns for name in _list_names(table, column)] if has_header else []
    require_distinct(names)
    table.note_losses()
    _note_changes(table)
    splits_at = delimiter if width > 1 else _ANY_DELIMITER  # a lone column does not show its delimiter
    header = _format_header(table, names, delimiter, splits_at) if has_header else ""
    table.join_numbers()
    columns = [_TextColumn(column, splits_at) for column in table.columns]

    def format_batch(batch: Batch) -> bytes:
        pairs = zip(columns, batch.columns, strict=True)
        fields = [_join_row(column.format(cells), batch.rows, delimiter) for column, cells in pairs if len(cells)]
        lines = join_text(fields, delimiter)
        if width == 1:  # readers skip an empty line
            lines = pc.replace_substring_regex(lines, "^$", '""')
        return to_utf8(join_text([lines, text_scalar("\n")])).data.tobytes()

    batches = table.read_batches([column.source for column in columns])
    lines = ordered_map(format_batch, batches) if width <= _MAX_THREADED_WIDTH else map(format_batch, batches)
    write_text(output, ending, header, lines)


def _row_shape(column: OutputColumn) -> list[int]:
    return [size or 0 for size in column.variable.spec.shape[1:]]


def _list_names(table: OutputTable, column: OutputColumn) -> list[str]:
    """Return a name for each value of a row: `pca_0` and `pca_1` for the unnamed columns of the matrix `pca`."""
    if column.header:
        return table.read_header(column)
    positions = np.ndindex(*_row_shape(column))
    return ["_".join([column.name, *map(str, position)]) for position in positions]


def _find_header_cell(column: OutputColumn) -> HeaderCell | None:
    cell = column.variable.encoding
    return cell if isinstance(cell, HeaderCell) and cell.key == column.name else None


def _has_header(table: OutputTable) -> bool:
    """Positions are no names, and nor is `x`."""
    if any(column.header or _find_header_cell(column) for column in table.columns):
        return True
    names = [column.name for column in table.columns]
    if table.bundle.encoding.format == "text":
        return not all(name.isdecimal() or name == UNNAMED for name in names)
    are_vectors = all(column.variable.spec.rank == 1 for column in table.columns)
    return names != [UNNAMED] and not (are_vectors and names == list(map(str, range(len(names)))))


def _format_header(table: OutputTable, names: list[str], delimiter: str, splits_at: str) -> str:
    """An index without a name has an empty cell, as pandas and R write it."""
    typed = {cell.key: cell.text for cell in map(_find_header_cell, table.columns) if cell} | {UNNAMED_INDEX: ""}
    texts = [typed.get(name, name) for name in names]
    cells = _format_text("the header", to_cells(text_array(texts)), splits_at).to_pylist()
    return (delimiter.join(cell if text else "" for cell, text in zip(cells, texts, strict=True)) or '""') + "\n"


def _note_changes(table: OutputTable) -> None:
    for name, variable, _ in table.columns:
        row_shape = variable.spec.shape[1:]
        if 0 in row_shape:
            note_each("these have no values in a row, so they make no columns: {}.", name)
        elif len(row_shape) > 1:
            note(f"each {format_shape(row_shape)} row of '{name}' is written flat, with its last axis fastest.")


class _TextColumn:
    """Spells a column's cells. Times that were read from text, and decimals, are taken from their stored form."""

    def __init__(self, column: OutputColumn, splits_at: str) -> None:
        variable, packed = column.variable, column.variable.packed
        self._name, self._splits_at = column.name, splits_at
        self._is_as_typed = packed is not None and isinstance(packed.encoding, AsTyped)
        self._has_zone = bool(variable.zone)
        row_type = find_row_type(variable)
        self._decimal_type = row_type if row_type is not None and pa.types.is_decimal(row_type) else None
        self.source: Source = packed.source if packed and (self._is_as_typed or self._decimal_type) else variable.source

    def format(self, cells: Cells) -> Cells:
        if self._decimal_type:
            cells = unpack_rows(cells, self._decimal_type)
        if cells.type == pa.large_string():
            return _format_text(f"'{self._name}'", cells, self._splits_at, escape=not self._is_as_typed)
        return format_values(cells, has_zone=self._has_zone)


def format_values(cells: Cells, *, has_zone: bool = False) -> Cells:
    """Return numbers, booleans or times as text."""
    if pa.types.is_floating(cells.type):
        return _format_floats(cells)
    if pa.types.is_duration(cells.type):
        return _format_durations(cells)
    text = cells.cast(pa.large_string())
    if not pa.types.is_timestamp(cells.type):
        return text
    text = pc.replace_substring(text, " ", "T")
    return join_text([text, text_scalar("Z")]) if has_zone else text


def _join_row(cells: Cells, rows: int, delimiter: str) -> Cells:
    """Return a column's text for each row, which for a matrix is several cells."""
    text = cells.fill_null(text_scalar(""))
    if len(text) == rows:
        return text
    offsets = from_numpy(np.arange(rows + 1, dtype=np.int64) * (len(text) // rows))
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, text), text_scalar(delimiter))


def _format_durations(cells: Cells) -> Cells:
    """Return text such as `-26:03:04.500`, which keeps the unit."""
    digits = _FRACTION_DIGITS[cells.type.unit]
    ticks = np.where(null_mask(cells), 0, to_numpy(cells, np.dtype(np.int64)))
    seconds, fraction = np.divmod(np.abs(ticks), 10**digits)
    text = join_text([_pad(seconds // 3600, 2), _pad(seconds // 60 % 60, 2), _pad(seconds % 60, 2)], ":")
    if digits:
        text = join_text([text, _pad(fraction, digits)], ".")
    sign = pc.if_else(with_nulls(from_numpy(ticks < 0), null_mask(cells)), text_scalar("-"), text_scalar(""))
    return join_text([sign, text])


def _pad(numbers: Array, digits: int) -> Cells:
    return pc.ascii_lpad(from_numpy(numbers).cast(pa.large_string()), digits, "0")


def _format_floats(cells: Cells) -> Cells:
    """Return the shortest text that reads back as each value, and as a float: 4.0 and not 4."""
    if pa.types.is_float16(cells.type):
        cells = cells.cast(pa.float32())
    text = cells.cast(pa.large_string())
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    if is_whole.true_count:
        text = pc.if_else(is_whole, join_text([text, text_scalar(".0")]), text)
    return pc.if_else(pc.is_nan(cells), text_scalar("NaN"), text)


def _format_text(subject: str, cells: Cells, splits_at: str, *, escape: bool = True) -> Cells:
    """Return the text with formulas escaped, and quoted where needed. Quotes tell empty text from a missing value."""
    needs_quotes = f'^$|["\r\n]|{splits_at}|{_PADDED}|(^| )#'  # the last would begin a comment
    if not pc.match_substring_regex(cells, f"{FORMULA}|{needs_quotes}").true_count:
        return cells
    if escape and pc.match_substring_regex(cells, FORMULA).true_count:
        note_each("text that a spreadsheet would run gets an apostrophe, which we take off on reading: {}.", subject)
        cells = escape_formulas(cells)
    quoted = join_text([text_scalar('"'), pc.replace_substring(cells, '"', '""'), text_scalar('"')])
    return pc.if_else(pc.match_substring_regex(cells, needs_quotes), quoted, cells)


def join_text(texts: list[Cells], separator: str = "") -> Cells:
    return pc.binary_join_element_wise(*texts, text_scalar(separator))


@cache
def text_scalar(text: str) -> Any:
    return from_strings([text])[0]
