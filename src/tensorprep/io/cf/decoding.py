"""Stored numbers as the values that they stand for: scaled and shifted, with gaps, or as times. xarray is the model."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.sources.basic import Mapped, SelectedRows, Streamed, load_values
from tensorprep.io.cf.times import NAT, TimeScale, read_duration_unit, read_time_scale
from tensorprep.model.attributes import (
    FILL_VALUES,
    PACKING,
    RANGES,
    UNITS,
    Attributes,
    read_attribute,
    read_text_attribute,
    without_keys,
)
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import DType, is_float, is_integer, is_integer_or_float, is_masked, masked_dtype
from tensorprep.model.errors import DataError, FileError
from tensorprep.model.missing import with_missing
from tensorprep.model.source import Access, Positions, Source
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.variable import Variable

FILL_VALUE = "_FillValue"
DEFAULT_FILLS: dict[DType, Any] = {
    fill.dtype: fill
    for fill in (
        np.int16(-32767),
        np.uint16(65535),
        np.int32(-2147483647),
        np.uint32(4294967295),
        np.int64(-9223372036854775806),
        np.uint64(18446744073709551614),
        np.float32(9.969209968386869e36),
        np.float64(9.969209968386869e36),
    )
}
"""What netCDF stores where nothing was written. By its guide, every value of a byte counts as data."""
_SAMPLE_SIZE = 1 << 16


@dataclass(frozen=True)
class Packing:
    """How the stored numbers of an array become its values. Arrays of equal packing can be joined as they are stored."""

    stored: DType
    numbers: DType
    """The stored type, with the sign that `_Unsigned` gives it."""
    scale: Any = None
    offset: Any = None
    fills: tuple[Any, ...] = ()
    """The numbers that stand for a gap, besides NaN."""
    has_default_fill: bool = False
    """Whether netCDF's default for the type is a gap too, though no attribute says so."""
    time: TimeScale | None = None
    inherited: tuple[tuple[str, str], ...] = ()
    """The units and calendar that it has only as the `bounds` of another array."""

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def attribute_names(self) -> tuple[str, ...]:
        """The attributes that are true of the stored numbers only."""
        if self.time:
            return (*PACKING, *RANGES, *UNITS, "dtype")
        return (*PACKING, *RANGES) if self.is_scaled or self.numbers != self.stored else PACKING

    @property
    def scaled_dtype(self) -> DType:
        """The type of the numbers once they are scaled, as xarray chooses it."""
        if not self.is_scaled:
            return self.numbers
        factors = {each.dtype for each in (self.scale, self.offset) if each is not None}
        is_narrow = self.numbers.itemsize <= (2 if is_integer(self.numbers) else 4)
        is_single = is_narrow and self.scale is not None and factors == {np.dtype(np.float32)}
        return np.dtype(np.float32 if is_single else np.float64)

    def find_fills(self, stored: Array) -> Array:
        gaps = np.zeros(stored.shape, bool)
        for fill in self.fills:
            gaps |= stored.view(self.numbers) == fill
        if self.has_default_fill:
            gaps |= stored == DEFAULT_FILLS[self.stored]
        return gaps

    def to_numbers(self, stored: Array) -> Array:
        """Return the scaled numbers, in which the fill values are not yet gaps."""
        numbers = stored.view(self.numbers).astype(self.scaled_dtype, copy=self.is_scaled)
        with np.errstate(over="ignore"):  # a fill value may be huge
            if self.scale is not None:
                numbers *= self.scale
            if self.offset is not None:
                numbers += self.offset
        return numbers

    def to_counts(self, stored: Array) -> tuple[Array, Array]:
        """Return the counts of a time, and where it is missing."""
        counts, gaps = self.to_numbers(stored), self.find_fills(stored)
        if is_float(counts.dtype):
            counts = counts.astype(np.float64, copy=False)
        return counts, gaps | (counts != counts) | (counts == NAT)


class _Sample(NamedTuple):
    values: Array
    is_whole: bool


