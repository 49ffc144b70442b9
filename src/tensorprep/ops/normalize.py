"""`normalize`."""

from __future__ import annotations

import numpy as np

from tensorprep.backend.arrays import array_module
from tensorprep.engine.executors.elementwise import broadcast_block_totals, broadcast_totals, map_values
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.executors.reduce import Accumulator, accumulate_totals, fold_block, reduces_within_blocks
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import DType, float_dtype, is_complex
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.ops.base.array_op import AxisOp, note_dtype, note_summed_axis
from tensorprep.ops.base.graph_op import find_only_graph, require_square
from tensorprep.ops.base.kinds import AXIS, FLAG, NUMBER, choice
from tensorprep.ops.base.op import param

_NORMS = {"l1": Accumulator("magnitude"), "l2": Accumulator("square"), "sum": Accumulator("value")}
_ONLY_DRIFT = 1e-6


class Normalize(AxisOp):
    """Scale rows to a norm or a sum, scale a graph by its degrees, or standardize columns.

    symmetric is D^-1/2 A D^-1/2, with the row sums as degrees. Empty rows stay zero. Floats keep their dtype;
    integers give float32, or float64 from 64 bits.
    """

    name = "normalize"
    needs_whole_rows = True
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
        return (not self.key and self.method == "symmetric" and find_only_graph(bundle)) or super().select_keys(bundle)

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
        result, axis = self.plan(source.spec), self.along(source.spec)
        note_dtype(source.spec, result)
        source = to_canonical(source)
        if self.method in _NORMS and reduces_within_blocks(source.spec, axis):
            return map_values(
                source, result.dtype, lambda block, _: self._divided(block, self._local(block, axis), result.dtype)
            )
        source = cache_unless_rereadable(source)
        if self.method == "symmetric":
            return _by_degree(source, result.dtype)
        if self.method == "standardize":
            return self._standardized(source, axis, result.dtype)
        divisors = self._divisors(accumulate_totals(source, axis, [_NORMS[self.method]])[0])
        return map_values(
            source,
            result.dtype,
            lambda b, rows: self._divided(b, broadcast_totals(divisors, b, rows, axis), result.dtype),
        )

    def _divisors(self, sums: Array) -> Array:
        _require_finite(sums)
        return (array_module(sums).sqrt(sums) if self.method == "l2" else sums) / self.target

    def _local(self, block: Block, axis: int) -> Array:
        return broadcast_block_totals(self._divisors(fold_block(block, axis, _NORMS[self.method])), block, axis)

    def _divided(self, block: Block, divisors: Array, dtype: DType) -> Array:
        xp = array_module(block.data)
        if bool((zero := divisors == 0).any()):
            if bool((zero & (block.data != 0)).any()):
                raise DataError(
                    f"a row's {self.method} is 0 though its values are not, so it cannot be scaled.", hint="Try l1."
                )
            divisors = xp.where(zero, 1, divisors)
        return xp.divide(block.data, divisors, out=xp.empty(block.data.shape, dtype), casting="same_kind")

    def _standardized(self, source: Source, axis: int, dtype: DType) -> Source:
        length = max(source.shape[axis], 1)
        counting = Accumulator(lambda values: (values != 0).astype(np.int64))
        sums, *nonzero = accumulate_totals(
            source, axis, [Accumulator("value"), *([counting] if self.keep_mean else [])]
        )
        _require_finite(sums)
        xp, means = array_module(sums), sums / length

        def deviations(block: Block, rows: Positions) -> Array:
            centred = block.data - broadcast_totals(means, block, rows, axis)
            return xp.where(block.data != 0, centred, 0) if self.keep_mean else centred

        # Zeros are counted apart, so that dense and sparse input give the same sums.
        drift, squares = accumulate_totals(
            map_values(source, means.dtype, deviations), axis, [Accumulator("value"), Accumulator("square")]
        )
        _require_finite(squares)
        zeros = length - nonzero[0] if nonzero else 0
        drift, squares = (drift - zeros * means) / length, (squares + zeros * means * means) / length
        # The mean was rounded, so even a constant column deviates from it, by the same drift throughout.
        variances, means = squares - drift * drift, means + drift
        spreads = xp.sqrt(xp.where(variances <= squares * _ONLY_DRIFT, 1, variances))

        def standardize(block: Block, rows: Positions) -> Array:
            return (block.data if self.keep_mean else deviations(block, rows)) / broadcast_totals(
                spreads, block, rows, axis
            )

        return map_values(source, dtype, standardize)


def _by_degree(source: Source, dtype: DType) -> Source:
    (degrees,) = accumulate_totals(source, 1, [Accumulator("value")])
    xp = array_module(degrees)
    _require_finite(degrees)
    if bool((degrees < 0).any()):
        raise DataError(f"node {int((degrees < 0).argmax())} has a negative degree, which has no square root.")
    factors = xp.where(degrees == 0, 0, 1 / xp.sqrt(xp.where(degrees == 0, 1, degrees)))
    return map_values(
        source,
        dtype,
        lambda b, rows: broadcast_totals(factors, b, rows, 1) * b.data * broadcast_totals(factors, b, rows, 0),
    )


def _require_finite(sums: Array) -> None:
    """One NaN would spread over a dense row's zeros and not over a sparse one's, and an overflow would give zeros."""
    if not bool(array_module(sums).isfinite(sums).all()):
        raise DataError("a sum is NaN or infinite.", hint="Mend the values first, with map replace-nan or map clip.")
