"""`normalize`."""

from __future__ import annotations

import numpy as np

from tensorprep.backend.arrays import array_module
from tensorprep.engine.executors.elementwise import broadcast_block_totals, broadcast_totals, map_values
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.executors.reduce import Accumulator, accumulate_totals, fold_block, reduces_within_blocks
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.long_rows import split_rows, stack_rows
from tensorprep.engine.sources.streams import has_long_rows
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import DType, float_dtype, is_complex
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.ops.base.array_op import AxisOp, note_dtype, note_summed_axis
from tensorprep.ops.base.graph_op import find_graphs, require_square
from tensorprep.ops.base.kinds import AXIS, FLAG, NUMBER, choice
from tensorprep.ops.base.op import param

_SUM = Accumulator("value")
_SQUARES = Accumulator("square")
_NONZERO_COUNT = Accumulator(lambda values: (values != 0).astype(np.int64))
_NORMS = {"l1": Accumulator("magnitude"), "l2": _SQUARES, "sum": _SUM}
_ROUNDING_SHARE = 1e-6
"""A variance below this share of the mean squared deviation comes only from the rounding of the mean."""


class Normalize(AxisOp):
    """Scale rows to a norm or a sum, scale a graph by its degrees, or standardize columns.

    symmetric is D^-1/2 A D^-1/2, with the row sums as degrees. Empty rows stay zero. Floats keep their dtype;
    integers give float32, or float64 from 64 bits.
    """

    name = "normalize"
    group = "Values"
    example = "cells.h5ad sum --target 1e4 -o out/cells.h5ad"

    method: str = param(choice(*_NORMS, "symmetric", "standardize"), "How to scale.", main=True, positional=True)
    axis: int | str | None = param(
        AXIS, "The axis summed over: 1 or genes scales each row or cell. [default: the last; 0 for standardize]", None
    )
    target: float = param(NUMBER, "The norm or sum that each row gets.", 1)
    keep_mean: bool = param(FLAG, "Standardize without subtracting the mean, so that zeros stay zero.", False)

    def validate(self) -> None:
        if not 0 < self.target < np.inf or (self.target != 1 and self.method not in _NORMS):
            raise UsageError("--target is a positive number, and goes with l1, l2 or sum.")
        if (self.keep_mean and self.method != "standardize") or (self.axis is not None and self.method == "symmetric"):
            raise UsageError("--keep-mean goes with standardize, and symmetric takes no --axis.")

    def select_keys(self, bundle: Bundle) -> list[str]:
        if self.method == "symmetric":
            return find_graphs(bundle, self.key)
        return super().select_keys(bundle)

    def default_axis(self) -> int:
        return 0 if self.method == "standardize" else -1

    def for_array(self, bundle: Bundle, key: str) -> Normalize:
        if self.method in _NORMS:
            note_summed_axis(self.axis, "scaled")
        return self if self.method == "symmetric" else super().for_array(bundle, key)

    def plan(self, spec: Spec) -> Spec:
        spec.require_numbers()
        self.along(spec)
        if self.method == "symmetric":
            require_square(spec)
        if self.method not in _NORMS and is_complex(spec.dtype):
            raise UsageError(f"{self.method} needs real numbers.")
        if self.method == "standardize" and spec.sparse and not self.keep_mean:
            raise UsageError(
                "subtracting the mean would fill the zeros.", hint="Add --keep-mean, or use to-dense first."
            )
        return spec.replace(dtype=float_dtype(spec.dtype), nnz=None)

    def run(self, source: Source) -> Source:
        result = self.plan(source.spec)
        note_dtype(source.spec, result)
        source = to_canonical(source)
        if self.method == "symmetric":
            return _scale_by_degrees(cache_unless_rereadable(source), result.dtype)
        return self._normalize(source, self.along(source.spec), result.dtype)

    def _normalize(self, source: Source, axis: int, dtype: DType) -> Source:
        if has_long_rows(source.spec):
            return self._normalize_long_rows(source, axis, dtype)
        if self.method == "standardize":
            return _standardize(source, axis, dtype, self.keep_mean)
        if reduces_within_blocks(source.spec, axis):

            def scale_block(block: Block, _: Positions) -> Array:
                divisors = self._divisors(fold_block(block, axis, _NORMS[self.method]))
                return self._divide(block.data, broadcast_block_totals(divisors, block, axis), dtype)

            return map_values(source, dtype, scale_block)
        source = cache_unless_rereadable(source)
        divisors = self._divisors(accumulate_totals(source, axis, [_NORMS[self.method]])[0])

        def scale(block: Block, rows: Positions) -> Array:
            return self._divide(block.data, broadcast_totals(divisors, block, rows, axis), dtype)

        return map_values(source, dtype, scale)

    def _normalize_long_rows(self, source: Source, axis: int, dtype: DType) -> Source:
        """Normalize each row as an array of its own. To sum over the rows, that axis is first moved to the end."""
        if axis == 0:
            last = source.spec.rank - 1
            moved = transpose(source, [*range(1, last + 1), 0])
            return transpose(self._normalize(moved, last, dtype), [last, *range(last)])
        row = split_rows(source)
        return stack_rows(
            source.spec.replace(dtype=dtype), lambda number: self._normalize(row(number), axis - 1, dtype)
        )

    def _divisors(self, sums: Array) -> Array:
        _require_finite(sums)
        norms = array_module(sums).sqrt(sums) if self.method == "l2" else sums
        return norms / self.target

    def _divide(self, values: Array, divisors: Array, dtype: DType) -> Array:
        xp = array_module(values)
        if bool((zero := divisors == 0).any()):
            if bool((zero & (values != 0)).any()):
                raise DataError(
                    f"a row's {self.method} is 0 though its values are not, so it cannot be scaled.", hint="Try l1."
                )
            divisors = xp.where(zero, 1, divisors)
        return xp.divide(values, divisors, out=xp.empty(values.shape, dtype), casting="same_kind")


