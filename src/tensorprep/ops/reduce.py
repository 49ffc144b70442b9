"""`reduce`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from tensorprep.backend.arrays import module_of, nonzero
from tensorprep.backend.casting import convert, damaged
from tensorprep.backend.duplicates import wrapped
from tensorprep.engine.entries import canonical
from tensorprep.engine.packing import has_missing_values
from tensorprep.engine.reduce import Channel, reduce, reduced_spec
from tensorprep.engine.values import revalued
from tensorprep.model.bundle import AxisLabels, Bundle
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import DType, Spec
from tensorprep.model.tensors import Array
from tensorprep.ops.base.array_op import AxisOp, Effect, note_summed_axis
from tensorprep.ops.base.kinds import AXIS, choice
from tensorprep.ops.base.op import param

Recipe = tuple[list[Channel], Callable[..., Array]]


class Reduce(AxisOp):
    """Sum, average, count or find the extremes along an axis.

    Zeros that are not stored take part, and count is of the values other than zero. Integers sum in 64 bits and
    average to float64. The result is dense, or COO for a sparse array of more than two axes.
    """

    name = "reduce"
    group = "Shape and type"
    example = "cells.h5ad sum --axis genes --as obs/total -o out/cells.h5ad"

    method: str = param(choice("sum", "mean", "min", "max", "count"), "What to compute.", main=True, positional=True)
    axis: int | str | None = param(AXIS, "The axis that goes, as in NumPy: 1 or genes leaves a value for each row.")

    has_gaps = False

    def for_array(self, bundle: Bundle, key: str) -> Reduce:
        if not (self.as_ or "").startswith("var/"):
            note_summed_axis(self.axis, "reduced")
        has_gaps = has_missing_values(bundle, key) and bundle.arrays[key].spec.dtype.kind == "f"
        return super().for_array(bundle, key).but(has_gaps=has_gaps)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.RESCALES if self.method == "count" else Effect.CHANGES

    def result(self, spec: Spec) -> Spec:
        spec.require_numbers()
        axis = self.along(spec)
        if self.method in ("min", "max") and spec.dtype.kind == "c":
            raise UsageError(f"complex numbers have no {self.method}.")
        if self.method in ("min", "max", "mean") and spec.shape[axis] == 0:
            raise UsageError(f"axis {axis} is empty, so it has no {self.method}.")
        return reduced_spec(spec, axis, self._dtype(spec.dtype))

    def result_labels(self, labels: AxisLabels, spec: Spec, result: Spec) -> AxisLabels:
        return labels[: self.along(spec)] + labels[self.along(spec) + 1 :]

    def compute(self, source: Source) -> Source:
        axis, dtype = self.along(source.spec), self._dtype(source.spec.dtype)
        if self.has_gaps:
            return self._skipping_gaps(source, axis, dtype)
        if self.method == "count":
            recipe: Recipe = [Channel(lambda values: nonzero(values).astype(np.int64))], lambda counts: counts
        elif self.method in ("min", "max"):
            recipe = _extreme(self.method == "min", source.spec, source.shape[axis])
        elif dtype.kind in "iu":
            recipe = _integer_sum(source.spec.dtype, dtype)
        else:
            recipe = _float_sum(dtype, source.shape[axis] if self.method == "mean" else 1)
        return reduce(source, axis, *recipe, dtype)

    def _skipping_gaps(self, source: Source, axis: int, dtype: DType) -> Source:
        """As in xarray, a line of nothing but gaps sums to 0, and has no mean, min or max."""
        others = self.but(has_gaps=False)
        if self.method in ("sum", "count"):
            return others.compute(_with_gaps_filled(source, 0))
        if source.spec.sparse:
            raise UsageError("missing values are skipped only in dense arrays. Use to-dense or map replace-nan first.")
        present = Channel(lambda values: (values == values).astype(np.int64))
        if self.method == "mean":
            channel = Channel("value or zero")
        else:
            fill = np.inf if self.method == "min" else -np.inf
            channel = Channel(partial(_filled, fill), "minimum" if self.method == "min" else "maximum", fill)

        def finish(totals: Array, counts: Array) -> Array:
            xp = module_of(totals)
            totals = totals / xp.maximum(counts, 1) if self.method == "mean" else totals
            return xp.where(counts == 0, np.nan, totals).astype(dtype)

        return reduce(source, axis, [channel, present], finish, dtype)

    def _dtype(self, dtype: DType) -> DType:
        if self.method == "count":
            return np.dtype(np.int64)
        if self.method in ("min", "max") or dtype.kind in "fc":
            return dtype
        return np.dtype(np.float64 if self.method == "mean" else np.uint64 if dtype.kind == "u" else np.int64)


def _filled(fill: float, values: Array) -> Array:
    return module_of(values).where(values == values, values, values.dtype.type(fill))


def _with_gaps_filled(source: Source, fill: float) -> Source:
    return revalued(canonical(source), source.spec.dtype, lambda block, _: _filled(fill, block.data))


def _float_sum(dtype: DType, divisor: int) -> Recipe:
    def finish(sums: Array) -> Array:
        with np.errstate(all="ignore"):
            exact = sums / divisor if divisor != 1 else sums
        result = convert(exact, dtype)
        _refuse_overflow(damaged(exact, result), dtype)
        return result

    return [Channel("value")], finish


def _integer_sum(given: DType, dtype: DType) -> Recipe:
    exact = Channel(lambda values: values.astype(dtype))
    if given.itemsize < 8:
        return [exact], lambda sums: sums

    def finish(sums: Array, estimates: Array) -> Array:
        _refuse_overflow(wrapped(sums, estimates), dtype)
        return sums

    return [exact, Channel("value")], finish


def _extreme(least: bool, spec: Spec, length: int) -> Recipe:
    dtype = spec.dtype
    low, high = (False, True) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    extreme = Channel(lambda values: values, "minimum" if least else "maximum", high if least else low)
    if not spec.sparse:
        return [extreme], lambda extremes: extremes

    def with_zeros(extremes: Array, stored: Array) -> Array:
        xp = module_of(extremes)
        return xp.where(stored < length, getattr(xp, extreme.fold)(extremes, dtype.type(0)), extremes)

    return [extreme, Channel(lambda values: module_of(values).ones(values.shape, np.int64))], with_zeros


def _refuse_overflow(wrong: Array | None, dtype: DType) -> None:
    if wrong is not None and bool(wrong.any()):
        raise DataError(f"a sum does not fit {dtype}. Cast to float64 first.")
