"""Attributes between Zarr's JSON and the values that other formats hold."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorprep.model.attributes import Attributes, read_attribute
from tensorprep.model.text import ERRORS

_INT64 = range(-(2**63), 2**63)
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
"""JSON has no such numbers. Zarr spells them as these strings."""


class JsonText(str):
    """An object, a mixed list or null. Other formats get its text, and Zarr the value again."""


class JsonArray(np.ndarray[Any, Any]):
    """A list of numbers, which stays a list even if it has only one."""


def from_json(attributes: Mapping[str, Any], *, of_floats: bool = False) -> dict[str, Any]:
    """The string "NaN" is a number among other numbers, or if the attributes are those of an array `of_floats`."""
    return {name: _from_json(value, of_floats) for name, value in attributes.items()}


def _from_json(value: Any, of_floats: bool) -> Any:
    items = value if isinstance(value, list) else [value]
    numbers = [float(item) if item in _NOT_FINITE else item for item in items]
    if all(type(item) is str for item in (numbers if of_floats else items)):
        return value
    if all(type(item) is bool for item in items) or all(map(_fits_numpy, numbers)):
        return np.array(numbers).view(JsonArray) if isinstance(value, list) else np.array(numbers)[0]
    if type(value) is int and 0 <= value < 2**64:
        return np.uint64(value)
    if all(type(item) is str for item in items):
        return value
    return JsonText(json.dumps(value))


def _fits_numpy(item: Any) -> bool:
    return type(item) is float or (type(item) is int and item in _INT64)


def to_json(attrs: Attributes, *, allow_nan: bool = False) -> tuple[dict[str, Any], list[str]]:
    """Return the attributes that JSON can hold, and the names of the others."""
    values = {}
    for name in attrs:
        try:
            values[name] = _to_json(read_attribute(attrs, name), allow_nan)
        except TypeError:
            continue
    return values, [name for name in attrs if name not in values]


def _to_json(value: Any, allow_nan: bool) -> Any:
    if isinstance(value, JsonText):
        return json.loads(value, parse_constant=float if allow_nan else str)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.names and value.dtype.char not in "gG":
        return _to_json(value.tolist(), allow_nan)
    if isinstance(value, list):
        return [_to_json(item, allow_nan) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors=ERRORS)
    if isinstance(value, float) and not (allow_nan or math.isfinite(value)):
        return json.dumps(value)
    if isinstance(value, str | int | float):
        return value
    if getattr(value, "shape", ()) is None:  # HDF5's attribute without values, as netCDF stores ""
        return "" if value.dtype.kind in "SO" else []
    raise TypeError
