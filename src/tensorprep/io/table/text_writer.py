"""Writes a bundle as CSV or TSV. Arrow's kernels make the lines, since its CSV writer quotes all text or none."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorprep.engine.runtime.context import note, ordered_map
from tensorprep.io.registry import Output
from tensorprep.io.table.arrow import Cells, from_numpy, from_strings, to_utf8
from tensorprep.io.table.writer import Batch, OutputTable, require_distinct, to_cells
from tensorprep.io.text.stream import write_text
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import is_timedelta
from tensorprep.model.errors import UsageError
from tensorprep.model.spec import Spec
from tensorprep.model.text import text_array
from tensorprep.model.wording import format_shape

_FORMULA = "^[-=+@\t\r]"
_PADDED = "^[ \t]|[ \t]$"
_ANY_DELIMITER = "[\t;,| ]|::"


def write_csv(bundle: Bundle, output: Output) -> None:
    _write_delimited(bundle, output, ",", ".csv")


def write_tsv(bundle: Bundle, output: Output) -> None:
    _write_delimited(bundle, output, "\t", ".tsv")


def _write_delimited(bundle: Bundle, output: Output, delimiter: str, ending: str) -> None:
    table = OutputTable(bundle)
    names = _list_names(table.specs)
    require_distinct(names)
    if not names:
        raise UsageError(f"{bundle.describe()} makes no columns.", hint="Write .npz instead.")
    table.note_losses()
    _note_changes(table.specs)
    splits_at = delimiter if len(names) > 1 else _ANY_DELIMITER  # a lone column does not show its delimiter
    header = ""
    if list(table.specs) != [UNNAMED] and names != list(map(str, range(len(names)))):  # such keys are no names
        header = delimiter.join(_format_text("the header", to_cells(text_array(names)), splits_at).to_pylist()) + "\n"

    def format_batch(batch: Batch) -> bytes:
        rows, columns = batch
        named = zip(table.specs, columns, strict=True)
        fields = [
            _join_row(_format_cells(name, cells, splits_at), rows, delimiter) for name, cells in named if len(cells)
        ]
        lines = _join(fields, delimiter)
        if len(names) == 1:  # readers skip an empty line
            lines = pc.replace_substring_regex(lines, "^$", '""')
        return to_utf8(_join([lines, _scalar("\n")])).data.tobytes()

    write_text(output, ending, header, ordered_map(format_batch, table.read_batches()))


def _list_names(specs: Mapping[str, Spec]) -> list[str]:
    """Return a name for each value of a row: `pca_0` and `pca_1` for the columns of the matrix `pca`."""
    names = []
    for name, spec in specs.items():
        positions = np.ndindex(*(size or 0 for size in spec.shape[1:]))
        names += ["_".join([name, *map(str, position)]) for position in positions]
    return names


def _note_changes(specs: Mapping[str, Spec]) -> None:
    for name, spec in specs.items():
        if 0 in spec.shape[1:]:
            note(f"'{name}' has no values in a row, so it makes no columns.")
        elif spec.rank > 2:
            note(f"each {format_shape(spec.shape[1:])} row of '{name}' is written flat, with its last axis fastest.")
        if is_timedelta(spec.dtype):
            note(f"the durations in '{name}' are written as counts of {to_cells(np.zeros(0, spec.dtype)).type.unit}.")


def _join_row(cells: Cells, rows: int, delimiter: str) -> Cells:
    """Return a column's text for each row, which for a matrix is several cells."""
    text = cells.fill_null(_scalar(""))
    if len(text) == rows:
        return text
    offsets = from_numpy(np.arange(rows + 1, dtype=np.int64) * (len(text) // rows))
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, text), _scalar(delimiter))


def _format_cells(name: str, cells: Cells, splits_at: str) -> Cells:
    if cells.type == pa.large_string():
        return _format_text(f"'{name}'", cells, splits_at)
    if pa.types.is_floating(cells.type):
        return _format_floats(cells)
    text = cells.cast(pa.large_string())
    return pc.replace_substring(text, " ", "T") if pa.types.is_timestamp(cells.type) else text


def _format_floats(cells: Cells) -> Cells:
    """Return the shortest text that reads back as each value, and as a float: 4.0 and not 4."""
    if pa.types.is_float16(cells.type):
        cells = cells.cast(pa.float32())
    text = cells.cast(pa.large_string())
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    if is_whole.true_count:
        text = pc.if_else(is_whole, _join([text, _scalar(".0")]), text)
    return pc.if_else(pc.is_nan(cells), _scalar("NaN"), text)


def _format_text(subject: str, cells: Cells, splits_at: str) -> Cells:
    """Return the text with formulas escaped, and quoted where needed. Quotes tell empty text from a missing value."""
    needs_quotes = f'^$|["\r\n]|{splits_at}|{_PADDED}|(^| )#'  # the last would begin a comment
    if not pc.match_substring_regex(cells, f"{_FORMULA}|{needs_quotes}").true_count:
        return cells
    if pc.match_substring_regex(cells, _PADDED).true_count:
        note(f"text in {subject} has spaces around it, which from-table would drop. Parquet keeps them.")
    is_formula = pc.match_substring_regex(cells, _FORMULA)
    if is_formula.true_count:
        note(
            f"text in {subject} that a spreadsheet would run as a formula is written with an apostrophe before it. "
            "Parquet keeps it as it is."
        )
        cells = pc.if_else(is_formula, _join([_scalar("'"), cells]), cells)
    quoted = _join([_scalar('"'), pc.replace_substring(cells, '"', '""'), _scalar('"')])
    return pc.if_else(pc.match_substring_regex(cells, needs_quotes), quoted, cells)


def _join(texts: list[Cells], separator: str = "") -> Cells:
    return pc.binary_join_element_wise(*texts, _scalar(separator))


@cache
def _scalar(text: str) -> Any:
    return from_strings([text])[0]
