"""`map`."""

from __future__ import annotations

import math

import numpy as np

from tensorprep.backend.arrays import module_of, to_host
from tensorprep.backend.casting import exact_scalar, float_dtype
from tensorprep.backend.coordinates import first_true
from tensorprep.engine.entries import canonical
from tensorprep.engine.packing import has_missing_values
from tensorprep.engine.values import revalued
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import DType, Spec
from tensorprep.model.tensors import Array
from tensorprep.ops.base.array_op import ArrayOp, Effect, note_dtype
from tensorprep.ops.base.kinds import NUMBER, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.base.operands import as_bound

_OPTIONS = {
    "log1p": (),
    "scale": ("factor",),
    "clip": ("min", "max"),
    "binarize": ("threshold",),
    "replace-nan": ("value",),
}


class Map(ArrayOp):
    """Apply a function to every value.

    log1p and scale turn integers into float32, or float64 from 64 bits; the others keep the dtype. A function that
    would fill a sparse array's zeros is refused.
    """

    name = "map"
    group = "Values"
    example = "images.npz scale --factor 1/255 --key images -o out/images.npz"

    function: str = param(choice(*_OPTIONS), "The function.", main=True, positional=True)
    factor: float | None = param(NUMBER, "For scale: what to multiply by.", None)
    min: float | None = param(NUMBER, "For clip: the least value.", None)
    max: float | None = param(NUMBER, "For clip: the greatest value.", None)
    threshold: float | None = param(NUMBER, "For binarize: values above it give 1, the rest 0. [default: 0]", None)
    value: float | None = param(NUMBER, "For replace-nan: what NaN becomes. [default: 0]", None)

    has_gaps = False

    def for_array(self, bundle: Bundle, key: str) -> Map:
        return self.but(has_gaps=has_missing_values(bundle, key))

    def validate(self) -> None:
        given = [name for names in _OPTIONS.values() for name in names if getattr(self, name) is not None]
        own = _OPTIONS[self.function]
        for name in given:
            if name not in own:
                raise UsageError(f"--{name} does not go with {self.function}.")
            if math.isnan(getattr(self, name)):
                raise UsageError(f"--{name} cannot be NaN.")
        if not given and self.function in ("scale", "clip"):
            raise UsageError(f"{self.function} needs {' or '.join(f'--{name}' for name in own)}.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise UsageError(f"--min {self.min} is above --max {self.max}.")

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES if self.function in ("clip", "replace-nan") else Effect.RESCALES

    def result(self, spec: Spec) -> Spec:
        spec.require_numbers()
        if spec.dtype.kind == "c" and self.function in ("clip", "binarize"):
            raise UsageError(f"{self.function} needs real numbers.")
        dtype = float_dtype(spec.dtype) if self.function in ("log1p", "scale") else spec.dtype
        with np.errstate(all="ignore"):
            of_zero = self._values(np.zeros(1, spec.dtype), dtype)[0]
        if spec.sparse and of_zero != 0:
            raise UsageError(
                f"{self.function} would turn every zero into {of_zero}. Use to-dense first, if that is meant."
            )
        return spec.but(dtype=dtype, nnz=None)

    def compute(self, source: Source) -> Source:
        result = self.result(source.spec)
        note_dtype(source.spec, result)
        return revalued(canonical(source), result.dtype, lambda block, _: self._values(block.data, result.dtype))

    def _values(self, values: Array, dtype: DType) -> Array:
        xp = module_of(values)
        if self.function == "log1p":
            place = None if dtype.kind == "c" else first_true(values <= -1)
            if place is not None:
                raise DataError(f"log1p of {to_host(values).flat[place]} is not finite. Clip the values first.")
            return xp.log1p(values.astype(dtype, copy=False))
        if self.function == "scale":
            return values.astype(np.promote_types(dtype, np.float64), copy=False) * float(self.factor or 0)
        if self.function == "binarize":
            above = values > as_bound(self.threshold or 0, values.dtype)
            return xp.where(xp.isnan(values), values, above) if self.has_gaps else above
        if self.function == "replace-nan":
            return (
                xp.where(xp.isnan(values), exact_scalar(self.value or 0, dtype), values)
                if dtype.kind in "fc"
                else values
            )
        low, high = (0, 1) if dtype.kind == "b" else _range_of(dtype)
        if self.min is not None and self.min > low:
            values = xp.maximum(values, exact_scalar(self.min, dtype))
        return xp.minimum(values, exact_scalar(self.max, dtype)) if self.max is not None and self.max < high else values


def _range_of(dtype: DType) -> tuple[float, float]:
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-math.inf, math.inf)
