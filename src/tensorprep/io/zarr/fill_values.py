"""The attribute `_FillValue` as xarray keeps it: in version 2 as the array's own fill value, and in 3 in base64."""

from __future__ import annotations

import base64
import struct
from typing import Any

import numpy as np

from tensorprep.model.dtypes import DType, is_bytes, is_float, is_integer

FILL_VALUE = "_FillValue"


def decode_fill_value(value: Any, dtype: DType) -> Any:
    """Return the attribute of an array of version 3 as a value of its dtype."""
    if isinstance(value, str) and is_float(dtype):
        return dtype.type(_decode_float(value))
    if isinstance(value, list) and dtype.kind == "c":
        return dtype.type(complex(*map(_decode_float, value)))
    if isinstance(value, str) and is_bytes(dtype):
        return np.bytes_(base64.standard_b64decode(value))
    return retype_fill_value(value, dtype)


def retype_fill_value(value: Any, dtype: DType) -> Any:
    """Return a number in the array's dtype, unless no value of that dtype can equal it."""
    if not isinstance(value, np.integer | np.floating):
        return value
    with np.errstate(all="ignore"):
        is_held = is_float(dtype) or (is_integer(dtype) and value.astype(dtype).item() == value.item())
        return value.astype(dtype) if is_held else value


def encode_fill_value(value: Any, dtype: DType) -> Any:
    """Return the attribute for an array of version 3."""
    if is_float(dtype) and isinstance(value, int | float):
        return _encode_float(value)
    if dtype.kind == "c" and isinstance(value, int | float | complex):
        return [_encode_float(value.real), _encode_float(value.imag)]
    if is_bytes(dtype) and isinstance(value, bytes):
        return base64.standard_b64encode(value).decode()
    return value


def _decode_float(text: str) -> float:
    return struct.unpack("<d", base64.standard_b64decode(text))[0]


def _encode_float(number: float) -> str:
    return base64.standard_b64encode(struct.pack("<d", number)).decode()
