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
from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.reduce import Lines, Reduction, without_negative_zeros
from tensorprep.engine.sources.basic import on_device
from tensorprep.model.dtypes import EXACT_IN_FLOAT, FLOAT64, DType, common_dtype, is_inexact, is_masked
from tensorprep.model.errors import DataError
from tensorprep.model.missing import missing_mask
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array
from tensorprep.ops.shared.operands import value_range

SUM, SQUARES, NONZERO = Accumulator("value"), Accumulator("square"), Accumulator("nonzero")

_ROUNDING_SHARE = 1e-6
"""A variance below this share of the mean squared deviation comes only from the rounding of the mean."""
_MOST_CANCELLED = 0.999
"""The share of the mean square that subtracting the squared mean may take away."""


class LinesWithoutGaps(Lines):
    """Lines of floats whose gaps and NaN add to no total, and do not count in `length`, which the first totals give."""

    def __init__(self, lines: Lines) -> None:
        self.dtype, self.sparse, self._lines = lines.dtype, lines.sparse, lines

    def totals(self, *accumulators: Accumulator) -> list[Array]:
        filled = [each._replace(prepare=partial(_fill_nan, each.initial)) for each in accumulators]
        *totals, gaps = self._lines.totals(*filled, NONZERO._replace(prepare=missing_mask))
        self.length = self._lines.length - gaps
        return totals


class LinesWithoutRareGaps(Lines):
    """As `LinesWithoutGaps`, but lines without any cost no more. Gaps show only in totals that they make NaN."""

    def __init__(self, lines: Lines) -> None:
        self.dtype, self.sparse, self.length, self._lines = lines.dtype, lines.sparse, lines.length, lines
        self._is_settled = not is_inexact(lines.dtype)

    def totals(self, *accumulators: Accumulator) -> list[Array]:
        totals = self._lines.totals(*accumulators)
        if not self._is_settled and any(any_true(missing_mask(total)) for total in totals):
            self._lines = LinesWithoutGaps(self._lines)
            totals = self._lines.totals(*accumulators)
        self.length, self._is_settled = self._lines.length, True
        return totals


def _fill_nan(fill: float, values: Array) -> Array:
    gaps = missing_mask(values)
    return array_module(values).where(gaps, values.dtype.type(fill), values) if any_true(gaps) else values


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
    if lines.sparse:
        extremes, nonzero = lines.totals(accumulator, NONZERO)
        xp = array_module(extremes)
        extremes = xp.where(nonzero < lines.length, getattr(xp, fold)(extremes, lines.dtype.type(0)), extremes)
    else:
        (extremes,) = lines.totals(accumulator)
    return without_negative_zeros(extremes)


class Moments(NamedTuple):
    means: Array
    variances: Array


def moments(lines: Lines, ddof: int = 0) -> Moments:
    """Return the means and variances, from sums about a center. A constant line's variance is exactly 0."""
    with np.errstate(all="ignore"):
        centers, sums, squares = _centered_sums(lines)
        length = _divisor(lines)
        offsets, mean_squares = sums / length, squares / length
        variances = mean_squares - offsets * offsets
        xp = array_module(variances)
        variances = xp.where(variances <= mean_squares * _ROUNDING_SHARE * (lines.dtype.itemsize > 1), 0, variances)
        variances = xp.where(xp.isinf(mean_squares), np.inf, variances)  # the squares overflowed
        if ddof:
            remaining = xp.zeros_like(variances) + (length - ddof)
            variances = xp.where(remaining > 0, variances * (length / remaining), np.nan)
        return Moments(centers + offsets, variances)


def _divisor(lines: Lines) -> Array:
    return lines.length + (lines.length == 0)


def _centered_sums(lines: Lines) -> tuple[Array, Array, Array]:
    """Return a center near enough to each line's mean, and the sums of the deviations from it and of their squares."""
    if lines.dtype.itemsize == 1:  # sums of bytes and of their squares are exact, so one pass is enough
        sums, squares = lines.totals(SUM, SQUARES)
        length = _divisor(lines)
        centers = array_module(sums).floor(sums / length + 0.5)
        return centers, sums - length * centers, squares - centers * (2 * sums - length * centers)
    if lines.dtype not in (np.float16, np.float32):
        return _sums_about_means(lines)
    # float64 has the digits to spare for one pass, except in a line whose mean is far larger than its spread.
    sums, squares = lines.totals(SUM, SQUARES)
    xp = array_module(sums)
    cancels = (sums * sums > _MOST_CANCELLED * squares * _divisor(lines)) | xp.isinf(squares)
    about_zero = xp.zeros_like(sums), sums, squares
    if not any_true(cancels):
        return about_zero
    centers, sums, squares = map(partial(xp.where, cancels), _sums_about_means(lines), about_zero)
    return centers, sums, squares


def _sums_about_means(lines: Lines) -> tuple[Array, Array, Array]:
    sums, nonzero = lines.totals(SUM, NONZERO)
    length = _divisor(lines)
    centers, zeros = sums / length, length - nonzero
    sums, squares = lines.totals(*(Accumulator(term, centers=centers) for term in ("deviation", "squared deviation")))
    return centers, sums - zeros * centers, squares + zeros * centers * centers


def variance(dtype: DType, ddof: int, lines: Lines, *, root: bool) -> Array:
    variances = moments(lines, ddof).variances
    return round_to(dtype, array_module(variances).sqrt(variances) if root else variances)


def skip_gaps(reduction: Reduction, lines: Lines, *, is_total: bool) -> Array:
    """Reduce lines of floats without their gaps. A line that has nothing else gives a gap, or a total of 0."""
    present = LinesWithoutGaps(lines)
    results = reduction(present)
    if is_total:
        return results
    return array_module(results).where(present.length == 0, lines.dtype.type(np.nan), results)


def gap_if_empty(reduction: Reduction, lines: Lines) -> Array:
    """Reduce lists to floats. One without elements gives a gap."""
    results = reduction(lines)
    return np.where(lines.length == 0, results.dtype.type(np.nan), results)


def masked_to_nan(source: Source) -> Source:
    """Return masked integers as the nearest float64, in which statistics are taken, and others as they are."""
    return on_device(cast(source, FLOAT64, lossy=True)) if is_masked(source.spec.dtype) else source


def finer_time_dtype(dtype: DType) -> DType | None:
    """Return the dtype of what lies between such times, as noon does between two days. Months of duration have none."""
    return common_dtype([dtype, np.dtype(f"{dtype.kind}8[s]")])


def round_to(dtype: DType, exact: Array) -> Array:
    result = convert(exact, dtype)
    _refuse_overflow(lossy_mask(exact, result), dtype)
    return result


def _refuse_overflow(wrong: Array | None, dtype: DType) -> None:
    if wrong is not None and any_true(wrong):
        raise DataError(f"a sum does not fit {dtype}.", hint="Cast to float64 first.")
