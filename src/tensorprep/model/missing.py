"""Missing values in blocks of any dtype. Everything else asks here, and so need not know how a gap is kept.

A gap travels inside the array, so executors that only move values carry it unaided. Floats have NaN, times NaT and text
`MISSING`. Integers and booleans have no value to spare, so each is kept beside a validity flag: see `masked_dtype`.
"""

from __future__ import annotations

import numpy as np

from tensorprep.model.dtypes import (
    TEXT,
    VALID,
    VALUE,
    DType,
    is_bytes,
    is_float,
    is_inexact,
    is_masked,
    is_str,
    is_temporal,
    nullable_dtype,
    value_dtype,
)
from tensorprep.model.spec import Categories, Spec
from tensorprep.model.tensors import Array
from tensorprep.model.text import MISSING, to_text

_PRESENT_NAN_BITS = {2: 0x7E55, 4: 0x7FCA_A000, 8: 0x7FF9_5400_0000_0000}
"""A NaN that a file held as a value, beside its nulls. A cast between floats keeps it."""


def missing_mask(values: Array) -> Array:
    """Return where values are missing or NaN. Comparing, sorting, grouping and statistics treat the two alike."""
    if is_masked(values.dtype):
        return ~values[VALID]
    if values.dtype == TEXT:
        return np.array([item is MISSING for item in values.ravel().tolist()], bool).reshape(values.shape)
    return values != values


def null_mask(values: Array) -> Array:
    """Return where a nullable array is to be written as null: as `missing_mask`, but for a NaN that was a value."""
    mask = missing_mask(values)
    if is_float(values.dtype) and values.itemsize in _PRESENT_NAN_BITS:
        return mask & (values.view(f"u{values.itemsize}") != _PRESENT_NAN_BITS[values.itemsize])
    return mask


def with_missing(values: Array, mask: Array) -> Array:
    """Return a new host array of `nullable_dtype`, with a gap wherever the mask is true. `values` has none yet."""
    dtype = nullable_dtype(values.dtype)
    if is_masked(dtype):
        result = np.zeros(values.shape, dtype)  # equal gaps have equal bytes
        np.copyto(result[VALUE], values, where=~mask)
        result[VALID] = ~mask
        return result
    result = np.array(to_text(values) if is_str(values.dtype) or is_bytes(values.dtype) else values)
    if is_float(dtype) and dtype.itemsize in _PRESENT_NAN_BITS:
        result.view(f"u{dtype.itemsize}")[np.isnan(result)] = _PRESENT_NAN_BITS[dtype.itemsize]
    result[mask] = missing_value(dtype)
    return result


def fill_missing(values: Array, fill: object = None) -> Array:
    """Return the values in their plain dtype, with `fill` in each gap. By default that is zero, or empty text."""
    plain = values[VALUE] if is_masked(values.dtype) else values
    if fill is None:
        fill = "" if plain.dtype == TEXT else np.zeros((), plain.dtype)
    if is_masked(values.dtype) and fill == 0:  # several times faster than assigning through a mask
        return np.asarray(plain * values[VALID], order="C")
    result = plain.copy()
    result[missing_mask(values)] = fill
    return result


def missing_value(dtype: DType) -> Array:
    """Return a gap, as an array of no axes and of `nullable_dtype`."""
    gap = np.zeros((), nullable_dtype(dtype))
    if gap.dtype == TEXT:
        gap[()] = MISSING
    elif is_temporal(dtype):
        gap[()] = "NaT"
    elif is_inexact(dtype):
        gap[()] = np.nan
    return gap


def without_gaps(spec: Spec) -> Spec:
    """Return the spec of the array once its gaps are filled."""
    return spec.replace(dtype=value_dtype(spec.dtype))


def missing_placeholder(categories: Categories | None) -> str:
    """Return the text that stands for `MISSING` where there is no such thing: `<NA>`, unless that is a category."""
    text, taken = "<NA>", set(categories.values.tolist() if categories else ())
    while text in taken:
        text = f"<{text}>"
    return text


def spell_missing(values: Array, spec: Spec) -> Array:
    """Return a block of text with the placeholder in each gap."""
    if not spec.nullable or values.dtype != TEXT or not (missing := missing_mask(values)).any():
        return values
    values = values.copy()
    values[missing] = missing_placeholder(spec.categories)
    return values
