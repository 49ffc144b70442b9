"""The one way to match names: ids, coordinates, the names of cells and columns.

Numbers match by value, and times by their instant. Text beside numbers, booleans or times is read as such, and text
beside text matches as it is spelt. A gap matches nothing. A value that could stand for several texts is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.ids import IdTable, to_ids
from tensorprep.backend.masks import first_true
from tensorprep.backend.utf8 import MISSING_BYTES, Utf8
from tensorprep.engine.executors.factorize import encode, factorize, look_up
from tensorprep.engine.executors.select import select
from tensorprep.engine.executors.zip import zip_blocks
from tensorprep.engine.sources.basic import Streamed, from_array, load_values
from tensorprep.model.dtypes import (
    TEXT,
    DType,
    common_dtype,
    format_dtype,
    index_dtype,
    is_bool,
    is_datetime,
    is_float,
    is_integer,
    is_numeric,
    is_str_or_bytes,
    is_temporal,
    kind_of,
    value_dtype,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.scalars import parse_number
from tensorprep.model.source import Source
from tensorprep.model.table import BOOLEAN, NO_VALUE
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.text import to_text

ABSENT = -1
_READ_AS_TEXT = "Read the column as text in every file, with from-table --types NAME=str."
_ATTOSECONDS = {"as": 1, "fs": 10**3, "ps": 10**6, "ns": 10**9, "us": 10**12, "ms": 10**15, "s": 10**18}
_ATTOSECONDS |= {unit: seconds * 10**18 for unit, seconds in {"m": 60, "h": 3600, "D": 86400, "W": 604800}.items()}


def match(wanted: Source, known: Source, what: str) -> Array:
    """Return the position in `known` of each wanted name, or `ABSENT`. `what` names `known` in a message."""
    positions, repeated = _locate(*number_names([known, wanted]))
    if repeated is not None:
        raise DataError(f"'{spell_name(wanted, repeated)}' is more than once in {what}.")
    return positions


def match_rows(wanted: Sequence[Source], known: Sequence[Source], what: str) -> Source:
    """As `match`, for long vectors and for keys of several columns. Only the distinct wanted keys are looked up."""
    ours, theirs = wanted[0], known[0]
    for pair in zip(wanted[1:], known[1:], strict=True):
        ours, theirs = _combine_keys((ours, theirs), pair)
    (codes,), distinct = factorize([ours])
    positions, repeated = _locate(*number_names([theirs, distinct]))
    if repeated is not None:
        key = spell_key(known, int(positions[repeated]))
        raise DataError(f"{key} is more than once in {what}.", hint="Leave it one row for each key.")
    return look_up(codes, positions.astype(index_dtype(known[0].shape[0])))


def _combine_keys(first: tuple[Source, Source], second: tuple[Source, Source]) -> tuple[Source, Source]:
    """Return two keys, each as its wanted and its known column, as one key of integers."""
    ours, theirs, base = [], [], 1
    for wanted, known in (first, second):
        (codes,), distinct = factorize([wanted])
        known_codes, distinct_codes = number_names([known, distinct])
        ours.append(look_up(codes, distinct_codes))
        theirs.append(known_codes)
        base = len(known_codes) + len(distinct_codes)

    def combine(high: Array, low: Array, gap: int) -> Array:
        return np.where((high == ABSENT) | (low == ABSENT), gap, high * base + low)

    def combine_blocks() -> Iterator[Block]:
        return (Dense(combine(to_host(high.data), to_host(low.data), -1)) for high, low in zip_blocks(ours))

    # Their gaps have another number than ours, and so match nothing.
    return Streamed(ours[0].spec, combine_blocks), from_array(combine(theirs[0], theirs[1], -2))


def _locate(known_codes: Array, wanted_codes: Array) -> tuple[Array, int | None]:
    """Return where each wanted code is among the known ones, and the first wanted one that is there twice."""
    size = len(known_codes) + len(wanted_codes) + 1  # the last place serves the code ABSENT
    positions = np.full(size, ABSENT)
    positions[known_codes] = np.arange(len(known_codes))
    positions[ABSENT] = ABSENT
    counts = np.bincount(known_codes[known_codes != ABSENT], minlength=size)
    return positions[wanted_codes], first_true(counts[wanted_codes] > 1)


def number_names(sources: Sequence[Source]) -> list[Array]:
    """Return a code for each name in these vectors. Names that match share one, and a gap has `ABSENT`.

    The names that the others are looked up in come first.
    """
    if all(source.spec.dtype == TEXT and source.spec.rank == 1 for source in sources):
        return _number_text(sources)
    arrays = [load_values(source, "the names") for source in sources]
    gaps = [missing_mask(values) for values in arrays]
    plain = [
        fill_missing(values) if source.spec.nullable else values for source, values in zip(sources, arrays, strict=True)
    ]
    plain = [to_text(values) if is_str_or_bytes(values.dtype) else values for values in plain]
    if all(is_integer(values.dtype) for values in plain):
        common = common_dtype(values.dtype for values in plain)
        plain = plain if common is None else [values.astype(common, copy=False) for values in plain]
    dtypes = {values.dtype for values in plain}
    if len(dtypes) == 1:
        table = IdTable(*dtypes)
        codes = [table.encode(to_ids(values)) for values in plain]
    else:
        code_of: dict[object, int] = {}
        keys = _to_common_keys(plain, gaps)
        _require_unambiguous_gaps(plain, gaps)
        codes = [np.array([code_of.setdefault(key, len(code_of)) for key in each], np.int64) for each in keys]
    return [np.where(mask, ABSENT, each).astype(np.int64) for mask, each in zip(gaps, codes, strict=True)]


def _number_text(sources: Sequence[Source]) -> list[Array]:
    """As `number_names`, without making a Python object of each name."""
    table = IdTable(TEXT)
    codes = [load_values(encode(source, table), "the names").astype(np.int64) for source in sources]
    (gap,) = table.encode(Utf8.from_items([MISSING_BYTES]))
    return [np.where(each == gap, ABSENT, each) for each in codes]


def have_same_names(first: Source, second: Source) -> bool:
    """Return whether both have the same names in the same order."""
    return first is second or np.array_equal(*number_names([first, second]))


def has_repeats(names: Source) -> bool:
    (codes,) = number_names([names])
    return len(np.unique(codes)) < len(codes)


def spell_name(names: Source, position: int) -> str:
    """Return one name, for a message."""
    value = load_values(select(names, range(position, position + 1)))
    return "<NA>" if missing_mask(value)[0] else to_text(fill_missing(value))[0]


def spell_key(columns: Sequence[Source], row: int) -> str:
    """Return one row of a key's columns, in quotes, for a message."""
    text = ", ".join(f"'{spell_name(column, row)}'" for column in columns)
    return f"({text})" if len(columns) > 1 else text


