"""What the attributes of an array say of its stored numbers."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorprep.io.cf.times import NAT, TimeScale, read_time_scale
from tensorprep.model.attributes import (
    FILL_VALUES,
    PACKING,
    RANGES,
    UNITS,
    Attributes,
    read_attribute,
    read_text_attribute,
    read_text_list_attribute,
)
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, DType, is_float, is_integer, is_integer_or_float
from tensorprep.model.errors import FileError
from tensorprep.model.tensors import Array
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


@dataclass(frozen=True)
class Packing:
    """How the stored numbers of an array become its values. Arrays of equal packing are joined as stored."""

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
    is_boolean: bool = False

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def attribute_names(self) -> tuple[str, ...]:
        """The attributes that are true of the stored numbers only."""
        if self.is_boolean:
            return (*PACKING, "dtype")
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


def find_bounded(bundle: Bundle) -> dict[str, str]:
    """Return, for the key of each array of cell bounds, the key of the coordinate that names it."""
    return {
        posixpath.join(posixpath.dirname(key), name): key
        for key, variable in bundle.variables.items()
        for attribute in ("bounds", "climatology")
        if (name := read_text_attribute(variable.attrs, attribute))
    }


def read_packing(variable: Variable, owner: Attributes, where: str, *, is_netcdf: bool) -> Packing:
    """Return what the attributes of an array say. `owner` has those of the coordinate whose bounds it is."""
    attrs, stored = variable.attrs, variable.spec.dtype
    if stored == TEXT:
        texts = [text for name in FILL_VALUES for text in read_text_list_attribute(attrs, name)]
        return Packing(stored, stored, fills=tuple(texts))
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
        is_boolean=stored == np.int8 and read_text_attribute(attrs, "dtype") == "bool",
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
