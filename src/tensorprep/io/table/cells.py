"""The cells of one column in one chunk, as numbers where none of them would be misread."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import filterfalse
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tensorprep.backend import native
from tensorprep.backend.utf8 import Utf8
from tensorprep.io.table.arrow import Cells, compute, from_strings, null_mask, to_numpy, to_utf8, true_mask, with_nulls
from tensorprep.io.table.dialect import NUMBER
from tensorprep.model.dtypes import EXACT_IN_FLOAT, DType, is_bool, is_float
from tensorprep.model.table import BOOLEAN, NO_VALUE
from tensorprep.model.tensors import Array

NUMBER_DTYPES = [np.dtype(name) for name in ("int64", "uint64", "float64", "bool")]
"""What a column may be, in the order in which they are tried."""

_PADDED = r"[-+]?0[0-9].*"
_LIKE_HEXADECIMAL = r"[0-9]+[eE][0-9]{3,}|[0-9]{2,}[eE][0-9]+"
_LONG_INTEGER = r"[-+]?[0-9]{16,}"
_LOCAL_NUMBER = r"[-+\u2212]?[0-9]+(?:[., '\xa0\u202f][0-9]{3})*(?:[.,][0-9]+)?"
"""With a decimal comma or thousands separators."""
_MOST_ZEROS = 17

PlainCells: TypeAlias = tuple[Array | Utf8, Array]
"""Numbers or text that need no further check, and a mask of the cells without a value."""


class Numbers(NamedTuple):
    values: Array
    missing: Array | None
    """A mask of the cells without a value, if there are any."""


def parse_numbers(cells: Cells, expected: DType, *, keep_ids: bool = True) -> Numbers | None:
    """Return the cells in the first dtype that holds them all exactly, starting from `expected`, or else None.

    With `keep_ids`, what only looks like a number is none: `007`, or the hexadecimal `12e45678`.
    """
    if not cells.null_count:
        text = to_utf8(cells)
        if (values := native.parse_plain_numbers(text.data, text.offsets, expected)) is not None:
            return Numbers(values, None)
    if (numbers := _cast(cells, expected, keep_ids)) is not None:
        return numbers
    cells = compute().replace_substring_regex(trim(cells), r"^\+([0-9.])", r"\1")
    cells = with_nulls(cells, matches(cells, NO_VALUE))
    for dtype in NUMBER_DTYPES[NUMBER_DTYPES.index(expected) :]:
        if (numbers := _cast(cells, dtype, keep_ids)) is not None:
            return numbers
    return None


def _cast(cells: Cells, dtype: DType, keep_ids: bool) -> Numbers | None:
    try:
        values = to_numpy(cells.cast(pa.from_numpy_dtype(dtype), memory_pool=pa.system_memory_pool()), dtype)
    except pa.ArrowInvalid:
        return None
    missing = null_mask(cells) if cells.null_count else None
    if missing is not None:
        values = np.where(missing, dtype.type(0), values)
    if is_bool(dtype):
        misread = not (matches(cells, BOOLEAN) | null_mask(cells)).all()  # Arrow takes 0 and 1 too
    else:
        misread = _has_id(cells, values, keep_ids)
    return None if misread else Numbers(values, missing)


def _has_id(cells: Cells, values: Array, keep_ids: bool) -> bool:
    """Whether a number would lose what was typed. Cheap tests on the bytes come before any regular expression."""
    text = to_utf8(cells, b"0")
    if not len(text.data):
        return False
    suspects = []
    starts = text.offsets[:-1]
    first_bytes = text.data.take(starts)
    if first_bytes.min() <= ord("0"):
        rows = np.flatnonzero(first_bytes <= ord("0"))
        after_sign = starts[rows] + (first_bytes[rows] < ord("."))
        first, second = (text.data.take(after_sign + step, mode="clip") for step in (0, 1))
        if ((first == ord("0")) & (second >= ord("0")) & (after_sign + 1 < text.offsets[rows + 1])).any():
            suspects += ["-?0[xX].*", _PADDED] if keep_ids else ["-?0[xX].*"]
    if is_float(values.dtype):
        if keep_ids and text.data.max() > ord("9"):
            suspects.append(_LIKE_HEXADECIMAL)
        if keep_ids and max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= EXACT_IN_FLOAT:
            suspects.append(_LONG_INTEGER)
            if (np.isinf(values) & matches(cells, ".*[0-9]")).any():
                return True
    return bool(suspects) and bool(matches(cells, "|".join(suspects)).any())


def guess_dtype(sample: list[str]) -> DType | None:
    """Return the dtype that these cells suggest, or None for text."""
    present = list(filterfalse(re.compile(NO_VALUE).fullmatch, sample))
    for dtype, pattern in (("int64", "[-+]?[0-9]+"), ("float64", NUMBER), ("bool", BOOLEAN)):
        if all(map(re.compile(pattern).fullmatch, present)):
            return np.dtype(dtype)
    return None


def mostly_numbers(sample: list[str]) -> bool:
    present = [cell for cell in sample if cell]
    return 2 * sum(bool(re.fullmatch(f"{NUMBER}|{_LOCAL_NUMBER}", cell)) for cell in present) >= len(present)


class Misfit(NamedTuple):
    """The first cell that keeps a column from being numbers."""

    row: int
    reason: str
    is_id: bool


def find_misfit(cells: Cells, as_typed: Cells) -> Misfit:
    cells = trim(cells)
    present = ~null_mask(cells) & ~matches(cells, NO_VALUE)
    for is_id, mask, reason in (
        (False, present & ~matches(cells, NUMBER), " among numbers"),
        (True, matches(cells, f"{_PADDED}|{_LIKE_HEXADECIMAL}"), ", which would not stay as typed in a number"),
        (True, matches(cells, _LONG_INTEGER), ", and no type of number holds all of the column exactly"),
        (True, present, ", which is beyond float64"),
    ):
        if mask.any():
            row = int(mask.argmax())
            cell = as_typed.cast(pa.binary())[row].as_py().decode(errors="replace")
            if not is_id and re.fullmatch(_LOCAL_NUMBER, cell):
                reason = ", which may need from-table's --decimal"
            return Misfit(row, f"holds {cell[:40]!r}{reason}", is_id)
    raise AssertionError("cells without values are numbers")


def matches(cells: Cells, pattern: str) -> Array:
    return true_mask(compute().match_substring_regex(cells, f"^(?:{pattern})$"))


def trim(cells: Cells) -> Cells:
    """Return the cells without spaces around them. One that held only spaces is then null."""
    trimmed = compute().ascii_trim(cells, " \t")
    return with_nulls(trimmed, to_numpy(compute().binary_length(trimmed), np.dtype(np.int32)) == 0)


def spell_gaps(given: Iterable[str], decimal: str | None) -> frozenset[str]:
    """Return the cells that `--na` makes missing. A number may have more or fewer zeros: -999 is also -999.0."""
    mark, spellings = decimal or ".", set()
    for text in given:
        spellings.add(text)
        if number := re.fullmatch(rf"(-?(?:0|[1-9][0-9]*))(?:[.{mark}]([0-9]*?)0*)?", text):
            whole, fraction = number[1], number[2] or ""
            spellings |= {f"{whole}{mark}{fraction}{'0' * zeros}".rstrip(mark) for zeros in range(_MOST_ZEROS)}
    return frozenset(spellings - {""})


def with_gaps(cells: Cells, gaps: frozenset[str]) -> Cells:
    """Return the cells with nulls in place of these spellings."""
    if not gaps:
        return cells
    return with_nulls(cells, true_mask(compute().is_in(trim(cells), from_strings(list(gaps)).cast(cells.type))))
