"""Which module an array belongs to, and moving arrays between the host and a GPU."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tensorprep.model.tensors import Array


def on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def module_of(array: Array) -> Any:
    return np if on_host(array) else sys.modules["cupy"]


def to_host(array: Array) -> Any:
    return array if on_host(array) else array.get()


def beside(array: Array, reference: Array) -> Array:
    """`array` on the device that holds `reference`."""
    return to_host(array) if on_host(reference) else module_of(reference).asarray(array)


def as_bytes(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
