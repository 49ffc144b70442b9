"""Attributes between Zarr's JSON and the values that other formats hold."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorprep.model.attributes import Attributes, read_attribute
from tensorprep.model.text import ERRORS

_INT64 = range(-(2**63), 2**63)


class JsonText(str):
    """An object, a mixed list or null. Other formats get its text, and Zarr the value again."""


def from_json(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _from_json(value) for name, value in attributes.items()}


def _from_json(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    types = set(map(type, items))
    if types <= {str}:
        return value
    if types == {bool} or (types <= {int, float} and all(item in _INT64 for item in items if type(item) is int)):
        return np.array(value)[()]
    if type(value) is int and 0 <= value < 2**64:
        return np.uint64(value)
    return JsonText(json.dumps(value))


def to_json(attrs: Attributes) -> tuple[dict[str, Any], list[str]]:
    """Return the attributes that JSON can hold, and the names of the others."""
    values = {}
    for name in attrs:
        try:
            values[name] = _to_json(read_attribute(attrs, name))
        except TypeError:
            continue
    return values, [name for name in attrs if name not in values]


def _to_json(value: Any) -> Any:
    if isinstance(value, JsonText):
        return json.loads(value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.names and value.dtype.char not in "gG":
        return _to_json(value.tolist())
    if isinstance(value, list):
        return list(map(_to_json, value))
    if isinstance(value, bytes):
        return value.decode(errors=ERRORS)
    if isinstance(value, str | int | float):
        return value
    raise TypeError
