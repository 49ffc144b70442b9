"""The attributes that give stored numbers their meaning, by the CF conventions that netCDF files follow."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from tensorprep.model.dtypes import DType, is_float, is_integer_or_float
from tensorprep.model.errors import DataError
from tensorprep.model.text import ERRORS
from tensorprep.model.wording import format_list

Attributes: TypeAlias = Mapping[str, Any]

FILL_VALUES = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset", "_Unsigned", *FILL_VALUES)
RANGES = ("valid_range", "valid_min", "valid_max", "actual_range")
UNITS = ("units", "calendar")
MEANING = (*PACKING, *RANGES, *UNITS)


@runtime_checkable
class LazyAttribute(Protocol):
    """An attribute that stays in its file until it is asked for."""

    def read(self) -> Any:
        """Return the value, or None if it is unreadable."""


def read_attribute(attrs: Attributes, name: str) -> Any:
    """Return the value, or None if it is absent or unreadable."""
    value = attrs.get(name)
    return value.read() if isinstance(value, LazyAttribute) else value


def read_text_list_attribute(attrs: Attributes, name: str) -> list[str]:
    """Return the texts in an attribute. Writers store them as str, as bytes, or as an array of either."""
    items = np.ravel(np.array(read_attribute(attrs, name), object)).tolist()
    texts = (item.decode(errors=ERRORS) if isinstance(item, bytes) else item for item in items)
    return [text for text in texts if isinstance(text, str)]


def read_text_attribute(attrs: Attributes, name: str) -> str | None:
    return next(iter(read_text_list_attribute(attrs, name)), None) if name in attrs else None


def without_keys(attrs: Attributes, names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if name not in names}


def retype_attributes(attrs: Attributes, dtype: DType) -> dict[str, Any]:
    """Return the attributes with fill values and ranges in the array's new dtype, or without those it cannot hold."""
    result = dict(attrs)
    for name in [name for name in (*FILL_VALUES, *RANGES) if name in attrs]:
        numbers = np.ravel(read_attribute(attrs, name))
        if numbers.dtype == dtype:
            continue
        del result[name]
        if is_integer_or_float(numbers.dtype) and (is_float(dtype) or np.can_cast(numbers.dtype, dtype)):
            with np.errstate(over="ignore"):
                result[name] = numbers.astype(dtype)
    return result


def is_time_count(attrs: Attributes) -> bool:
    """Return whether the numbers count from a date. Once a file is read, only those of other calendars still do."""
    return "units" in attrs and "since" in (read_text_attribute(attrs, "units") or "").lower().split()


def require_same_units(keys: Iterable[str], all_attrs: Iterable[Attributes]) -> None:
    """Refuse to put values together whose attributes give them different units. `keys` name them in the message."""
    all_attrs = list(all_attrs)
    for name in UNITS:
        texts = filter(None, (read_text_attribute(attrs, name) for attrs in all_attrs))
        found = dict.fromkeys(re.sub("[ T]00:00:00$", "", text) for text in texts)
        if len(found) > 1:
            subject = " and ".join(f"'{key}'" for key in keys)
            raise DataError(
                f"the {name} of {subject} differ: {format_list(map(repr, found), 4)}.",
                hint="Convert them to one of these first.",
            )
