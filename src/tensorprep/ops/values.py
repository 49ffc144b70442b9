"""The elementwise ops: `cast` and `map`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from tensorprep.backend.casting import exact_scalar
from tensorprep.backend.masks import any_true
from tensorprep.engine.executors.elementwise import (
    cast,
    convert_dtype,
    converted_spec,
    count_time_units,
    counts_to_times,
    fill_gaps,
    find_values,
    map_elements,
)
from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.long_lists import unless_long_lists
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    FLOAT64,
    DType,
    float_dtype,
    format_dtype,
    is_complex,
    is_floating,
    is_inexact,
    is_integer,
    is_lossless,
    is_masked,
    is_narrow_float,
    is_temporal,
    nullable_dtype,
    value_dtype,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import fill_missing, missing_mask, with_missing, without_gaps
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Effect, Variable
from tensorprep.model.zones import require_zone, to_local
from tensorprep.ops.base.array_op import ArrayOp, note_dtype
from tensorprep.ops.base.kinds import ANY_DTYPE, FLAG, NUMBER, choice
from tensorprep.ops.base.op import param
from tensorprep.ops.expressions.functions import apply_function
from tensorprep.ops.shared.operands import require_time_counts, to_comparable, value_range

_OPTIONS = {
    "log1p": (),
    "scale": ("factor",),
    "clip": ("min", "max"),
    "binarize": ("threshold",),
    "replace-nan": ("value",),
}


_COUNTS = nullable_dtype(np.dtype(np.int64))
_DATE_TYPES = {f"datetime64[{unit}]" for unit in ("D", "h", "m", "s", "ms", "us", "ns")}


def _read_new_type(given: object) -> DType:
    if str(given) in _DATE_TYPES:
        return np.dtype(str(given))
    if str(given).startswith("date"):
        raise UsageError(f"'{given}' does not give a unit from D to ns.", hint="Unix timestamps are datetime64[s].")
    return ANY_DTYPE.read(given)


class Cast(ArrayOp):
    """Change the dtype, refusing to change a value.

    A float may round to a narrower float. Overflow, wrap-around, a lost fraction and a changed integer are refused.
    Duplicate entries are summed first where the new type would change their sum. Dates and durations become counts of
    --unit, or of their own. Missing values stay missing, also among integers and with --lossy.

    Whole numbers become dates as counts since 1970 of the unit in the type, as in datetime64[ms].
    """

    name = "cast"
    group = "Shape and type"
    example = "images.npz --key labels --dtype uint8 -o out/images.npz"
    takes_narrow_floats = True
    takes_masked = True
    elementwise = True

    dtype: DType = param(
        ANY_DTYPE._replace(parse=_read_new_type, convert=_read_new_type),
        "The new type, such as float32, bfloat16 or datetime64[s].",
        main=True,
    )
    lossy: bool = param(
        FLAG, "Allow values to change: integers wrap; floats truncate and saturate; NaN gives 0.", False
    )
    only: str | None = param(
        choice("floating", "integer"), "Cast only arrays of this kind, among all or those of --key.", None
    )
    unit: str | None = param(
        choice("D", "h", "m", "s", "ms", "us", "ns"), "What times are counted in. Needed for those from text.", None
    )

    zone: str | None = None
    """Of the array at hand, if it is counted in days, which begin at its own midnight."""

    def store_results(self, bundle: Bundle, results: Mapping[str, Variable]) -> Bundle:
        return super().store_results(bundle, {key: each.replace(inferred_dtype=False) for key, each in results.items()})

    def for_array(self, bundle: Bundle, key: str) -> Cast:
        if is_temporal(self.dtype):
            if self.unit:
                raise UsageError(f"--unit is for counting times, and {self.dtype} has its own.", hint="Leave it out.")
            return self
        if bundle[key].inferred_unit and self.unit is None:
            raise UsageError(
                "these times come from text, so another file's might be counted in another unit.",
                hint=f"Say which, as in --unit {np.datetime_data(bundle[key].spec.dtype)[0]}.",
            )
        if self.unit != "D":
            return self
        require_zone(bundle[key].zone, hint="Count hours, or take the parts of the date with compute.")
        return self.replace(zone=bundle[key].zone)

    def select_keys(self, bundle: Bundle) -> list[str]:
        if self.only is None:
            return super().select_keys(bundle)
        is_wanted = is_floating if self.only == "floating" else is_integer
        specs = {key: bundle[key].spec for key in bundle.matching(self.key) or bundle.arrays}
        keys = [key for key, spec in specs.items() if is_wanted(value_dtype(spec.dtype)) and not spec.categories]
        if not keys and self.as_:
            raise UsageError(f"there is no {self.only} array to store as '{self.as_}'.")
        return keys

    def run_bundle(self, bundle: Bundle) -> Bundle:
        if not self.select_keys(bundle):
            note(f"there is no {self.only} array, so nothing is cast.")
        return super().run_bundle(bundle)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        may_change = self.lossy and not is_lossless(value_dtype(bundle[key].spec.dtype), self.dtype)
        return Effect.CHANGES if may_change else Effect.CONVERTS

    def plan(self, spec: Spec) -> Spec:
        if is_temporal(self.dtype):
            require_time_counts(spec)
            return converted_spec(spec, self.dtype)
        if not (is_temporal(spec.dtype) or is_narrow_float(spec.dtype)):
            without_gaps(spec).require_numbers()
        if is_narrow_float(self.dtype) and (spec.sparse or is_temporal(spec.dtype)):
            raise UsageError(
                f"only dense numbers can be {format_dtype(self.dtype)}, and this is {spec}.",
                hint="Use to-dense first, or cast to float16." if spec.sparse else "",
            )
        dtype = nullable_dtype(self.dtype) if spec.nullable and not spec.sparse else self.dtype
        return converted_spec(spec, dtype).replace(nnz=None)

    def run(self, source: Source) -> Source:
        if is_temporal(self.dtype):
            return counts_to_times(
                cast(source, _COUNTS, lossy=self.lossy, remedy="To cut it off, add --lossy."), self.dtype
            )
        if not is_temporal(source.spec.dtype):
            return cast(source, self.result_spec(source.spec).dtype, lossy=self.lossy)
        if not source.spec.nullable and _has_nat(source):  # a format such as npy does not say so
            source = source.with_spec(nullable=True)
        if self.zone:
            dtype = np.promote_types(source.spec.dtype, "M8[s]")
            source = map_elements(source, dtype, partial(to_local, zone=self.zone))
        if self.unit:
            source = convert_dtype(source, np.dtype(f"{source.spec.dtype.kind}8[{self.unit}]"))
        return count_time_units(source, self.result_spec(source.spec).dtype, lossy=self.lossy)


def _has_nat(times: Source) -> bool:
    return any(np.isnat(block.data).any() for block in (times.flat() or unless_long_lists(times)).blocks())


class Map(ArrayOp):
    """Apply a function to every value.

    log1p and scale turn integers into float32, or float64 from 64 bits; the others keep the dtype. A function that
    would fill a sparse array's zeros is refused. Missing values stay missing, but replace-nan fills them, also among
    integers, which become float64 if --value has a fraction.
    """

    name = "map"
    group = "Values"
    example = "images.npz scale --factor 1/255 --key images -o out/images.npz"
    takes_masked = True
    elementwise = True

    function: str = param(choice(*_OPTIONS), "The function.", main=True, positional=True, alias="method")
    factor: float | None = param(NUMBER, "For scale: what to multiply by.", None)
    min: float | None = param(NUMBER, "For clip: the least value.", None)
    max: float | None = param(NUMBER, "For clip: the greatest value.", None)
    threshold: float | None = param(NUMBER, "For binarize: values above it give 1, the rest 0. [default: 0]", None)
    value: float | None = param(NUMBER, "For replace-nan: what NaN and missing values become. [default: 0]", None)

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
        plain = without_gaps(spec)
        plain.require_numbers()
        if is_complex(spec.dtype) and self.function in ("clip", "binarize"):
            raise UsageError(f"{self.function} needs real numbers.")
        dtype = self._result_dtype(spec.dtype)
        with np.errstate(all="ignore"):
            of_zero = self._apply(np.zeros(1, plain.dtype), value_dtype(dtype))[0]
        if spec.sparse and of_zero != 0:
            raise UsageError(
                f"{self.function} would turn every zero into {of_zero}.", hint="Use to-dense first, if that is meant."
            )
        return spec.replace(dtype=dtype, nnz=None, nullable=spec.nullable and self.function != "replace-nan")

    def _result_dtype(self, dtype: DType) -> DType:
        if self.function in ("log1p", "scale"):
            return float_dtype(dtype)
        if self.function == "replace-nan" and is_masked(dtype):
            return FLOAT64 if (self.value or 0) % 1 else value_dtype(dtype)
        return dtype

    def run(self, source: Source) -> Source:
        result = self.result_spec(source.spec)
        note_dtype(source.spec, result)
        if self.function == "replace-nan" and is_masked(source.spec.dtype):
            return fill_gaps(cast(source, nullable_dtype(result.dtype)), exact_scalar(self.value or 0, result.dtype))
        apply = self._apply_around_gaps if result.nullable else self._apply
        source = to_canonical(source)

        def change(values: Array) -> Array:
            if self.function == "log1p" and any_true(_has_no_logarithm(values)):
                _, value, place = find_values(source, _has_no_logarithm)
                raise DataError(f"log1p of {value} is not finite; it is {place}.", hint="Clip the values first.")
            return apply(values, result.dtype)

        mapped = map_elements(source, result.dtype, change, may_overflow=self.function == "scale")
        return mapped.with_spec(nullable=result.nullable)

    def _apply_around_gaps(self, values: Array, dtype: DType) -> Array:
        if is_masked(values.dtype):
            result = self._apply(fill_missing(values), value_dtype(dtype))
            return with_missing(result.astype(value_dtype(dtype)), missing_mask(values))
        result = self._apply(values, dtype)
        return _replace_nan(values, values, result) if self.function == "binarize" else result  # the others keep NaN

    def _apply(self, values: Array, dtype: DType) -> Array:
        if self.function == "log1p":
            return apply_function("log1p", values.astype(dtype, copy=False))
        if self.function == "scale":
            # The product of two float32 is exact in float64, so it would be rounded to the same.
            is_single = values.dtype == np.float32 and float(np.float32(self.factor or 0)) == self.factor
            wide = values if is_single else values.astype(np.promote_types(dtype, np.float64), copy=False)
            return apply_function("multiply", wide, float(self.factor or 0))
        if self.function == "clip":
            return _clip(values, self.min, self.max)
        if self.function == "binarize":
            return apply_function("greater", values, to_comparable(self.threshold or 0, values.dtype))
        if not is_inexact(dtype):  # replace-nan has nothing to replace
            return values
        return _replace_nan(values, exact_scalar(self.value or 0, dtype), values)


def _replace_nan(values: Array, at_nan: Array, elsewhere: Array) -> Array:
    return apply_function("where", apply_function("isnan", values), at_nan, elsewhere)


def _has_no_logarithm(values: Array) -> Array:
    if is_complex(values.dtype):
        return np.zeros(values.shape, bool)
    return (fill_missing(values) if is_masked(values.dtype) else values) <= -1


def _clip(values: Array, low: float | None, high: float | None) -> Array:
    """Clip the values. A bound beyond the range of their dtype changes nothing."""
    least, greatest = value_range(values.dtype)
    low = least if low is None else max(low, least)
    high = greatest if high is None else min(high, greatest)
    return apply_function("clip", values, exact_scalar(low, values.dtype), exact_scalar(high, values.dtype))
