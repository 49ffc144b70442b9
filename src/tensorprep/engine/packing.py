"""Packed and masked values as xarray shows them: scaled, shifted, and NaN where they are missing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import Mapped
from tensorprep.model.attributes import (
    FILL_VALUES,
    PACKING,
    RANGES,
    UNITS,
    Attributes,
    attribute,
    text_attribute,
    without,
)
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, FileError
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.spec import DType
from tensorprep.model.tensors import Dense
from tensorprep.model.wording import listed


class Packing(NamedTuple):
    """How the stored numbers of an array become its values."""

    stored: DType
    """With the sign that `_Unsigned` gives it."""
    scale: Any = None
    offset: Any = None
    fills: tuple[float, ...] = ()
    """The stored numbers that mean a missing value, besides NaN."""

    @property
    def dtype(self) -> DType:
        """The dtype of the values, as xarray chooses it."""
        factors = {np.asarray(each).dtype for each in (self.scale, self.offset) if each is not None}
        if factors:
            wide_integers = self.stored.kind in "iu" and self.stored.itemsize >= 4
            single = factors == {np.dtype(np.float32)} and self.scale is not None and not wide_integers
            return np.dtype(np.float32 if single and self.stored != np.float64 else np.float64)
        return np.promote_types(self.stored, np.float32) if self.fills else self.stored

    def unpack(self, block: Block, _: Positions) -> Block:
        stored = to_host(block.data).view(self.stored)
        values = stored.astype(self.dtype)
        if self.fills:
            missing = np.isin(stored, self.fills)
            if self.stored.kind in "iu" and ((values.astype(self.stored) != stored) & ~missing).any():
                raise DataError(f"its integers are too large for {self.dtype}, which its missing values need.")
            values[missing] = np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return Dense(values)


def packing_of(bundle: Bundle, key: str) -> Packing | None:
    """Return how an array is packed, or None if its stored numbers are its values."""
    attrs, spec = bundle.attrs.get(key, {}), bundle.find(key).spec
    if spec.sparse or spec.dtype.kind not in "iuf" or not any(name in attrs for name in PACKING):
        return None
    stored = spec.dtype
    if stored.kind in "iu" and (unsigned := text_attribute(attrs, "_Unsigned")) in ("true", "false"):
        stored = np.dtype(f"{'u' if unsigned == 'true' else 'i'}{stored.itemsize}")
    scale, offset = (next(iter(_numbers(attrs, name, key)), None) for name in ("scale_factor", "add_offset"))
    fills = [fill for name in FILL_VALUES for fill in _numbers(attrs, name, key) if fill == fill]
    if stored != spec.dtype or stored.kind == "f":
        fills = [fill.astype(stored) for fill in fills]
    packing = Packing(stored, scale, offset, tuple(dict.fromkeys(fills)))
    return None if packing == Packing(spec.dtype) else packing


def has_missing_values(bundle: Bundle, key: str) -> bool:
    """Whether the attributes say that NaN, once the array is unpacked, is a gap and not a number."""
    return any(name in bundle.attrs.get(key, {}) for name in FILL_VALUES)


def read_unpacked(bundle: Bundle, key: str) -> Source:
    """Return the values of an array, a hidden member or a record field."""
    source, packing = bundle.find(key), packing_of(bundle, key.strip("/"))
    return source if packing is None else Mapped(source, source.spec.but(dtype=packing.dtype), packing.unpack)


def unpack_arrays(bundle: Bundle, keys: Iterable[str]) -> Bundle:
    """Return the bundle with these arrays holding their values, and attributes that say so."""
    arrays = {key: read_unpacked(bundle, key) for key in keys if packing_of(bundle, key)}
    attrs = dict(bundle.attrs)
    for key, source in arrays.items():
        applied = [name for name in PACKING if name in attrs[key]]
        runtime().note(f"'{key}' is unpacked by its {listed(applied)}, to {source.spec.dtype}.")
        attrs[key] = without(attrs[key], (*PACKING, *RANGES))
        if has_missing_values(bundle, key) and source.spec.dtype.kind == "f":
            attrs[key] = {**attrs[key], "_FillValue": np.full(1, np.nan, source.spec.dtype)}
    return bundle.with_results(arrays, same_rows=True).but(attrs=attrs) if arrays else bundle


def retype_attributes(attrs: Attributes, dtype: DType) -> dict[str, Any]:
    """Return the attributes with fill values and ranges in the array's new dtype, or without those it cannot hold."""
    result = dict(attrs)
    for name in [name for name in (*FILL_VALUES, *RANGES) if name in attrs]:
        numbers = np.ravel(attribute(attrs, name))
        if numbers.dtype == dtype:
            continue
        del result[name]
        if numbers.dtype.kind in "iuf" and (dtype.kind == "f" or np.can_cast(numbers.dtype, dtype)):
            with np.errstate(over="ignore"):
                result[name] = numbers.astype(dtype)
    return result


def require_same_units(key: str, all_attrs: Iterable[Attributes]) -> None:
    """Refuse to put values together whose attributes give them different units."""
    all_attrs = list(all_attrs)
    for name in UNITS:
        found = dict.fromkeys(filter(None, (text_attribute(attrs, name) for attrs in all_attrs)))
        if len(found) > 1:
            raise DataError(
                f"the {name} of '{key}' differ: {listed(map(repr, found), 4)}. Convert the inputs to one of them first."
            )


def _numbers(attrs: Attributes, name: str, key: str) -> list[Any]:
    if name not in attrs:
        return []
    numbers = np.ravel(attribute(attrs, name))
    if numbers.dtype.kind not in "iuf":
        raise FileError(f"the {name} of '{key}' is {numbers.tolist()}, not a number.")
    return list(numbers)
