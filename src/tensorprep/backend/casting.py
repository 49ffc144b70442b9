"""Changing a dtype, and telling which values that would damage."""

from __future__ import annotations

import numpy as np

from tensorprep.backend.arrays import module_of, to_host
from tensorprep.backend.coordinates import first_true
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.spec import DType
from tensorprep.model.tensors import Array


def convert(values: Array, dtype: DType) -> Array:
    """As `astype`, except that floats outside an integer type saturate and NaN becomes 0, on every device."""
    xp = module_of(values)
    if values.dtype.kind == "c" and dtype.kind not in "cb":
        values = values.real
    with np.errstate(all="ignore"):
        if values.dtype.kind != "f" or dtype.kind not in "iu":
            return values.astype(dtype, copy=False)
        below, above = _beyond(values, dtype)
        result = xp.where(below | above | xp.isnan(values), values.dtype.type(0), values).astype(dtype)
    result[below], result[above] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return result


def damaged(values: Array, result: Array) -> Array | None:
    """A mask of the values that `result` misrepresents, or None where its dtype holds them all.

    A float may round to a narrower float. An integer must stay exact.
    """
    xp, source, target = module_of(values), values.dtype, result.dtype
    if always_exact(source, target):
        return None
    if target.kind == "b":
        return (values != 0) & (values != 1)
    if source.kind == "c" and target.kind != "c":
        real = damaged(values.real, result)
        return values.imag != 0 if real is None else real | (values.imag != 0)
    if source.kind in "fc" and target.kind in "fc":
        return xp.isfinite(values) & ~xp.isfinite(result)
    if source.kind == "f":
        below, above = _beyond(values, target)
        return below | above | (xp.trunc(values) != values)
    if target.kind in "iu":
        return (result.astype(source) != values) | ((result < 0) != (values < 0))
    below, above = _beyond(result.real, source)
    return below | above | (convert(result, source) != values)


def whole_numbers(values: Array, what: str, offset: int = 0) -> Array:
    """Indices of any number type as int32 or int64. `offset` is the place of the first, for the message."""
    if values.dtype.kind == "i" and values.itemsize >= 4:
        return values
    result = convert(values, np.dtype(np.int64))
    wrong = damaged(values, result)
    place = None if wrong is None else first_true(wrong)
    if place is not None:
        value = to_host(values).flat[place]
        raise DataError(f"{what} holds {value} at position {offset + place}, which is not a whole number below 2^63.")
    return result


def exact_scalar(number: float, dtype: DType) -> np.generic:
    """A number that the user typed, in `dtype`, which must hold it. A float may round."""
    given = np.array([number if -(2**63) <= number < 2**64 and dtype.kind not in "fc" else float(number)])
    result = convert(given, dtype)
    wrong = damaged(given, result)
    if wrong is not None and wrong[0]:
        raise UsageError(f"{dtype} cannot hold {number}. Cast the array first.")
    return result[0]


def float_dtype(dtype: DType) -> DType:
    """The dtype of fractional results: floats stay, and integers become float32 up to 32 bits, else float64."""
    return dtype if dtype.kind in "fc" else np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)


def always_exact(source: DType, target: DType) -> bool:
    """Whether `target` holds every value of `source`."""
    wide_integer_to_float = source.kind in "iu" and source.itemsize == 8 and target.kind in "fc"
    return bool(np.can_cast(source, target)) and not wide_integer_to_float


def _beyond(floats: Array, dtype: DType) -> tuple[Array, Array]:
    """Masks of the floats below and above an integer type. Both bounds are powers of two, so exact."""
    wide = floats.astype(np.promote_types(floats.dtype, np.float64), copy=False)
    return wide < float(np.iinfo(dtype).min), wide >= float(np.iinfo(dtype).max + 1)
