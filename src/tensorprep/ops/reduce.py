"""`reduce`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from tensorprep.backend.arrays import array_module, nonzero_mask
from tensorprep.backend.casting import convert, lossy_mask
from tensorprep.backend.duplicates import overflow_mask
from tensorprep.engine.executors.elementwise import map_elements
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.executors.reduce import Accumulator, reduce, reduced_spec
from tensorprep.engine.packing import has_missing_values
from tensorprep.model.bundle import AxisLabels, Bundle
from tensorprep.model.dtypes import DType, is_complex, is_float, is_inexact, is_integer, is_unsigned
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.ops.base.array_op import AxisOp, Effect, note_summed_axis
from tensorprep.ops.base.kinds import AXIS, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.shared.operands import value_range

Reduction = tuple[list[Accumulator], Callable[..., Array]]
"""The totals to accumulate, and the function that makes the result out of them."""


class Reduce(AxisOp):
    """Sum, average, count or find the extremes along an axis.

    Zeros that are not stored take part, and count is of the values other than zero. Integers sum in 64 bits and
    average to float64. The result is dense, or COO for a sparse array of more than two axes.
    """

    name = "reduce"
    group = "Shape and type"
    example = "cells.h5ad sum --axis genes --as obs/total -o out/cells.h5ad"

    method: str = param(
        choice("sum", "mean", "min", "max", "count"), "What to compute.", main=True, positional=True, alias="function"
    )
    axis: int | str | None = param(AXIS, "The axis that goes, as in NumPy: 1 or genes leaves a value for each row.")

    skips_missing = False

    def for_array(self, bundle: Bundle, key: str) -> Reduce:
        if not (self.as_ or "").startswith("var/"):
            note_summed_axis(self.axis, "reduced")
        skips_missing = has_missing_values(bundle, key) and is_float(bundle.arrays[key].spec.dtype)
        return super().for_array(bundle, key).replace(skips_missing=skips_missing)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.RESCALES if self.method == "count" else Effect.CHANGES

    def plan(self, spec: Spec) -> Spec:
        spec.require_numbers()
        axis = self.along(spec)
        if self.method in ("min", "max") and is_complex(spec.dtype):
            raise UsageError(f"complex numbers have no {self.method}.")
        if self.method in ("min", "max", "mean") and spec.shape[axis] == 0:
            raise UsageError(f"axis {axis} is empty, so it has no {self.method}.")
        return reduced_spec(spec, axis, self._result_dtype(spec.dtype))

    def result_labels(self, labels: AxisLabels, spec: Spec, result: Spec) -> AxisLabels:
        return labels[: self.along(spec)] + labels[self.along(spec) + 1 :]

    def run(self, source: Source) -> Source:
        axis, dtype = self.along(source.spec), self._result_dtype(source.spec.dtype)
        if self.skips_missing:
            return self._reduce_skipping_missing(source, axis, dtype)
        if self.method == "count":
            reduction: Reduction = (
                [Accumulator(lambda values: nonzero_mask(values).astype(np.int64))],
                lambda counts: counts,
            )
        elif self.method in ("min", "max"):
            reduction = _min_or_max(self.method == "min", source.spec, source.shape[axis])
        elif is_integer(dtype):
            reduction = _integer_sum(source.spec.dtype, dtype)
        else:
            reduction = _float_sum(dtype, source.shape[axis] if self.method == "mean" else 1)
        return reduce(source, axis, *reduction, dtype)

    def _reduce_skipping_missing(self, source: Source, axis: int, dtype: DType) -> Source:
        """Reduce as xarray does: where all values are missing, the sum is 0, and the mean, min and max are NaN."""
        if self.method in ("sum", "count"):
            filled = map_elements(to_canonical(source), source.spec.dtype, partial(_fill_nan, 0))
            return self.replace(skips_missing=False).run(filled)
        if source.spec.sparse:
            raise UsageError(
                "missing values are skipped only in dense arrays.", hint="Use to-dense or map replace-nan first."
            )
        present = Accumulator(lambda values: (values == values).astype(np.int64))
        if self.method == "mean":
            accumulator = Accumulator("value or zero")
        else:
            fill = np.inf if self.method == "min" else -np.inf
            accumulator = Accumulator(partial(_fill_nan, fill), "minimum" if self.method == "min" else "maximum", fill)

        def finish(totals: Array, counts: Array) -> Array:
            xp = array_module(totals)
            if self.method == "mean":
                totals = totals / xp.maximum(counts, 1)
            return xp.where(counts == 0, np.nan, totals).astype(dtype)

        return reduce(source, axis, [accumulator, present], finish, dtype)

    def _result_dtype(self, dtype: DType) -> DType:
        if self.method == "count":
            return np.dtype(np.int64)
        if self.method in ("min", "max") or is_inexact(dtype):
            return dtype
        if self.method == "mean":
            return np.dtype(np.float64)
        return np.dtype(np.uint64 if is_unsigned(dtype) else np.int64)


def _fill_nan(fill: float, values: Array) -> Array:
    return array_module(values).where(values == values, values, values.dtype.type(fill))


def _float_sum(dtype: DType, divisor: int) -> Reduction:
    def finish(sums: Array) -> Array:
        with np.errstate(all="ignore"):
            exact = sums / divisor if divisor != 1 else sums
        result = convert(exact, dtype)
        _refuse_overflow(lossy_mask(exact, result), dtype)
        return result

    return [Accumulator("value")], finish


def _integer_sum(given: DType, dtype: DType) -> Reduction:
    exact = Accumulator(lambda values: values.astype(dtype))
    if given.itemsize < 8:
        return [exact], lambda sums: sums

    def finish(sums: Array, estimates: Array) -> Array:
        _refuse_overflow(overflow_mask(sums, estimates), dtype)
        return sums

    return [exact, Accumulator("value")], finish


def _min_or_max(least: bool, spec: Spec, length: int) -> Reduction:
    dtype = spec.dtype
    low, high = value_range(dtype)
    extreme = Accumulator(lambda values: values, "minimum" if least else "maximum", high if least else low)
    if not spec.sparse:
        return [extreme], lambda extremes: extremes

    def include_zeros(extremes: Array, stored: Array) -> Array:
        xp = array_module(extremes)
        return xp.where(stored < length, getattr(xp, extreme.fold)(extremes, dtype.type(0)), extremes)

    return [extreme, Accumulator(lambda values: array_module(values).ones(values.shape, np.int64))], include_zeros


def _refuse_overflow(wrong: Array | None, dtype: DType) -> None:
    if wrong is not None and bool(wrong.any()):
        raise DataError(f"a sum does not fit {dtype}.", hint="Cast to float64 first.")
