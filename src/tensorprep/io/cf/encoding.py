"""Times, gaps and booleans as the numbers and attributes from which xarray and netCDF's readers get them back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.engine.sources.basic import Mapped, host_blocks
from tensorprep.io.cf.attributes import DEFAULT_FILLS, FILL_VALUE, find_bounded
from tensorprep.io.cf.restoring import packing_of
from tensorprep.io.cf.times import NANOSECONDS, NAT, PROLEPTIC, RESOLUTIONS, TIME_UNITS, TimeUnit
from tensorprep.io.packing import repack
from tensorprep.model.attributes import FILL_VALUES, Attributes
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    TEXT,
    DType,
    is_bool,
    is_datetime,
    is_float,
    is_masked,
    is_temporal,
    value_dtype,
)
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import fill_missing, missing_mask, missing_placeholder
from tensorprep.model.source import Positions, Source
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.variable import Variable

_INT8: DType = np.dtype(np.int8)
_INT64: DType = np.dtype(np.int64)
_WRITTEN_UNITS = [unit for unit in TIME_UNITS if unit.code != "W"]
_FILL_CANDIDATES = 16


def encode(bundle: Bundle, *, is_netcdf: bool) -> Bundle:
    """Return the bundle with each array in the form that it was stored in, or else in one made for it."""
    times = _encode_all_times(bundle, is_netcdf)
    others = {}
    for key, source in bundle.arrays.items():
        if source.spec.dense and not is_temporal(source.spec.dtype) and not packing_of(bundle.variables[key]):
            with error_context(f"'{key}'"):
                others[key] = _encode_gaps(bundle.variables[key], is_netcdf)
    return repack(bundle.with_variables({**times, **others}), is_netcdf=is_netcdf)


def _with_numbers(variable: Variable, numbers: Source, attrs: Attributes) -> Variable:
    return variable.replace(data=numbers, attrs={**variable.attrs, **attrs}, packed=None)


def _map(source: Source, dtype: DType, function: Callable[[Array], Array]) -> Source:
    def change(block: Block, _: Positions) -> Block:
        return Dense(function(to_host(block.data)).astype(dtype, copy=False))

    return Mapped(source, source.spec.replace(dtype=dtype), change, elementwise=True)


def _flat_values(source: Source) -> Iterator[Array]:
    return (np.ravel(block.data) for block in host_blocks(source.flat() or source))


def _encode_all_times(bundle: Bundle, is_netcdf: bool) -> dict[str, Variable]:
    """Return the times that have no stored form, as counts. A coordinate and its bounds must share their unit."""
    owners = find_bounded(bundle)
    families: dict[str, dict[str, Variable]] = {}
    for key, source in bundle.arrays.items():
        is_stored_as_time = source.stored_as and source.stored_as.format == "zarr" and not is_netcdf
        if source.spec.dense and is_temporal(source.spec.dtype) and not is_stored_as_time:
            families.setdefault(owners.get(key, key), {})[key] = bundle.variables[key]
    encoded: dict[str, Variable] = {}
    for owner, family in families.items():
        if all(map(packing_of, family.values())):
            continue
        with error_context(f"'{owner}'"):
            unit, has_gaps = _survey_times([each.source for each in family.values()])
        encoded |= {key: _encode_times(each, unit, has_gaps) for key, each in family.items()}
    return encoded


def _survey_times(sources: list[Source]) -> tuple[TimeUnit, bool]:
    """Return the longest unit that counts all these times exactly, and whether any is missing."""
    units, has_gaps = _WRITTEN_UNITS, False
    for source in sources:
        code = _find_countable_code(source.spec.dtype)
        for times in _flat_values(_in_unit(source, code)):
            gaps = np.isnat(times)
            divisor = int(np.gcd.reduce(times[~gaps].view(np.int64))) * NANOSECONDS[code]
            units = [unit for unit in units if divisor % unit.nanoseconds == 0]
            has_gaps |= bool(gaps.any())
    return units[0], has_gaps


def _find_countable_code(dtype: DType) -> str:
    """Return NumPy's unit of a type, or the nearest one that CF has."""
    code = np.datetime_data(dtype)[0]
    if code in NANOSECONDS:
        return code
    if code not in ("Y", "M"):
        return "ns"
    if not is_datetime(dtype):
        raise UsageError(f"{dtype} has no fixed length, as CF durations must.", hint="Cast it to int64 first.")
    return "D"


