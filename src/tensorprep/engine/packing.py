"""Packed and masked values as xarray shows them: scaled, shifted, and NaN where they are missing."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import Mapped, load_values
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
from tensorprep.model.dtypes import DType, is_float, is_integer, is_integer_or_float
from tensorprep.model.errors import DataError, FileError
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.tensors import Block, Dense
from tensorprep.model.wording import format_list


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
            wide_integers = is_integer(self.stored) and self.stored.itemsize >= 4
            single = factors == {np.dtype(np.float32)} and self.scale is not None and not wide_integers
            return np.dtype(np.float32 if single and self.stored != np.float64 else np.float64)
        return np.promote_types(self.stored, np.float32) if self.fills else self.stored

    def unpack(self, block: Block, _: Positions) -> Block:
        stored = to_host(block.data).view(self.stored)
        values = stored.astype(self.dtype)
        if self.fills:
            missing = np.isin(stored, self.fills)
            if is_integer(self.stored) and ((values.astype(self.stored) != stored) & ~missing).any():
                raise DataError(f"its integers are too large for {self.dtype}, which its missing values need.")
            values[missing] = np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return Dense(values)


def packing_of(bundle: Bundle, key: str) -> Packing | None:
    """Return how an array is packed, or None if its stored numbers are its values."""
    attrs, spec = bundle.attrs_of(key), bundle.find(key).spec
    if spec.sparse or not is_integer_or_float(spec.dtype) or not any(name in attrs for name in PACKING):
        return None
    stored = spec.dtype
    if is_integer(stored) and (unsigned := read_text_attribute(attrs, "_Unsigned")) in ("true", "false"):
        stored = np.dtype(f"{'u' if unsigned == 'true' else 'i'}{stored.itemsize}")
    scale, offset = (next(iter(_read_numbers(attrs, name, key)), None) for name in ("scale_factor", "add_offset"))
    fills = [fill for name in FILL_VALUES for fill in _read_numbers(attrs, name, key) if fill == fill]
    if stored != spec.dtype or is_float(stored):
        fills = [fill.astype(stored) for fill in fills]
    packing = Packing(stored, scale, offset, tuple(dict.fromkeys(fills)))
    return None if packing == Packing(spec.dtype) else packing


def has_missing_values(bundle: Bundle, key: str) -> bool:
    """Return whether the attributes say that NaN, once the array is unpacked, marks a missing value."""
    return any(name in bundle.attrs.get(key, {}) for name in FILL_VALUES)


def find_masked_column(bundle: Bundle, key: str) -> str | None:
    """Return the column that `key` is the `values` or the `mask` of, as AnnData stores numbers with missing ones."""
    column = posixpath.dirname(key)
    member = bundle.members.get(column)
    return column if member and member.owner == f"{column}/values" else None


def require_unmasked(bundle: Bundle, key: str) -> None:
    """Refuse statistics of an array in which placeholders stand for missing values."""
    column = find_masked_column(bundle, key)
    mask = bundle.arrays.get(f"{column}/mask") if column and key.endswith("/values") else None
    if mask and not isinstance(mask, Planned) and load_values(mask).any():
        raise DataError(
            f"'{column}' has missing values, whose placeholders would count.",
            hint=f"Leave those rows out first, with take --where 'not {column}/mask'.",
        )


def read_unpacked(bundle: Bundle, key: str) -> Source:
    """Return the values of an array, a hidden member or a record field."""
    source, packing = bundle.find(key), packing_of(bundle, key.strip("/"))
    if packing is None:
        return source
    return Mapped(source, source.spec.replace(dtype=packing.dtype), packing.unpack, elementwise=True)


def unpack_arrays(bundle: Bundle, keys: Iterable[str]) -> Bundle:
    """Return the bundle with these arrays holding their values, and attributes that say so."""
    arrays = {key: read_unpacked(bundle, key) for key in keys if packing_of(bundle, key)}
    if not arrays:
        return bundle
    attrs = dict(bundle.attrs)
    for key, source in arrays.items():
        applied = [name for name in PACKING if name in attrs[key]]
        note(f"'{key}' is unpacked by its {format_list(applied)}, to {source.spec.dtype}.")
        attrs[key] = without_keys(attrs[key], (*PACKING, *RANGES))
        if has_missing_values(bundle, key) and is_float(source.spec.dtype):
            attrs[key] = {**attrs[key], "_FillValue": np.full(1, np.nan, source.spec.dtype)}
    return bundle.with_results(arrays, same_rows=True).replace(attrs=attrs)


def require_same_units(keys: Iterable[str], all_attrs: Iterable[Attributes]) -> None:
    """Refuse to put values together whose attributes give them different units. `keys` name them in the message."""
    all_attrs = list(all_attrs)
    for name in UNITS:
        texts = filter(None, (read_text_attribute(attrs, name) for attrs in all_attrs))
        found = dict.fromkeys(re.sub("[ T]00:00:00$", "", text) for text in texts)
        if len(found) > 1:
            how = f", as with xarray's encoding={{KEY: {{'{name}': ...}}}}" if all(map(is_time, all_attrs)) else ""
            subject = " and ".join(f"'{key}'" for key in keys)
            raise DataError(
                f"the {name} of {subject} differ: {format_list(map(repr, found), 4)}.",
                hint=f"Convert them to one of these first{how}.",
            )


def is_time(attrs: Attributes) -> bool:
    """Return whether the numbers count from a date, as in `days since 2020-01-01`."""
    return " since " in (read_text_attribute(attrs, "units") or "")


def _read_numbers(attrs: Attributes, name: str, key: str) -> list[Any]:
    if name not in attrs:
        return []
    numbers = np.ravel(read_attribute(attrs, name))
    if not is_integer_or_float(numbers.dtype):
        raise FileError(f"the {name} of '{key}' is {numbers.tolist()}, not a number.")
    return list(numbers)