def _standardize(source: Source, axis: int, dtype: DType, keep_mean: bool) -> Source:
    """Divide by the standard deviations along `axis`, after subtracting the means unless `keep_mean`."""
    length = source.shape[axis]
    if axis and not source.spec.sparse:  # each block can be done alone, so no totals of the whole array are held
        return map_values(source, dtype, lambda block, _: _standardize_block(block, axis, keep_mean))
    source = cache_unless_rereadable(source)
    sums, *counts = accumulate_totals(source, axis, [_SUM, _NONZERO_COUNT] if keep_mean else [_SUM])
    first_means = _require_finite(sums) / max(length, 1)

    def deviate(block: Block, rows: Positions) -> Array:
        return _deviations(block.data, broadcast_totals(first_means, block, rows, axis), keep_mean)

    totals = accumulate_totals(map_values(source, first_means.dtype, deviate), axis, [_SUM, _SQUARES])
    means, stds = _mean_and_std(first_means, totals, length - counts[0] if keep_mean else 0, length)

    def standardize(block: Block, rows: Positions) -> Array:
        values = block.data if keep_mean else block.data - broadcast_totals(means, block, rows, axis)
        return values / broadcast_totals(stds, block, rows, axis)

    return map_values(source, dtype, standardize)


def _standardize_block(block: Block, axis: int, keep_mean: bool) -> Array:
    """Return the standardized values of a dense block that holds all of `axis`."""
    length = block.shape[axis]

    def total(values: Array, accumulator: Accumulator) -> Array:
        return broadcast_block_totals(fold_block(Dense(values), axis, accumulator), block, axis)

    first_means = _require_finite(total(block.data, _SUM)) / max(length, 1)
    deviations = _deviations(block.data, first_means, keep_mean).astype(first_means.dtype, copy=False)
    zeros = length - total(block.data, _NONZERO_COUNT) if keep_mean else 0
    means, stds = _mean_and_std(first_means, [total(deviations, _SUM), total(deviations, _SQUARES)], zeros, length)
    return (block.data if keep_mean else block.data - means) / stds


def _deviations(values: Array, means: Array, skip_zeros: bool) -> Array:
    """Return the values less their means. Zeros can be skipped, so that dense and sparse input give the same sums."""
    if skip_zeros:
        return array_module(values).where(values != 0, values - means, 0)
    return values - means


def _mean_and_std(first_means: Array, totals: list[Array], zeros: Array, length: int) -> tuple[Array, Array]:
    """Return the means and standard deviations, by the corrected two-pass algorithm. A constant's deviation is 1.

    `totals` are the sums of the deviations from `first_means`, and of their squares, without the skipped `zeros`.
    """
    xp, (sums, squares), length = array_module(first_means), totals, max(length, 1)
    mean_error = (sums - zeros * first_means) / length
    mean_square = (_require_finite(squares) + zeros * first_means * first_means) / length
    variances = mean_square - mean_error * mean_error
    is_constant = variances <= mean_square * _ROUNDING_SHARE
    return first_means + mean_error, xp.sqrt(xp.where(is_constant, 1, variances))


def _scale_by_degrees(source: Source, dtype: DType) -> Source:
    """Return D^-1/2 A D^-1/2."""
    degrees = _require_finite(accumulate_totals(source, 1, [_SUM])[0])
    xp = array_module(degrees)
    if bool((degrees < 0).any()):
        raise DataError(f"node {int((degrees < 0).argmax())} has a negative degree, which has no square root.")
    factors = xp.where(degrees == 0, 0, 1 / xp.sqrt(xp.where(degrees == 0, 1, degrees)))

    def scale(block: Block, rows: Positions) -> Array:
        return broadcast_totals(factors, block, rows, 1) * block.data * broadcast_totals(factors, block, rows, 0)

    return map_values(source, dtype, scale)


def _require_finite(sums: Array) -> Array:
    """Return the sums if all are finite. A NaN would spread over the zeros of a dense row, and not of a sparse one."""
    if not bool(array_module(sums).isfinite(sums).all()):
        raise DataError("a sum is NaN or infinite.", hint="Fix the values first, with map replace-nan or map clip.")
    return sums
