"""Sums, means, extremes and variances of lines, the same in every layout."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import array_module, to_host
from tensorprep.backend.casting import convert, lossy_mask
from tensorprep.backend.duplicates import overflow_mask
from tensorprep.backend.masks import any_true
from tensorprep.backend.segments import Fold
from tensorprep.backend.totals import Accumulator
from tensorprep.engine.executors.reduce import Lines
from tensorprep.model.dtypes import EXACT_IN_FLOAT, DType
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.tensors import Array
from tensorprep.ops.shared.operands import value_range

SUM, SQUARES, NONZERO = Accumulator("value"), Accumulator("square"), Accumulator("nonzero")

_ROUNDING_SHARE = 1e-6
"""A variance below this share of the mean squared deviation comes only from the rounding of the mean."""


def count_nonzero(lines: Lines) -> Array:
    return lines.totals(NONZERO)[0].astype(np.int64)


def float_sum(dtype: DType, lines: Lines) -> Array:
    return round_to(dtype, lines.totals(SUM)[0])


def mean(dtype: DType, lines: Lines) -> Array:
    with np.errstate(all="ignore"):
        return round_to(dtype, lines.totals(SUM)[0] / lines.length)


def integer_sum(dtype: DType, lines: Lines) -> Array:
    """Return the exact sums, or refuse those that overflow."""
    longest = int(np.max(to_host(lines.length), initial=0)) if not isinstance(lines.length, int) else lines.length
    if longest * 256**lines.dtype.itemsize <= EXACT_IN_FLOAT:  # floats add these exactly, and have faster kernels
        return lines.totals(SUM)[0].astype(dtype)
    sums, estimates = lines.totals(Accumulator(lambda values: values.astype(dtype)), SUM)
    _refuse_overflow(overflow_mask(sums, estimates), dtype)
    return sums


def extreme(fold: Fold, lines: Lines) -> Array:
    """Return the least or greatest values, among which are the zeros that are not stored."""
    low, high = value_range(lines.dtype)
    accumulator = Accumulator(lambda values: values, fold, high if fold == "minimum" else low)
    if not lines.sparse:
        return lines.totals(accumulator)[0]
    ones = Accumulator(lambda values: array_module(values).ones(values.shape, np.int64))
    extremes, stored = lines.totals(accumulator, ones)
    xp = array_module(extremes)
    return xp.where(stored < lines.length, getattr(xp, fold)(extremes, lines.dtype.type(0)), extremes)


class Moments(NamedTuple):
    means: Array
    variances: Array


def moments(lines: Lines, ddof: int = 0) -> Moments:
    """Return the means and variances, by the corrected two-pass algorithm. A constant line's variance is exactly 0."""
    with np.errstate(all="ignore"):
        length = lines.length + (lines.length == 0)
        centers, sums, squares = _centered_sums(lines, length)
        offsets, mean_squares = sums / length, squares / length
        variances = mean_squares - offsets * offsets
        xp = array_module(variances)
        variances = xp.where(variances <= mean_squares * _ROUNDING_SHARE * (lines.dtype.itemsize > 1), 0, variances)
        variances = xp.where(xp.isinf(mean_squares), np.inf, variances)  # the squares overflowed
        if ddof:
            remaining = xp.zeros_like(variances) + (length - ddof)
            variances = xp.where(remaining > 0, variances * (length / remaining), np.nan)
        return Moments(centers + offsets, variances)


def _centered_sums(lines: Lines, length: Array) -> tuple[Array, Array, Array]:
    """Return a center near each line's mean, and the sums of the deviations from it and of their squares."""
    if lines.dtype.itemsize == 1:  # sums of bytes and of their squares are exact, so one pass is enough
        sums, squares = lines.totals(SUM, SQUARES)
        centers = array_module(sums).floor(sums / length + 0.5)
        return centers, sums - length * centers, squares - centers * (2 * sums - length * centers)
    sums, nonzero = lines.totals(SUM, NONZERO)
    centers, zeros = sums / length, length - nonzero
    sums, squares = lines.totals(*(Accumulator(term, centers=centers) for term in ("deviation", "squared deviation")))
    return centers, sums - zeros * centers, squares + zeros * centers * centers


def variance(dtype: DType, ddof: int, lines: Lines, *, root: bool) -> Array:
    variances = moments(lines, ddof).variances
    return round_to(dtype, array_module(variances).sqrt(variances) if root else variances)


def skipping_missing(method: str, dtype: DType, lines: Lines) -> Array:
    """Reduce dense lines without their NaNs, as xarray does. Where all are missing, the result is NaN."""
    if lines.sparse:
        raise UsageError(
            "missing values are skipped only in dense arrays.", hint="Use to-dense or map replace-nan first."
        )
    present = Accumulator(lambda values: (values == values).astype(np.int64))
    if method in ("min", "max"):
        fill = np.inf if method == "min" else -np.inf
        fold: Fold = "minimum" if method == "min" else "maximum"
        results, counts = lines.totals(Accumulator(partial(fill_nan, fill), fold, fill), present)
    else:
        sums, counts = lines.totals(Accumulator("value or zero"), present)
        results = sums / array_module(sums).maximum(counts, 1)
    return array_module(results).where(counts == 0, np.nan, results).astype(dtype)


def fill_nan(fill: float, values: Array) -> Array:
    return array_module(values).where(values == values, values, values.dtype.type(fill))


def round_to(dtype: DType, exact: Array) -> Array:
    result = convert(exact, dtype)
    _refuse_overflow(lossy_mask(exact, result), dtype)
    return result


def _refuse_overflow(wrong: Array | None, dtype: DType) -> None:
    if wrong is not None and any_true(wrong):
        raise DataError(f"a sum does not fit {dtype}.", hint="Cast to float64 first.")
