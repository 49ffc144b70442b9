"""Changing a dtype, and telling which values that would change."""

from __future__ import annotations

import numpy as np

from tensorprep.backend import narrow_floats, native
from tensorprep.backend.arrays import array_module, nonzero_mask, on_host, to_host
from tensorprep.backend.masks import any_true, first_true
from tensorprep.model.dtypes import (
    DType,
    format_dtype,
    is_bool,
    is_complex,
    is_exact,
    is_float,
    is_inexact,
    is_integer,
    is_lossless,
    is_masked,
    is_narrow_float,
    is_signed,
    kind_of,
    value_dtype,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import fill_missing, missing_mask, with_missing
from tensorprep.model.tensors import Array


def convert(values: Array, dtype: DType) -> Array:
    """As `astype`, except that floats outside an integer type saturate and NaN becomes 0, on every device.

    A gap, or NaN, stays a gap if `dtype` can hold one, and otherwise becomes 0.
    """
    xp = array_module(values)
    if is_narrow_float(values.dtype) and values.dtype != dtype:
        values = narrow_floats.widen(values)
    if is_masked(values.dtype) or is_masked(dtype):
        return _convert_masked(values, dtype)
    if is_complex(values.dtype) and kind_of(dtype) not in "cb":
        values = values.real
    if is_narrow_float(dtype) and values.dtype != dtype:
        with np.errstate(all="ignore"):
            return narrow_floats.round_to_narrow(values, dtype)
    if (quick := native.try_cast_floats(values, dtype)) is not None:
        return quick
    with np.errstate(all="ignore"):
        if not is_float(values.dtype) or not is_integer(dtype):
            return values.astype(dtype, copy=False)
        below, above = _out_of_range_masks(values, dtype)
        result = xp.where(below | above | xp.isnan(values), values.dtype.type(0), values).astype(dtype)
    result[below], result[above] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return result


def _convert_masked(values: Array, dtype: DType) -> Array:
    gaps, plain = missing_mask(values), convert(fill_missing(values), value_dtype(dtype))
    if is_narrow_float(dtype):
        return np.where(gaps, convert(np.array([np.nan]), dtype)[0], plain)
    return plain if is_exact(dtype) else with_missing(plain, gaps)


def lossy_mask(values: Array, result: Array) -> Array | None:
    """Return a mask of the values that `result` misrepresents, or None if there are plainly none.

    A float may round to a narrower float. An integer must stay exact.
    """
    xp, source, target = array_module(values), values.dtype, result.dtype
    if is_lossless(source, target):
        return None
    if is_narrow_float(source):
        return lossy_mask(narrow_floats.widen(values), result)
    if is_masked(source) or is_masked(target):
        gaps, plain = missing_mask(values), fill_missing(values)
        changed = lossy_mask(plain, convert(plain, value_dtype(target)))
        if is_exact(target):
            return gaps if changed is None else changed | gaps
        return changed
    if is_narrow_float(target):
        if is_float(source) and narrow_floats.all_finite(result):
            return None
        return _narrowing_mask(values, narrow_floats.widen(result))
    if is_bool(target):
        return (values != 0) & (values != 1)
    if is_integer(source) and on_host(values) and _all_in_exact_range(values, target):
        return None
    if is_complex(source) and not is_complex(target):
        real = lossy_mask(values.real, result)
        return values.imag != 0 if real is None else real | (values.imag != 0)
    if is_inexact(source) and is_inexact(target):
        return None if on_host(result) and _all_finite(result) else xp.isfinite(values) & ~xp.isfinite(result)
    if is_float(source):
        below, above = _out_of_range_masks(values, target)
        return below | above | (xp.trunc(values) != values)
    if is_integer(target):
        return (result.astype(source) != values) | ((result < 0) != (values < 0))
    below, above = _out_of_range_masks(result.real, source)
    return below | above | (convert(result, source) != values)


def _all_in_exact_range(integers: Array, dtype: DType) -> bool:
    """Return whether the integers lie in the range in which `dtype` holds every whole number."""
    if is_integer(dtype):
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        most = 2 ** (np.finfo(dtype).nmant + 1)
        least = -most
    return least <= int(integers.min(initial=0)) and int(integers.max(initial=0)) <= most


def _narrowing_mask(values: Array, widened: Array) -> Array:
    """As `lossy_mask`, given a narrow result as float32. Where there is no infinity, that too is lost."""
    if not is_inexact(values.dtype):
        return widened.astype(np.longdouble) != values
    return (values.imag != 0) | ~(np.isfinite(widened) | np.isnan(values) | (widened == values))


def _all_finite(values: Array) -> bool:
    if values.itemsize > 2:
        return bool(np.isfinite(values).all())
    # NumPy tests 16-bit floats one by one. Without their sign, their bits order as their magnitudes do.
    infinity = np.array(np.inf, values.dtype).view(np.uint16)
    return bool((values.view(np.uint16) & 0x7FFF).max(initial=0) < infinity)


def has_subnormals(values: Array) -> bool:
    """Return whether the array is on a GPU, and holds values that its kernels take for zero."""
    if on_host(values) or values.dtype.char not in "fF":
        return False
    if is_complex(values.dtype):
        return has_subnormals(values.real) or has_subnormals(values.imag)
    return any_true(nonzero_mask(values) & (values == 0))


def to_index_array(values: Array, what: str, offset: int = 0) -> Array:
    """Return indices of any number type as int32 or int64. `offset` is the position of the first, for messages."""
    if is_signed(values.dtype) and values.itemsize >= 4:
        return values
    result = convert(values, np.dtype(np.int64))
    wrong = lossy_mask(values, result)
    place = None if wrong is None else first_true(wrong)
    if place is not None:
        value = to_host(values).flat[place]
        raise DataError(f"{what} holds {value} at position {offset + place}, which is not a whole number below 2^63.")
    return result


def exact_scalar(number: float, dtype: DType) -> np.generic:
    """Return a number that the user typed, in `dtype`, which must hold it. A float may round."""
    given = np.array([number if -(2**63) <= number < 2**64 and is_exact(dtype) else float(number)])
    result = convert(given, dtype)
    wrong = lossy_mask(given, result)
    if wrong is not None and wrong[0]:
        raise UsageError(f"{format_dtype(dtype)} cannot hold {number}.", hint="Cast the array first.")
    return result[0]


def _out_of_range_masks(floats: Array, dtype: DType) -> tuple[Array, Array]:
    """Return masks of the floats below and above an integer type. Both bounds are powers of two, so exact."""
    wide = floats.astype(np.promote_types(floats.dtype, np.float64), copy=False)
    return wide < float(np.iinfo(dtype).min), wide >= float(np.iinfo(dtype).max + 1)
