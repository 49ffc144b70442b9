"""Operands that pick positions: index lists and masks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorprep.backend.casting import whole_numbers
from tensorprep.backend.coordinates import first_true
from tensorprep.engine import validation
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import InMemory, load_values
from tensorprep.model.errors import DataError, UsageError, about
from tensorprep.model.source import Source
from tensorprep.model.spec import DType, Spec
from tensorprep.model.tensors import Array
from tensorprep.model.wording import shape_text


class Inline(InMemory):
    """A list that was typed out, and so has no dtype of its own."""


def exact_array(items: Sequence[Any]) -> Array:
    """Typed numbers as an array. NumPy alone would pass large integers through float64."""
    try:
        values = np.array(items)
    except ValueError:
        raise UsageError("the rows of a list must have equal lengths.") from None
    if values.dtype.kind not in "fO":
        return values
    typed = np.array(items, object).ravel().tolist()
    if all(isinstance(item, int) and 0 <= item < 2**64 for item in typed):
        return np.array(items, np.uint64 if typed else np.int64)
    for item, value in zip(typed, values.ravel().tolist(), strict=True):
        if values.dtype.hasobject or (isinstance(item, int) and item != value):
            raise UsageError(f"no one number type holds all of the list exactly, starting from {item}.")
    return values


def require_vector(spec: Spec, flag: str, length: int | None = None) -> None:
    if spec.sparse or spec.rank != 1:
        raise UsageError(f"{flag} must be a dense list, not {spec}.")
    if None not in (length, spec.shape[0]) and spec.shape[0] != length:
        raise UsageError(f"{flag} has {shape_text(spec.shape)} values, but the axis has {length}.")


def require_index(spec: Spec, flag: str) -> None:
    require_vector(spec, flag)
    if spec.dtype.kind not in "iuf":
        instead = {"b": " For a mask, take has --mask.", "U": " For names, take has --names."}.get(spec.dtype.kind, "")
        raise UsageError(f"{flag} must hold whole numbers, not {spec}.{instead}")


def read_index(source: Source, size: int, flag: str, *, negative: bool = False) -> Array:
    """Host int64 positions in `range(size)`. With `negative`, those below 0 count from the end."""
    runtime().reserve(8 * source.shape[0], flag)
    values = whole_numbers(load_values(source, flag), flag).astype(np.int64, copy=False)
    if negative and len(values) and values.min() < 0:
        values = np.where((values < 0) & (values >= -size), values + size, values)
    return validation.ids(values, size, flag)


def read_mask(source: Source, flag: str) -> Array:
    """The positions at which a list of booleans, or of 0 and 1, is true."""
    with about(flag):
        source.spec.require_numbers()
    values = load_values(source, flag)
    place = first_true((values != 0) & (values != 1))
    if place is not None:
        raise DataError(
            f"{flag} holds {values[place]} at position {place}; a mask holds only 0 and 1. For ids, use --index."
        )
    return np.flatnonzero(values)


def as_bound(number: float, dtype: DType) -> float:
    """A typed number that compares with values of `dtype` as it should. CuPy takes no integer beyond 64 bits."""
    if isinstance(number, float):
        return number  # it rounds as the values did, so that 0.1 equals a float32 0.1
    if dtype.kind == "f":
        return np.float64(number)  # a plain int would round too
    return number if -(2**63) <= number < (2**64 if dtype.kind == "u" else 2**63) else math.copysign(math.inf, number)


def as_text(values: Array) -> Array:
    return np.strings.decode(values, "utf-8", "surrogateescape") if values.dtype.kind == "S" else values.astype(str)


def find_values(wanted: Array, known: Array, what: str) -> Array:
    """The position in `known` of each wanted value, which must be there exactly once."""
    order = np.argsort(known, kind="stable")
    first, last = (known[order].searchsorted(wanted, side=side) for side in ("left", "right"))
    for wrong, problem in ((last == first, "not in"), (last - first > 1, "more than once in")):
        if wrong.any():
            raise DataError(f"'{wanted[wrong].flat[0]}' is {problem} {what} ({np.count_nonzero(wrong):,} such in all).")
    return order[first]