def _to_common_keys(arrays: Sequence[Array], gaps: Sequence[Array]) -> list[list[object]]:
    """Return the keys of names of several types. Text that is the spelling of no value stays as it is."""
    reading = _choose_reading({values.dtype for values in arrays})
    keys = [_to_keys(values, reading) for values in arrays]
    typed: set[object] = set()
    for values, own, mask in zip(arrays, keys, gaps, strict=True):
        if values.dtype != TEXT:
            typed.update(compress(own, ~mask))
    for values, own, mask in zip(arrays, keys, gaps, strict=True):
        spellings: dict[object, str] = {}
        for position, text in enumerate(values.tolist() if values.dtype == TEXT else ()):
            if mask[position] or own[position] not in typed:
                own[position] = text
            elif (other := spellings.setdefault(own[position], text)) != text:
                raise DataError(
                    f"'{other}' and '{text}' differ as text, but are one value in a column that was not read as text.",
                    hint=_READ_AS_TEXT,
                )
    return keys


def _require_unambiguous_gaps(arrays: Sequence[Array], gaps: Sequence[Array]) -> None:
    """Refuse gaps that may have been a known name, such as NA, before their column was taken for numbers."""
    known = arrays[0]
    if known.dtype == TEXT and any(each.dtype != TEXT and mask.any() for each, mask in zip(arrays, gaps, strict=True)):
        looks_missing = re.compile(f"{NO_VALUE}|(?i:nan)").fullmatch
        for text in filter(None, known[~gaps[0]].tolist()):
            if looks_missing(text):
                raise DataError(
                    f"a column that was not read as text has gaps, which may be missing values or the name '{text}'.",
                    hint=_READ_AS_TEXT,
                )


def _choose_reading(dtypes: set[DType]) -> DType:
    """Return the dtype that says how text is read, and that fractions are rounded to: the narrowest float, if any."""
    typed = [value_dtype(dtype) for dtype in dtypes if dtype != TEXT]
    if not all(map(is_numeric, typed)) and {kind_of(dtype) for dtype in typed} not in ({"M"}, {"m"}):
        raise UsageError(f"names of the types {' and '.join(sorted(map(format_dtype, dtypes)))} cannot be matched.")
    return min(typed, key=lambda dtype: (not is_float(dtype), is_bool(dtype), dtype.itemsize))


def _to_keys(values: Array, reading: DType) -> list[object]:
    """Return Python values that are equal where the names match. Python compares ints and floats exactly."""
    if is_temporal(values.dtype):
        return _count_attoseconds(values)
    items = values.tolist()
    if values.dtype == TEXT:
        items = [_read_text(text, reading) for text in items]
    if not is_float(reading):
        return items
    with np.errstate(over="ignore"):  # a fraction rounds as the values did, so that 0.1 finds a float32 0.1
        return [float(reading.type(item)) if isinstance(item, float) and item % 1 else item for item in items]


def _read_text(text: str, reading: DType) -> object:
    if is_bool(reading):
        return text.strip().lower() == "true" if re.fullmatch(BOOLEAN, text.strip()) else text
    with suppress(UsageError):
        if is_datetime(reading):
            from tensorprep.model.times import parse_time

            return _count_attoseconds(np.array([parse_time(text)]))[0]
        if is_numeric(reading) and "/" not in text and "_" not in text:
            return parse_number(text)
    return text


def _count_attoseconds(times: Array) -> list[object]:
    if np.datetime_data(times.dtype)[0] not in _ATTOSECONDS:  # months and years
        times = times.astype(f"{times.dtype.char}8[D]")
    unit, step = np.datetime_data(times.dtype)
    return [count * step * _ATTOSECONDS[unit] for count in times.astype(np.int64).tolist()]
