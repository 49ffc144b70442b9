"""Which module an array belongs to, and moving arrays between the host and a GPU."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorprep.model.dtypes import is_complex
from tensorprep.model.source import Positions, positions_to_array
from tensorprep.model.tensors import Array

_ALL_BUT_THE_SIGN = 0x7FFFFFFF


def on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def array_module(array: Array) -> Any:
    return np if on_host(array) else sys.modules["cupy"]


def to_host(array: Array) -> Any:
    return array if on_host(array) else array.get()


def to_device_of(array: Array, reference: Array) -> Array:
    """Return `array` on the device that holds `reference`."""
    return to_host(array) if on_host(reference) else array_module(reference).asarray(array)


def positions_on_device_of(positions: Positions, reference: Array) -> Array:
    """Return the positions as an array on the device of `reference`. A range is made there, not uploaded."""
    if on_host(reference) or not isinstance(positions, range):
        return to_device_of(positions_to_array(positions), reference)
    return array_module(reference).arange(len(positions), dtype=np.int64) * positions.step + positions.start


class DeviceCache:
    """A host array that every block needs, uploaded to the GPU at most once, on first use."""

    def __init__(self, array: Array) -> None:
        self._array, self._uploaded = array, None

    def on_device_of(self, reference: Array) -> Array:
        if on_host(reference):
            return self._array
        if self._uploaded is None:
            self._uploaded = to_device_of(self._array, reference)
        return self._uploaded


def concatenate_on_device(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Concatenate on the GPU if any of the arrays is there. Empty ones are often made on the host."""
    uploaded = next((array for array in arrays if not on_host(array)), None)
    if uploaded is None:
        return np.concatenate(arrays, axis=axis)
    return array_module(uploaded).concatenate([to_device_of(array, uploaded) for array in arrays], axis=axis)


def nonzero_mask(values: Array) -> Array:
    """Return `values != 0`. CuPy's kernels take a float32 below 2^-126 for zero, so on a GPU the bits are tested."""
    if on_host(values) or values.dtype.char not in "fF":
        return values != 0
    if is_complex(values.dtype):
        return nonzero_mask(values.real) | nonzero_mask(values.imag)
    return (values.view(np.uint32) & _ALL_BUT_THE_SIGN) != 0


def nonzero_row_mask(values: Array) -> Array:
    """Return a mask of the rows that hold a value other than zero."""
    mask, inner = nonzero_mask(values), tuple(range(1, values.ndim))
    if not inner:
        return mask
    return mask.any(axis=inner) if on_host(mask) else mask.sum(axis=inner) > 0


def view_as_bytes(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