def decode_variables(bundle: Bundle, *, is_netcdf: bool) -> dict[str, Variable]:
    """Return the variables whose stored numbers are not simply their values, decoded."""
    owners, decoded = find_bounded(bundle), {}
    for key, variable in bundle.variables.items():
        if variable.packed or not _holds_plain_numbers(variable):
            continue
        where = f"'{key}' in {bundle.origin}" if bundle.origin else f"'{key}'"
        owner = bundle.variables[owners[key]].attrs if key in owners else {}
        try:
            packing = _read_packing(variable, owner, where, is_netcdf)
        except FileError as error:
            damaged = Streamed(variable.spec, partial(_raise, error))
            decoded[key] = _with_values(variable, damaged, Packing(variable.spec.dtype, variable.spec.dtype))
        else:
            decoded[key] = _decode(variable, packing, where)
    return decoded


def find_bounded(bundle: Bundle) -> dict[str, str]:
    """Return, for the key of each array of cell bounds, the key of the coordinate that names it."""
    return {
        posixpath.join(posixpath.dirname(key), name): key
        for key, variable in bundle.variables.items()
        for attribute in ("bounds", "climatology")
        if (name := read_text_attribute(variable.attrs, attribute))
    }


def _holds_plain_numbers(variable: Variable) -> bool:
    if not isinstance(variable.data, Source):
        return False
    spec = variable.spec
    return spec.layout == "dense" and is_integer_or_float(spec.dtype) and not spec.categories


def _raise(error: FileError) -> NoReturn:
    raise error


def _read_packing(variable: Variable, owner: Attributes, where: str, is_netcdf: bool) -> Packing:
    attrs, stored = variable.attrs, variable.spec.dtype
    numbers, unsigned = stored, (read_text_attribute(attrs, "_Unsigned") or "").lower()
    if is_integer(stored) and unsigned in ("true", "false"):
        numbers = np.dtype(f"{'u' if unsigned == 'true' else 'i'}{stored.itemsize}")
    fills = [fill for name in FILL_VALUES for fill in _read_numbers(attrs, name, where) if fill == fill]
    if numbers != stored or is_float(numbers):
        with np.errstate(all="ignore"):
            fills = [fill.astype(numbers) for fill in fills]
    inherited = {name: text for name in UNITS if name not in attrs and (text := read_text_attribute(owner, name))}
    time = read_time_scale({**inherited, **attrs})
    return Packing(
        stored,
        numbers,
        scale=_read_factor(attrs, "scale_factor", where),
        offset=_read_factor(attrs, "add_offset", where),
        fills=tuple(dict.fromkeys(fills)),
        has_default_fill=is_netcdf and FILL_VALUE not in attrs and numbers == stored and stored in DEFAULT_FILLS,
        time=time,
        inherited=tuple(inherited.items()) if time else (),
    )


def _read_numbers(attrs: Attributes, name: str, where: str) -> list[Any]:
    if name not in attrs:
        return []
    numbers = np.ravel(read_attribute(attrs, name))
    if not is_integer_or_float(numbers.dtype):
        raise FileError(f"the {name} of {where} is {numbers.tolist()}, not a number.", hint="Correct that attribute.")
    return list(numbers)


def _read_factor(attrs: Attributes, name: str, where: str) -> Any:
    numbers = _read_numbers(attrs, name, where)
    if len(numbers) > 1:
        raise FileError(f"the {name} of {where} has {len(numbers)} numbers, not one.", hint="Correct that attribute.")
    return numbers[0] if numbers else None


def _decode(variable: Variable, packing: Packing, where: str) -> Variable:
    """Return the variable with its values. A sample of them settles what the attributes leave open of their type."""
    source, is_exact = variable.source, is_integer(packing.scaled_dtype)
    is_nullable = source.spec.nullable or any(name in variable.attrs for name in FILL_VALUES)
    needs_sample = packing.has_default_fill or packing.time or (is_exact and packing.fills)
    sample = _take_sample(source) if needs_sample else _Sample(np.zeros(0, packing.stored), is_whole=False)
    if packing.has_default_fill:
        is_nullable |= bool((sample.values != sample.values).any())
        if sample.is_whole and DEFAULT_FILLS[packing.stored] not in sample.values:
            packing = replace(packing, has_default_fill=False)
    if packing.time and (dtype := _choose_time_dtype(variable, packing, sample)):
        return _with_values(variable, _map(source, dtype, partial(_to_times, packing, dtype, where)), packing)
    packing = replace(packing, time=None, inherited=())
    if is_exact:
        is_nullable = packing.find_fills(sample.values).any() or (bool(packing.fills) and not sample.is_whole)
        dtype = masked_dtype(packing.numbers) if is_nullable else packing.numbers
        decode = partial(_to_integers, packing, dtype, where)
    else:
        is_nullable |= packing.has_default_fill
        dtype, decode = packing.scaled_dtype, partial(_to_floats, packing)
    if packing != Packing(packing.stored, packing.stored):
        return _with_values(variable, _map(source, dtype, decode, is_nullable), packing)
    if is_nullable:  # its gaps are NaN as they are stored
        source = source.with_spec(nullable=True)
    has_attributes = any(name in variable.attrs for name in PACKING)
    return _with_values(variable, source, packing) if has_attributes else variable.replace(data=source)


