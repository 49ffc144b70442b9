"""`normalize`."""

from __future__ import annotations

import numpy as np

from tensorprep.backend.arrays import module_of
from tensorprep.backend.casting import float_dtype
from tensorprep.engine.broadcast import from_block, from_whole
from tensorprep.engine.cache import rereadable
from tensorprep.engine.entries import canonical
from tensorprep.engine.reduce import Channel, fold_block, totals, within_blocks
from tensorprep.engine.values import revalued
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.spec import DType, Spec
from tensorprep.model.tensors import Array
from tensorprep.ops.base.array_op import AxisOp, note_dtype, note_summed_axis
from tensorprep.ops.base.graph_op import lone_graph, require_square
from tensorprep.ops.base.kinds import AXIS, FLAG, NUMBER, choice
from tensorprep.ops.base.op import param

_NORMS = {"l1": Channel("magnitude"), "l2": Channel("square"), "sum": Channel("value")}
_ONLY_DRIFT = 1e-6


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

    def chosen(self, bundle: Bundle) -> list[str]:
        return (not self.key and self.method == "symmetric" and lone_graph(bundle)) or super().chosen(bundle)

    def default_axis(self) -> int:
        return 0 if self.method == "standardize" else -1

    def for_array(self, bundle: Bundle, key: str) -> Normalize:
        if self.method in _NORMS:
            note_summed_axis(self.axis, "scaled")
        return self if self.method == "symmetric" else super().for_array(bundle, key)

    def result(self, spec: Spec) -> Spec:
        spec.require_numbers()
        self.along(spec)
        if self.method == "symmetric":
            require_square(spec)
        if self.method not in _NORMS and spec.dtype.kind == "c":
            raise UsageError(f"{self.method} needs real numbers.")
        if self.method == "standardize" and spec.sparse and not self.keep_mean:
            raise UsageError("subtracting the mean would fill the zeros. Add --keep-mean, or use to-dense first.")
        return spec.but(dtype=float_dtype(spec.dtype), nnz=None)

    def compute(self, source: Source) -> Source:
        result, axis = self.result(source.spec), self.along(source.spec)
        note_dtype(source.spec, result)
        source = canonical(source)
        if self.method in _NORMS and within_blocks(source.spec, axis):
            return revalued(
                source, result.dtype, lambda block, _: self._divided(block, self._local(block, axis), result.dtype)
            )
        source = rereadable(source)
        if self.method == "symmetric":
            return _by_degree(source, result.dtype)
        if self.method == "standardize":
            return self._standardized(source, axis, result.dtype)
        divisors = self._divisors(totals(source, axis, [_NORMS[self.method]])[0])
        return revalued(
            source, result.dtype, lambda b, rows: self._divided(b, from_whole(divisors, b, rows, axis), result.dtype)
        )

    def _divisors(self, sums: Array) -> Array:
        _require_finite(sums)
        return (module_of(sums).sqrt(sums) if self.method == "l2" else sums) / self.target

    def _local(self, block: Block, axis: int) -> Array:
        return from_block(self._divisors(fold_block(block, axis, _NORMS[self.method])), block, axis)

    def _divided(self, block: Block, divisors: Array, dtype: DType) -> Array:
        xp = module_of(block.data)
        if bool((zero := divisors == 0).any()):
            if bool((zero & (block.data != 0)).any()):
                raise DataError(
                    f"a row's {self.method} is 0 though its values are not, so it cannot be scaled. Try l1."
                )
            divisors = xp.where(zero, 1, divisors)
        return xp.divide(block.data, divisors, out=xp.empty(block.data.shape, dtype), casting="same_kind")

    def _standardized(self, source: Source, axis: int, dtype: DType) -> Source:
        length = max(source.shape[axis], 1)
        counting = Channel(lambda values: (values != 0).astype(np.int64))
        sums, *nonzero = totals(source, axis, [Channel("value"), *([counting] if self.keep_mean else [])])
        _require_finite(sums)
        xp, means = module_of(sums), sums / length

        def deviations(block: Block, rows: Positions) -> Array:
            centred = block.data - from_whole(means, block, rows, axis)
            return xp.where(block.data != 0, centred, 0) if self.keep_mean else centred

        # Zeros are counted apart, so that dense and sparse input give the same sums.
        drift, squares = totals(revalued(source, means.dtype, deviations), axis, [Channel("value"), Channel("square")])
        _require_finite(squares)
        zeros = length - nonzero[0] if nonzero else 0
        drift, squares = (drift - zeros * means) / length, (squares + zeros * means * means) / length
        # The mean was rounded, so even a constant column deviates from it, by the same drift throughout.
        variances, means = squares - drift * drift, means + drift
        spreads = xp.sqrt(xp.where(variances <= squares * _ONLY_DRIFT, 1, variances))

        def standardize(block: Block, rows: Positions) -> Array:
            return (block.data if self.keep_mean else deviations(block, rows)) / from_whole(spreads, block, rows, axis)

        return revalued(source, dtype, standardize)


def _by_degree(source: Source, dtype: DType) -> Source:
    (degrees,) = totals(source, 1, [Channel("value")])
    xp = module_of(degrees)
    _require_finite(degrees)
    if bool((degrees < 0).any()):
        raise DataError(f"node {int((degrees < 0).argmax())} has a negative degree, which has no square root.")
    factors = xp.where(degrees == 0, 0, 1 / xp.sqrt(xp.where(degrees == 0, 1, degrees)))
    return revalued(
        source, dtype, lambda b, rows: from_whole(factors, b, rows, 1) * b.data * from_whole(factors, b, rows, 0)
    )


def _require_finite(sums: Array) -> None:
    """One NaN would spread over a dense row's zeros and not over a sparse one's, and an overflow would give zeros."""
    if not bool(module_of(sums).isfinite(sums).all()):
        raise DataError("a sum is NaN or infinite. Mend the values first, with map replace-nan or map clip.")
