"""What expressions do with dates and durations: compare, add, subtract, choose and take apart. No time ever wraps."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

import numpy as np

from tensorprep.model.dtypes import DType, common_dtype, format_dtype, is_temporal
from tensorprep.model.errors import UsageError
from tensorprep.model.tensors import Array
from tensorprep.model.times import compare_times, convert_times, parse_duration, parse_time
from tensorprep.model.zones import to_local
from tensorprep.ops.expressions.functions import COMPARISONS, Fault, apply_function, apply_to_integers, spell_function

_CHOICES = ("where", "minimum", "maximum")
_ARITHMETIC = ("add", "subtract", "divide", "negative", "abs")
_COARSER = "Cast the times to a coarser unit first."
_DATE_PARTS = {
    "month": ("M", "Y", 1),
    "day": ("D", "M", 1),
    "hour": ("h", "D", 0),
    "minute": ("m", "h", 0),
    "dayofyear": ("D", "Y", 1),
}
"""The unit that each part counts, the unit within which it does, and the first count."""
_THURSDAY = 3
"""The weekday of 1970-01-01."""


def looks_like_date(text: str) -> bool:
    return bool(re.match(r"[0-9]{4}-[0-9]", text))


def parse_time_or_duration(text: str, zone: str | None) -> np.datetime64 | np.timedelta64:
    return parse_time(text, zone) if looks_like_date(text) else parse_duration(text)


def resolve_time_dtypes(function: str, dtypes: Sequence[DType]) -> list[DType]:
    """Return the dtype that each argument is converted to, and then the result's."""
    if all(map(is_temporal, dtypes)):
        with suppress(TypeError, OverflowError):
            if function in _CHOICES and (common := common_dtype(dtypes)) is not None:
                return [common] * (len(dtypes) + 1)
            if function in _ARITHMETIC:
                return list(getattr(np, function).resolve_dtypes((*dtypes, None)))
    raise UsageError(
        f"'{spell_function(function)}' does not work on {' and '.join(map(format_dtype, dtypes))}.",
        hint="Add or subtract times, as in day + '7d'. For a number, divide durations, as in (end - start) / '1h'.",
    )


def find_date_part(part: str, times: Array, zone: str | None) -> Array:
    """Return a part of each date as int32, by the clock of `zone`. That of NaT is arbitrary."""
    local = to_local(np.asarray(times), zone)
    if part == "year":
        return (local.astype("M8[Y]").view(np.int64) + 1970).astype(np.int32)
    if part == "weekday":
        return ((local.astype("M8[D]").view(np.int64) + _THURSDAY) % 7).astype(np.int32)
    unit, within, first = _DATE_PARTS[part]
    counts = local.astype(f"M8[{unit}]") - local.astype(f"M8[{within}]")
    return (counts.view(np.int64) + first).astype(np.int32)


def apply_to_times(function: str, arguments: Sequence[Array], dtype: DType) -> tuple[Array, list[Fault]]:
    """Return the result, of `dtype`, and where it is wrong. In arithmetic the arguments have one unit."""
    first, *others = arguments = [np.asarray(each) for each in arguments]
    if function == "isin":
        return reduce(operator.or_, (compare_times(np.equal, first, value) for value in others)), []
    if function in COMPARISONS.values():
        return compare_times(getattr(np, function), *arguments), []
    if function == "cast":
        converted, changed = convert_times(first, dtype)
        return converted, [Fault(changed, "would change the time", _COARSER)]
    if function not in ("add", "subtract"):
        return apply_function(function, *arguments), []
    counts, faults = apply_to_integers(function, [each.view(np.int64) for each in arguments])
    return np.asarray(counts).view(dtype), [Fault(each.mask, f"does not fit {dtype}", _COARSER) for each in faults]