def _with_values(variable: Variable, values: Source, packing: Packing) -> Variable:
    packed = Variable(variable.data, attrs=variable.attrs, encoding=packing)
    return variable.replace(data=values, attrs=without_keys(variable.attrs, packing.attribute_names), packed=packed)


def _take_sample(source: Source) -> _Sample:
    """Return the stored numbers of a small array, and those at both ends of a large one."""
    size, half = source.spec.cells or 0, _SAMPLE_SIZE // 2
    try:
        if size <= _SAMPLE_SIZE:
            return _Sample(load_values(source).ravel(), is_whole=True)
        flat = source if source.spec.rank == 1 else source.flat()
        if flat and flat.access > Access.STREAM:
            ends = [load_values(SelectedRows(flat, range(start, start + half))) for start in (0, size - half)]
            return _Sample(np.concatenate(ends), is_whole=False)
    except (FileError, DataError):
        pass  # it is raised again if the values are needed
    return _Sample(np.zeros(0, source.spec.dtype), is_whole=False)


def _choose_time_dtype(variable: Variable, packing: Packing, sample: _Sample) -> DType | None:
    assert packing.time
    counts, gaps = packing.to_counts(sample.values)
    finest = read_duration_unit(variable.attrs) or "ns"
    if gaps.all():
        return np.dtype(f"{'m' if packing.time.origin is None else 'M'}8[ns]")
    least, most = counts[~gaps].min().item(), counts[~gaps].max().item()
    return packing.time.choose_dtype(least, most, finest) or packing.time.choose_dtype(least, most)


def _map(source: Source, dtype: DType, decode: partial[Array], is_nullable: bool = True) -> Source:
    def decode_block(block: Block, _: Positions) -> Block:
        stored = to_host(block.data)
        return Dense(decode(np.atleast_1d(stored)).reshape(stored.shape))

    spec = source.spec.replace(dtype=dtype, nullable=bool(is_nullable))
    return Mapped(source, spec, decode_block, growth=spec.itemsize / source.spec.itemsize, elementwise=True)


def _to_floats(packing: Packing, stored: Array) -> Array:
    numbers, gaps = packing.to_numbers(stored), packing.find_fills(stored)
    return np.where(gaps, np.nan, numbers) if gaps.any() else numbers


def _to_integers(packing: Packing, dtype: DType, where: str, stored: Array) -> Array:
    numbers, gaps = packing.to_numbers(stored), packing.find_fills(stored)
    if is_masked(dtype):
        return with_missing(numbers, gaps)
    if gaps.any():
        fill = stored[gaps][0]
        raise DataError(
            f"{where} holds {fill}, which is netCDF's default fill value, but it has no _FillValue.",
            hint=f"Give it that attribute, as with ncatted: {fill} if these are gaps, and another number if not.",
        )
    return numbers


def _to_times(packing: Packing, dtype: DType, where: str, stored: Array) -> Array:
    assert packing.time
    counts, gaps = packing.to_counts(stored)
    present, times = counts[~gaps], np.full(stored.shape, "NaT", dtype)
    for count in (present.min().item(), present.max().item()) if present.size else ():
        if not packing.time.holds(dtype, count, count):
            raise DataError(
                f"{where} holds the count {count}, which is out of the range of its other times, {dtype}.",
                hint="If that stands for a gap, name it in the attribute missing_value.",
            )
    times[~gaps] = packing.time.to_times(present, dtype)
    return times
