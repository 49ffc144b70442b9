"""Cells of text that hold lists, such as `Drama|War` or `[1, 2, 3]`, whose elements are typed as a column is."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.cache import Spooled
from tensorprep.engine.sources.stored import StoredList
from tensorprep.engine.sources.text import utf8_blocks
from tensorprep.io.table.arrow import Cells, compute, from_strings, from_utf8, list_offsets, null_mask, with_nulls
from tensorprep.io.table.cell_store import CellStore
from tensorprep.io.table.cells import guess_dtype, matches, spell_gaps, trim, with_gaps
from tensorprep.io.table.column import ColumnOptions, ColumnParser, TextColumn
from tensorprep.io.table.date_formats import compile_format
from tensorprep.io.table.dialect import NUMBER, SPACES
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import FileError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import NO_VALUE, TableOptions, find_column
from tensorprep.model.tensors import Array, Dense

_SAMPLE_ELEMENTS = 1000
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_ITEMS = {
    ",": rf"""(?:np\.\w+\()?(?:{_QUOTED})\)?|[^\s,\[\]{{}}'"(](?:[^,\[\]{{}}]*[^\s,\[\]{{}}])?""",
    SPACES: rf"{_QUOTED}|(?:{NUMBER}|True|False|None|\.\.\.)(?![^\s\]])",
}
"""An element in brackets, by separator. NumPy always quotes text, so that a token such as [MASK] is no list."""
_BRACKETED = {
    ",": re.compile(rf"\[\s*(?:(?:{_ITEMS[',']})\s*(?:,\s*|(?=\])))*+\]"),
    SPACES: re.compile(rf"\[\s*(?:(?:{_ITEMS[SPACES]})\s*)*+\]"),
}
_NULLS = ("None", "null", "nan", "NaN", "<NA>")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}


class _Chunk(NamedTuple):
    first_row: int
    offsets: Array
    valid: Array
    elements: Cells

    def locate(self, element: int) -> str:
        return f"the list in row {self.first_row + int(self.offsets.searchsorted(element, side='right')) - 1:,}"


def element_options(options: TableOptions, keys: Sequence[str], position: int, dtype: DType | None) -> ColumnOptions:
    formats = {None if name is None else find_column(name, keys): codes for name, codes in options.date_formats}
    codes = formats.get(position, formats.get(None))
    return ColumnOptions(dtype, options.missing, compile_format(codes) if codes else None, options.decimal, options.na)


def parse_lists(key: str, text: Source, separator: str, wanted: ColumnOptions) -> TextColumn:
    """Return a column of text as lists. An empty cell is a missing list, and so is one such as NA among numbers."""
    gaps = spell_gaps(wanted.na, wanted.decimal)
    cells = (with_gaps(trim(chunk.elements), gaps) for chunk in _split_column(key, text, separator, ""))
    present = chain.from_iterable(each.drop_null()[:_SAMPLE_ELEMENTS].to_pylist() for each in cells)
    sample = list(islice(present, _SAMPLE_ELEMENTS))
    are_numbers = guess_dtype(sample) is not None if wanted.dtype is None else wanted.dtype.kind != "O"
    chunks = partial(_split_column, key, text, separator, NO_VALUE if are_numbers else "")

    parser, spool = ColumnParser(key, sample, CellStore(), wanted), Spool()
    pointers, flags = [Dense(np.zeros(1, np.int64))], []
    for chunk in chunks():
        pointers.append(Dense(spool.store(chunk.offsets[1:] + parser.length)))
        flags.append(Dense(spool.store(chunk.valid)))
        if len(chunk.elements):
            parser.add(parser.parse(chunk.elements, chunk.locate, has_spaces=True))
    if were_numbers := set(parser.chunks_to_reread()):
        for number, chunk in enumerate(each for each in chunks() if len(each.elements)):
            if number in were_numbers:
                parser.replace_chunk(number, parser.parse_text(chunk.elements, chunk.locate, has_spaces=True))
    column = parser.finish()
    indptr = Spooled(Spec("dense", (text.shape[0] + 1,), np.dtype(np.int64)), spool, pointers)
    valid = Spooled(Spec("dense", text.shape, np.dtype(bool)), spool, flags)
    return column._replace(values=StoredList(f"'{key}'", column.values, indptr, valid))


def _split_column(key: str, text: Source, separator: str, no_list: str) -> Iterator[_Chunk]:
    """`no_list` is the pattern of the cells that stand for a missing list."""
    start = 0
    for block in utf8_blocks(text):
        cells = trim(from_utf8(block, nullable=text.spec.nullable).cast(pa.string()))
        cells = with_nulls(cells, matches(cells, no_list))
        if separator in _BRACKETED and matches(cells, r"(?s)\[.*").any():
            rows = enumerate(cells.to_pylist(), start)
            lists = [_split_cell(cell, separator, key, row) if cell else [] for row, cell in rows]
            offsets = offsets_from_counts(np.array(list(map(len, lists))))
            elements = from_strings(list(chain.from_iterable(lists)))
        else:
            offsets, elements = _split_plain(cells, separator)
        yield _Chunk(start, offsets, ~null_mask(cells), elements.cast(pa.string()))
        start += len(cells)


def _split_plain(cells: Cells, separator: str) -> tuple[Array, Cells]:
    if separator == SPACES:
        lists = compute().ascii_split_whitespace(compute().ascii_trim_whitespace(cells))
    else:
        lists = compute().split_pattern(cells, separator)
    return list_offsets(lists), lists.flatten()


def _split_cell(cell: str, separator: str, key: str, row: int) -> Sequence[str | None]:
    """Split a cell that may be a list as Python, JSON or NumPy prints one."""
    if _BRACKETED[separator].fullmatch(cell):
        items = re.findall(_ITEMS[separator], cell[1:-1])
        if "..." not in items:
            return list(map(_read_item, items))
        problem, hint = "was cut short when it was printed", "Save the table as Parquet."
    elif separator == SPACES:
        return re.split(r"\s+", cell.strip(" \t\n\r\f\v"), flags=re.ASCII)
    elif not cell.startswith("["):
        return cell.split(separator)
    else:
        problem, hint = "is not a list of plain values", "Nested lists and records can be read only as text."
    raise FileError(f"in the column '{key}', row {row:,} ({cell[:60]!r}) {problem}.", hint=hint)


def _read_item(item: str) -> str | None:
    if item.startswith("np.") and (scalar := re.fullmatch(r"(?s)np\.\w+\((.*)\)", item)):
        item = scalar[1]
    if not item.startswith(("'", '"')):
        return None if item in _NULLS else item
    if "\\" not in item:
        return item[1:-1]
    text = re.sub(r"\\(x[0-9a-f]{2}|u[0-9a-fA-F]{4}|U000[0-9a-f]{5}|.)", _unescape, item[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON writes an emoji as two halves


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, code)