def _in_unit(source: Source, code: str) -> Source:
    return convert_dtype(source, np.dtype(f"{source.spec.dtype.char}8[{code}]"))


def _encode_times(variable: Variable, unit: TimeUnit, has_gaps: bool) -> Variable:
    attrs: dict[str, Any]
    if is_datetime(variable.spec.dtype):
        attrs = {"units": f"{unit.name} since 1970-01-01 00:00:00", "calendar": PROLEPTIC}
    else:
        code = np.datetime_data(variable.spec.dtype)[0]
        attrs = {"units": unit.name, "dtype": f"timedelta64[{code if code in RESOLUTIONS else 's'}]"}
    if has_gaps:
        attrs[FILL_VALUE] = np.array([NAT], np.int64)
    counts = _map(_in_unit(variable.source, unit.code), _INT64, lambda times: times.view(np.int64))
    return _with_numbers(variable, counts, attrs)


def _encode_gaps(variable: Variable, is_netcdf: bool) -> Variable:
    source, spec = variable.source, variable.spec
    if is_masked(spec.dtype) or (is_netcdf and _would_be_misread(source)):
        return _encode_integers(variable, is_netcdf)
    if not spec.nullable or any(name in variable.attrs for name in FILL_VALUES):
        return variable
    if is_float(spec.dtype):
        return _with_numbers(variable, source, {FILL_VALUE: np.full(1, np.nan, spec.dtype)})
    if spec.dtype == TEXT and any(missing_mask(values).any() for values in _flat_values(source)):
        placeholder = missing_placeholder(spec.categories)
        spelled = _map(source, TEXT, lambda values: fill_missing(values, placeholder))
        return _with_numbers(variable, spelled, {"missing_value": placeholder})
    return variable


def _would_be_misread(source: Source) -> bool:
    """Return whether netCDF lacks the type, or could take one of these integers for its default fill value."""
    dtype = source.spec.dtype
    is_untouched = source.stored_as and source.stored_as.format == "h5"
    return is_bool(dtype) or (dtype in DEFAULT_FILLS and not is_float(dtype) and not is_untouched)


def _encode_integers(variable: Variable, is_netcdf: bool) -> Variable:
    """Return integers or booleans with a fill value that none of them has, if they need one."""
    source, plain = variable.source, value_dtype(variable.spec.dtype)
    dtype = _INT8 if is_bool(plain) else plain
    unused, has_gaps = _list_fill_candidates(dtype), False
    for values in _flat_values(source):
        gaps = missing_mask(values)
        unused = unused[~np.isin(unused, _near_limits(fill_missing(values)[~gaps].astype(dtype, copy=False)))]
        has_gaps |= bool(gaps.any())
    holds_default = is_netcdf and dtype in DEFAULT_FILLS and DEFAULT_FILLS[dtype] not in unused
    if not has_gaps and not holds_default:
        if is_netcdf and is_bool(plain):
            return _with_numbers(variable, _map(source, dtype, fill_missing), {"dtype": "bool"})
        return _with_numbers(variable, convert_dtype(source, plain), {})
    if not len(unused):
        if dtype.itemsize == 8:
            raise DataError(f"it leaves no value near the limits of {dtype} to mark gaps.", hint="Fill them first.")
        dtype = np.dtype(f"i{2 * dtype.itemsize}")
        unused = _list_fill_candidates(dtype)
    numbers = _map(source, dtype, lambda values: np.where(missing_mask(values), unused[0], fill_missing(values)))
    return _with_numbers(variable, numbers, {FILL_VALUE: unused[:1]})


def _list_fill_candidates(dtype: DType) -> Array:
    """Return the values near the limits of an integer type, after netCDF's default."""
    limits = np.iinfo(dtype)
    lowest = range(limits.min, limits.min + _FILL_CANDIDATES) if limits.min else ()
    default = [int(DEFAULT_FILLS[dtype])] if dtype in DEFAULT_FILLS else []
    return np.array([*default, *lowest, *range(limits.max, limits.max - _FILL_CANDIDATES, -1)], dtype)


def _near_limits(values: Array) -> Array:
    limits = np.iinfo(values.dtype)
    return values[(values < limits.min + _FILL_CANDIDATES) | (values > limits.max - _FILL_CANDIDATES)]
