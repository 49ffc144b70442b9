"""Stored numbers as the values that they stand for: scaled and shifted, with gaps, or as times. xarray is the model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.sources.basic import Mapped, Streamed, read_rows
from tensorprep.io.cf.attributes import DEFAULT_FILLS, Packing, find_bounded, read_packing
from tensorprep.io.cf.times import read_duration_unit
from tensorprep.model.attributes import FILL_VALUES, PACKING, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, DType, is_float, is_integer, is_integer_or_float, is_masked, masked_dtype
from tensorprep.model.errors import DataError, FileError, TensorprepError
from tensorprep.model.missing import with_missing
from tensorprep.model.source import Access, Positions, Source
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.variable import Variable

_SAMPLE_SIZE = 1 << 16
_TIME_SAMPLE_SIZE = 1 << 22


@dataclass
class _Sample:
    """What some of the stored numbers show. This settles what the attributes leave open of an array's type."""

    is_whole: bool = False
    has_fills: bool = False
    has_implied_gaps: bool = False
    """Whether there is a default fill value or a NaN."""
    least: float = math.inf
    most: float = -math.inf
    """The range of the counts of a time."""

    def add(self, stored: Array, packing: Packing) -> None:
        self.has_fills |= bool(packing.find_fills(stored).any())
        if packing.has_default_fill:
            self.has_implied_gaps |= bool(((stored == DEFAULT_FILLS[packing.stored]) | (stored != stored)).any())
        if packing.time:
            counts, gaps = packing.to_counts(stored)
            if not gaps.all():
                self.least = min(self.least, counts[~gaps].min().item())
                self.most = max(self.most, counts[~gaps].max().item())


def decode_variables(bundle: Bundle, *, is_netcdf: bool) -> dict[str, Variable]:
    """Return the variables whose stored numbers may not simply be their values, decoded."""
    owners, decoded = find_bounded(bundle), {}
    for key, variable in bundle.variables.items():
        if not _can_be_packed(variable):
            continue
        where = f"'{key}' in {bundle.origin}" if bundle.origin else f"'{key}'"
        owner = bundle.variables[owners[key]].attrs if key in owners else {}
        try:
            packing = read_packing(variable, owner, where, is_netcdf=is_netcdf)
        except FileError as error:
            damaged = Streamed(variable.spec, partial(_raise, error))
            decoded[key] = _with_values(variable, damaged, Packing(variable.spec.dtype, variable.spec.dtype))
        else:
            decoded[key] = _decode(variable, packing, where)
    return decoded


def _can_be_packed(variable: Variable) -> bool:
    if variable.packed or not isinstance(variable.data, Source):
        return False
    spec = variable.spec
    return spec.dense and not spec.categories and (is_integer_or_float(spec.dtype) or spec.dtype == TEXT)


def _raise(error: FileError) -> NoReturn:
    raise error


def _decode(variable: Variable, packing: Packing, where: str) -> Variable:
    source = variable.source
    sample = _take_sample(source, packing)
    if sample.is_whole and not sample.has_implied_gaps:
        packing = replace(packing, has_default_fill=False)
    dtype = _choose_time_dtype(variable, packing, sample)
    if dtype is not None:
        return _with_values(variable, _map(source, dtype, partial(_to_times, packing, dtype, where)), packing)
    packing = replace(packing, time=None, inherited=())
    declares_gaps = any(name in variable.attrs for name in FILL_VALUES)
    is_nullable = source.spec.nullable or packing.has_default_fill or declares_gaps
    if packing == Packing(packing.stored, packing.stored):  # at most, NaN is declared to be a gap
        if not any(name in variable.attrs for name in PACKING):
            return variable
        values = source.with_spec(nullable=is_nullable) if is_float(packing.stored) else source
    elif is_integer(packing.scaled_dtype):
        dtype = np.dtype(bool) if packing.is_boolean else packing.numbers
        if sample.has_fills or (packing.fills and not sample.is_whole):
            dtype = masked_dtype(dtype)
        values = _map(source, dtype, partial(_to_integers, packing, dtype, where), is_nullable=False)
    elif packing.stored == TEXT:
        values = _map(source, TEXT, lambda stored: with_missing(stored, packing.find_fills(stored)))
    else:
        values = _map(source, packing.scaled_dtype, partial(_to_floats, packing), is_nullable=is_nullable)
    return _with_values(variable, values, packing)


def _with_values(variable: Variable, values: Source, packing: Packing) -> Variable:
    packed = Variable(variable.data, attrs=variable.attrs, encoding=packing)
    return variable.replace(data=values, attrs=without_keys(variable.attrs, packing.attribute_names), packed=packed)


def _take_sample(source: Source, packing: Packing) -> _Sample:
    """Look at all of a small array, and at both ends of a large one, if its type depends on what it holds."""
    sample, size = _Sample(), source.spec.cells or 0
    may_be_masked = is_integer(packing.scaled_dtype) and packing.fills
    if not (packing.time or packing.has_default_fill or may_be_masked):
        return sample
    is_small = size <= (_TIME_SAMPLE_SIZE if packing.time else _SAMPLE_SIZE)
    if not is_small and not packing.time and (packing.fills or is_float(packing.scaled_dtype)):
        return sample  # it is nullable whatever its ends hold
    with suppress(TensorprepError):  # it is raised again if the values are needed
        flat = source.flat() or source
        for block in flat.blocks() if is_small else _read_ends(flat):
            sample.add(np.ravel(block.data), packing)
        sample.is_whole = is_small
    return sample


def _read_ends(flat: Source) -> Iterator[Block]:
    if flat.access > Access.STREAM:
        rows = range(flat.shape[0])
        count = max(1, _SAMPLE_SIZE // 2 // math.prod(flat.shape[1:]))
        yield from read_rows(flat, rows[:count])
        yield from read_rows(flat, rows[-count:])


def _choose_time_dtype(variable: Variable, packing: Packing, sample: _Sample) -> DType | None:
    """Return the type of the times, or None if the numbers are none or must stay counts."""
    if not packing.time:
        return None
    marked = packing.time.choose_dtype(sample.least, sample.most, read_duration_unit(variable.attrs) or "ns")
    return packing.time.choose_dtype(sample.least, sample.most) if marked is None else marked


def _map(source: Source, dtype: DType, decode: Callable[[Array], Array], *, is_nullable: bool = True) -> Source:
    def decode_block(block: Block, _: Positions) -> Block:
        stored = to_host(block.data)
        return Dense(decode(np.atleast_1d(stored)).reshape(stored.shape))

    spec = source.spec.replace(dtype=dtype, nullable=is_nullable)
    return Mapped(source, spec, decode_block, growth=spec.itemsize / source.spec.itemsize, elementwise=True)


def _to_floats(packing: Packing, stored: Array) -> Array:
    numbers, gaps = packing.to_numbers(stored), packing.find_fills(stored)
    return np.where(gaps, np.nan, numbers) if gaps.any() else numbers


def _to_integers(packing: Packing, dtype: DType, where: str, stored: Array) -> Array:
    numbers = stored != 0 if packing.is_boolean else packing.to_numbers(stored)
    gaps = packing.find_fills(stored)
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
