"""Has Arrow split regular records into columns of strings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
from pyarrow import csv

from tensorprep.io.table.arrow import Cells, take

_MANY_COLUMNS = 1000
"""Arrow takes about 10 kB for each column, however few rows there are."""
_QUOTE, _NEWLINE = b'"\n'


def split_records(
    data: bytes | bytearray, separator: str, width: int, positions: Sequence[int], *, has_quotes: bool
) -> list[Cells]:
    """Return these columns, with empty cells as nulls. Skip blank lines, and raise ArrowInvalid at another width."""
    options = csv.ParseOptions(delimiter=separator, quote_char='"' if has_quotes else False)
    if len(positions) > _MANY_COLUMNS and (rows := len(_read(data, options, width, [0])[0])):
        one_a_line = csv.ParseOptions(delimiter=separator, quote_char=options.quote_char, ignore_empty_lines=False)
        with suppress(pa.ArrowInvalid):  # a quote within a cell has hidden a separator
            (cells,) = _read(_to_one_cell_a_line(data, separator, has_quotes), one_a_line, 1, [0])
            if len(cells) == rows * width:
                return [take(cells, np.arange(position, len(cells), width)) for position in positions]
    return _read(data, options, width, positions)


def has_quoted_spaces(data: bytes | bytearray, separator: str) -> bool:
    """Return whether a quoted cell may begin or end with a space or a tab."""
    if b" " not in data and b"\t" not in data:
        return False
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    before, after = codes[quotes - 1], codes.take(quotes + 1, mode="clip")
    is_space, is_end = np.zeros((2, 256), bool)
    is_space[list(_find_spaces(separator))] = is_end[[_NEWLINE, ord(separator)]] = True
    return bool(((is_end[before] & is_space[after]) | (is_space[before] & is_end[after])).any())


def trim_outside_quotes(data: bytes | bytearray, separator: str) -> bytes:
    """Return regular records without the spaces around unquoted cells. Arrow does not tell which were quoted."""
    ends, spaces = re.escape(separator) + "\n", _find_spaces(separator).decode()
    quoted = rf'(?<![^{ends}])("(?:[^"]++|"")*+")'
    leading, trailing = rf'(?<![^{ends}])[{spaces}]++(?!")', rf"(?<![{spaces}])[{spaces}]++(?=[{ends}])"
    return re.sub(f"{quoted}|{leading}|{trailing}".encode(), rb"\1", bytes(data))


def _find_spaces(separator: str) -> bytes:
    return b" \t".replace(separator.encode(), b"")


def _to_one_cell_a_line(data: bytes | bytearray, separator: str, has_quotes: bool) -> bytes:
    codes = np.frombuffer(data, np.uint8)
    unquoted = ~np.logical_xor.accumulate(codes == _QUOTE) if has_quotes else True
    ends = codes == _NEWLINE
    is_blank_line = ends & np.append(True, ends[:-1]) & unquoted
    return np.where((codes == ord(separator)) & unquoted, np.uint8(_NEWLINE), codes)[~is_blank_line].tobytes()


def _read(data: bytes | bytearray, options: csv.ParseOptions, width: int, positions: Sequence[int]) -> list[Cells]:
    wanted = list(map(str, positions))
    table = csv.read_csv(
        pa.BufferReader(pa.py_buffer(data or b"\n")),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(width)))),
        options,
        csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(wanted, pa.string()),
            include_columns=wanted,
            null_values=[""],
            strings_can_be_null=True,
        ),
        memory_pool=pa.system_memory_pool(),
    )
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
