"""The elementwise ops: `cast` and `map`."""

from __future__ import annotations

import math

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.casting import exact_scalar
from tensorprep.backend.masks import first_true
from tensorprep.engine.executors.elementwise import cast, count_time_units, map_elements
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.packing import find_masked_column, has_missing_values
from tensorprep.engine.runtime.context import note
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    DType,
    float_dtype,
    format_dtype,
    is_complex,
    is_floating,
    is_inexact,
    is_integer,
    is_narrow_float,
    is_temporal,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.ops.base.array_op import ArrayOp, Effect, note_dtype
from tensorprep.ops.base.kinds import ANY_DTYPE, FLAG, NUMBER, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.expressions.functions import apply_function
from tensorprep.ops.shared.operands import to_comparable, value_range

_OPTIONS = {
    "log1p": (),
    "scale": ("factor",),
    "clip": ("min", "max"),
    "binarize": ("threshold",),
    "replace-nan": ("value",),
}


class Cast(ArrayOp):
    """Change the dtype, refusing to change a value.

    A float may round to a narrower float. Overflow, wrap-around, a lost fraction and a changed integer are refused.
    Duplicate entries are summed first where the new type would change their sum. Dates and durations become counts of
    their unit.
    """

    name = "cast"
    group = "Shape and type"
    example = "images.npz --key labels --dtype uint8 -o out/images.npz"
    takes_narrow_floats = True

    dtype: DType = param(ANY_DTYPE, "The new type, such as float32 or bfloat16.", main=True)
    lossy: bool = param(
        FLAG, "Allow values to change: integers wrap; floats truncate and saturate; NaN gives 0.", False
    )
    only: str | None = param(
        choice("floating", "integer"), "Cast only plain arrays of this kind, among all or those of --key.", None
    )

    def select_keys(self, bundle: Bundle) -> list[str]:
        if self.only is None:
            return super().select_keys(bundle)
        is_wanted = is_floating if self.only == "floating" else is_integer
        keys = [key for key in bundle.matching(self.key) or bundle.arrays if is_wanted(bundle.arrays[key].spec.dtype)]
        keys = [key for key in keys if not (bundle.arrays[key].spec.categories or find_masked_column(bundle, key))]
        if not keys and self.as_:
            raise UsageError(f"there is no {self.only} array to store as '{self.as_}'.")
        return keys

    def run_bundle(self, bundle: Bundle) -> Bundle:
        if not self.select_keys(bundle):
            note(f"there is no {self.only} array, so nothing is cast.")
        return super().run_bundle(bundle)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        dtype = bundle.arrays[key].spec.dtype
        widens = is_integer(dtype) and is_integer(self.dtype) and np.can_cast(dtype, self.dtype)
        if widens and "_Unsigned" not in bundle.attrs.get(key, {}):
            return Effect.MOVES
        return Effect.CHANGES if self.lossy else Effect.CONVERTS

    def plan(self, spec: Spec) -> Spec:
        if not (is_temporal(spec.dtype) or is_narrow_float(spec.dtype)):
            spec.require_numbers()
        if is_narrow_float(self.dtype) and (spec.sparse or is_temporal(spec.dtype)):
            raise UsageError(
                f"only dense numbers can be {format_dtype(self.dtype)}, and this is {spec}.",
                hint="Use to-dense first, or cast to float16." if spec.sparse else "",
            )
        return spec.replace(dtype=self.dtype, nnz=None)

    def run(self, source: Source) -> Source:
        if is_temporal(source.spec.dtype):
            return count_time_units(source, self.dtype, lossy=self.lossy)
        return cast(source, self.dtype, lossy=self.lossy)


class Map(ArrayOp):
    """Apply a function to every value.

    log1p and scale turn integers into float32, or float64 from 64 bits; the others keep the dtype. A function that
    would fill a sparse array's zeros is refused.
    """

    name = "map"
    group = "Values"
    example = "images.npz scale --factor 1/255 --key images -o out/images.npz"

    function: str = param(choice(*_OPTIONS), "The function.", main=True, positional=True, alias="method")
    factor: float | None = param(NUMBER, "For scale: what to multiply by.", None)
    min: float | None = param(NUMBER, "For clip: the least value.", None)
    max: float | None = param(NUMBER, "For clip: the greatest value.", None)
    threshold: float | None = param(NUMBER, "For binarize: values above it give 1, the rest 0. [default: 0]", None)
    value: float | None = param(NUMBER, "For replace-nan: what NaN becomes. [default: 0]", None)

    keeps_missing = False

    def for_array(self, bundle: Bundle, key: str) -> Map:
        return self.replace(keeps_missing=has_missing_values(bundle, key))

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

    def plan(self, spec: Spec) -> Spec:
        spec.require_numbers()
        if is_complex(spec.dtype) and self.function in ("clip", "binarize"):
            raise UsageError(f"{self.function} needs real numbers.")
        dtype = float_dtype(spec.dtype) if self.function in ("log1p", "scale") else spec.dtype
        with np.errstate(all="ignore"):
            of_zero = self._apply(np.zeros(1, spec.dtype), dtype)[0]
        if spec.sparse and of_zero != 0:
            raise UsageError(
                f"{self.function} would turn every zero into {of_zero}.", hint="Use to-dense first, if that is meant."
            )
        return spec.replace(dtype=dtype, nnz=None)

    def run(self, source: Source) -> Source:
        result = self.plan(source.spec)
        note_dtype(source.spec, result)
        return map_elements(to_canonical(source), result.dtype, lambda values: self._apply(values, result.dtype))

    def _apply(self, values: Array, dtype: DType) -> Array:
        if self.function == "log1p":
            return _log1p(values, dtype)
        if self.function == "scale":
            wide = values.astype(np.promote_types(dtype, np.float64), copy=False)
            return apply_function("multiply", wide, float(self.factor or 0))
        if self.function == "clip":
            return _clip(values, self.min, self.max)
        if self.function == "binarize":
            above = apply_function("greater", values, to_comparable(self.threshold or 0, values.dtype))
            return _replace_nan(values, values, above) if self.keeps_missing else above
        if not is_inexact(dtype):  # replace-nan has nothing to replace
            return values
        return _replace_nan(values, exact_scalar(self.value or 0, dtype), values)


def _replace_nan(values: Array, at_nan: Array, elsewhere: Array) -> Array:
    return apply_function("where", apply_function("isnan", values), at_nan, elsewhere)


def _log1p(values: Array, dtype: DType) -> Array:
    if not is_complex(dtype) and (position := first_true(values <= -1)) is not None:
        raise DataError(f"log1p of {to_host(values).flat[position]} is not finite.", hint="Clip the values first.")
    return apply_function("log1p", values.astype(dtype, copy=False))


def _clip(values: Array, low: float | None, high: float | None) -> Array:
    """Clip the values. A bound beyond the range of their dtype changes nothing."""
    least, greatest = value_range(values.dtype)
    if low is not None and low > least:
        values = apply_function("maximum", values, exact_scalar(low, values.dtype))
    if high is not None and high < greatest:
        values = apply_function("minimum", values, exact_scalar(high, values.dtype))
    return values
