"""Which module an array belongs to, and moving arrays between the host and a GPU."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorprep.model.source import Positions, as_array
from tensorprep.model.tensors import Array

_ALL_BUT_THE_SIGN = 0x7FFFFFFF


def on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def module_of(array: Array) -> Any:
    return np if on_host(array) else sys.modules["cupy"]


def to_host(array: Array) -> Any:
    return array if on_host(array) else array.get()


def beside(array: Array, reference: Array) -> Array:
    """`array` on the device that holds `reference`."""
    return to_host(array) if on_host(reference) else module_of(reference).asarray(array)


def positions_beside(positions: Positions, reference: Array) -> Array:
    """The same for positions. A range is counted out on the GPU, and not uploaded."""
    if on_host(reference) or not isinstance(positions, range):
        return beside(as_array(positions), reference)
    return module_of(reference).arange(len(positions), dtype=np.int64) * positions.step + positions.start


class Table:
    """A host array that every block consults. It goes to the GPU once, when a block that is there first asks."""

    def __init__(self, array: Array) -> None:
        self._array, self._uploaded = array, None

    def beside(self, reference: Array) -> Array:
        if on_host(reference):
            return self._array
        if self._uploaded is None:
            self._uploaded = beside(self._array, reference)
        return self._uploaded


def concatenate_anywhere(arrays: Sequence[Array], axis: int = 0) -> Array:
    """On the GPU if any of them is there. Pieces with nothing in them are often made on the host."""
    uploaded = next((array for array in arrays if not on_host(array)), None)
    if uploaded is None:
        return np.concatenate(arrays, axis=axis)
    return module_of(uploaded).concatenate([beside(array, uploaded) for array in arrays], axis=axis)


def nonzero(values: Array) -> Array:
    """`values != 0`. CuPy's kernels take a float32 below 2^-126 for zero, so on a GPU the bits are tested."""
    if on_host(values) or values.dtype.char not in "fF":
        return values != 0
    if values.dtype.kind == "c":
        return nonzero(values.real) | nonzero(values.imag)
    return (values.view(np.uint32) & _ALL_BUT_THE_SIGN) != 0


def nonzero_rows(values: Array) -> Array:
    """A mask of the rows that hold a value other than zero."""
    mask, inner = nonzero(values), tuple(range(1, values.ndim))
    return mask.any(axis=inner) if inner else mask


def has_tiny_floats(values: Array) -> bool:
    """Whether the array is on a GPU, and holds values that its kernels take for zero."""
    if on_host(values) or values.dtype.char not in "fF":
        return False
    if values.dtype.kind == "c":
        return has_tiny_floats(values.real) or has_tiny_floats(values.imag)
    return bool((nonzero(values) & (values == 0)).any())


def as_bytes(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
