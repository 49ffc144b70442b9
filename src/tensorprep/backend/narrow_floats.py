"""Conversions to and from bfloat16 and the FP8 types, on the host.

ml_dtypes defines them. Importing it can take a second, so bfloat16, the usual one, also has C++ kernels.
"""

from __future__ import annotations

import numpy as np

from tensorprep.backend import native
from tensorprep.model.dtypes import FLOAT32, NARROW_FLOATS, DType, format_dtype, is_lossless, is_narrow_float
from tensorprep.model.tensors import Array

_LEAST_NONFINITE_BITS = {"bfloat16": 0x7F80, "float8_e4m3fn": 0x7F, "float8_e5m2": 0x7C}
_LARGEST_E4M3 = 448


def as_ml_dtype(values: Array) -> Array:
    """Return a view of a narrow float's bits with which NumPy can compute."""
    import ml_dtypes

    return values.view(getattr(ml_dtypes, format_dtype(values.dtype)))


def widen(values: Array) -> Array:
    """Return the values as float32, which holds each exactly."""
    quick = native.try_cast_floats(values, FLOAT32)
    return as_ml_dtype(values).astype(FLOAT32) if quick is None else quick


def round_to_narrow(values: Array, dtype: DType) -> Array:
    """Round real numbers to nearest even. One that is too large becomes infinite, or NaN where there is no infinity."""
    singles = _round_to_odd(values)
    result = native.try_cast_floats(singles, dtype)
    if result is None:
        result = np.empty(values.shape, dtype)
        as_ml_dtype(result)[...] = singles
    return result


def _round_to_odd(values: Array) -> Array:
    """Return float32 whose last bit is set wherever it is inexact, so that rounding it again is as rounding once."""
    if is_lossless(values.dtype, FLOAT32):
        return values.astype(FLOAT32, copy=False)
    exact = values.astype(np.longdouble if values.dtype.kind in "iu" else values.dtype, copy=False)
    singles = exact.astype(FLOAT32)
    bits, inexact = singles.view(np.uint32), (singles != exact) & np.isfinite(singles)
    bits -= inexact & (np.abs(singles) > np.abs(exact))
    bits |= inexact
    return singles


def saturate(values: Array, dtype: DType) -> Array:
    """Return the values within the range of `dtype`, if it has no infinity for the others to become."""
    if dtype != NARROW_FLOATS["float8_e4m3fn"]:
        return values
    wide = widen(values) if is_narrow_float(values.dtype) else values.real.astype(np.float64)
    return np.clip(wide, -_LARGEST_E4M3, _LARGEST_E4M3)


def all_finite(values: Array) -> bool:
    """Without their sign, a float's bits order as its magnitude does."""
    bits = values.view(f"u{values.itemsize}")
    largest = (bits & (np.iinfo(bits.dtype).max >> 1)).max(initial=0)
    return bool(largest < _LEAST_NONFINITE_BITS[format_dtype(values.dtype)])
