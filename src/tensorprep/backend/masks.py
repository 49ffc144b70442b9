"""Primitives on a boolean mask. Its reductions avoid CuPy's `any` and `all`, which take seconds to compile."""

from __future__ import annotations

import numpy as np

from tensorprep.backend import fused, native
from tensorprep.backend.arrays import array_module, on_host
from tensorprep.model.tensors import Array


def first_true(mask: Array) -> int | None:
    """Return the flat position of the first true value."""
    if on_host(mask):
        return int(mask.argmax()) if mask.any() else None
    if not mask.size:
        return None
    if fused.supports(mask):
        return fused.first_true(mask)
    place = int(mask.argmax())
    return place if mask.ravel()[place] else None


def any_true(mask: Array) -> bool:
    return first_true(mask) is not None


def all_true(mask: Array) -> bool:
    return bool(mask.all()) if on_host(mask) else not any_true(~mask)


def all_finite(values: Array) -> bool:
    if values.dtype in native.FLOATS and native.supports(values):
        return native.all_finite(values)
    return all_true(array_module(values).isfinite(values))


def choose(mask: Array, chosen: Array, other: Array) -> Array:
    """Return `numpy.where`, on the host."""
    are_arrays = all(map(on_host, (mask, chosen, other))) and mask.dtype == bool and mask.size > 1
    are_alike = are_arrays and chosen.dtype == other.dtype and {chosen.shape, other.shape} <= {(), mask.shape}
    if are_alike and chosen.dtype.kind in "iuf" and chosen.itemsize in (4, 8) and native.supports(chosen):
        return native.choose(mask, chosen, other)
    return np.where(mask, chosen, other)
