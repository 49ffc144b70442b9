"""The one way to match names: ids, coordinates, the names of cells and columns.

Numbers match by value, and times by their instant. Text beside either is read as a number or a time, and text beside
text matches as it is spelt. A gap matches nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tensorprep.backend.ids import IdTable, to_ids
from tensorprep.engine.sources.basic import load_values
from tensorprep.model.dtypes import (
    TEXT,
    DType,
    format_dtype,
    is_datetime,
    is_float,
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
from tensorprep.model.tensors import Array
from tensorprep.model.text import to_text

ABSENT = -1
_ATTOSECONDS = {"as": 1, "fs": 10**3, "ps": 10**6, "ns": 10**9, "us": 10**12, "ms": 10**15, "s": 10**18}
_ATTOSECONDS |= {unit: seconds * 10**18 for unit, seconds in {"m": 60, "h": 3600, "D": 86400, "W": 604800}.items()}


def match(wanted: Source, known: Source, what: str) -> Array:
    """Return the position in `known` of each wanted name, or `ABSENT`. `what` names `known` in a message."""
    known_codes, wanted_codes = number_names([known, wanted])
    size = len(known_codes) + len(wanted_codes) + 1  # the last place serves the code ABSENT
    positions = np.full(size, ABSENT)
    positions[known_codes] = np.arange(len(known_codes))
    positions[ABSENT] = ABSENT
    counts = np.bincount(known_codes[known_codes != ABSENT], minlength=size)
    if len(repeated := np.flatnonzero(counts[wanted_codes] > 1)):
        raise DataError(f"'{spell_name(wanted, int(repeated[0]))}' is more than once in {what}.")
    return positions[wanted_codes]


def number_names(sources: Sequence[Source]) -> list[Array]:
    """Return a code for each name in these vectors. Names that match share one, and a gap has `ABSENT`."""
    arrays = [load_values(source, "the names") for source in sources]
    gaps = [missing_mask(values) for values in arrays]
    plain = [
        fill_missing(values) if source.spec.nullable else values for source, values in zip(sources, arrays, strict=True)
    ]
    plain = [to_text(values) if is_str_or_bytes(values.dtype) else values for values in plain]
    dtypes = {values.dtype for values in plain}
    if len(dtypes) == 1:
        table = IdTable(*dtypes)
        codes = [table.encode(to_ids(values)) for values in plain]
    else:
        code_of: dict[object, int] = {}
        keys = (_to_keys(values, _choose_reading(dtypes)) for values in plain)
        codes = [np.array([code_of.setdefault(key, len(code_of)) for key in each], np.int64) for each in keys]
    return [np.where(mask, ABSENT, each).astype(np.int64) for mask, each in zip(gaps, codes, strict=True)]


def have_same_names(first: Source, second: Source) -> bool:
    """Return whether both have the same names in the same order."""
    return first is second or np.array_equal(*number_names([first, second]))


def has_repeats(names: Source) -> bool:
    (codes,) = number_names([names])
    return len(np.unique(codes)) < len(codes)


def spell_name(names: Source, position: int) -> str:
    """Return one name, for a message."""
    value = load_values(names)[position : position + 1]
    return "<NA>" if missing_mask(value)[0] else to_text(fill_missing(value))[0]


def _choose_reading(dtypes: set[DType]) -> DType:
    """Return the dtype that says how text is read, and that fractions are rounded to: the narrowest float, if any."""
    typed = [value_dtype(dtype) for dtype in dtypes if dtype != TEXT]
    if not all(map(is_numeric, typed)) and {kind_of(dtype) for dtype in typed} not in ({"M"}, {"m"}):
        raise UsageError(f"names of the types {' and '.join(sorted(map(format_dtype, dtypes)))} cannot be matched.")
    return min(typed, key=lambda dtype: (not is_float(dtype), dtype.itemsize))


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
