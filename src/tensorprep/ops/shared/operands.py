"""Operands that pick positions: index lists and masks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorprep.backend.casting import to_index_array
from tensorprep.backend.coordinates import first_true
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import InMemory, load_values
from tensorprep.model.dtypes import DType, is_float, is_integer_or_float, is_unsigned, kind_of
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.model.text import spell_missing, to_text
from tensorprep.model.wording import format_shape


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
        raise UsageError(f"{flag} has {format_shape(spec.shape)} values, but the axis has {length}.")


def require_index(spec: Spec, flag: str) -> None:
    require_vector(spec, flag)
    if not is_integer_or_float(spec.dtype):
        instead = {"b": " For a mask, take has --mask.", "U": " For names, take has --names."}.get(
            kind_of(spec.dtype), ""
        )
        raise UsageError(f"{flag} must hold whole numbers, not {spec}.{instead}")


def read_index(source: Source, size: int, flag: str, *, negative: bool = False) -> Array:
    """Host int64 positions in `range(size)`. With `negative`, those below 0 count from the end."""
    budget().reserve(8 * source.shape[0], flag)
    values = to_index_array(load_values(source, flag), flag).astype(np.int64, copy=False)
    if negative and len(values) and values.min() < 0:
        values = np.where((values < 0) & (values >= -size), values + size, values)
    return validation.validate_indices(values, size, flag)


def read_mask(source: Source, flag: str) -> Array:
    """The positions at which a list of booleans, or of 0 and 1, is true."""
    with error_context(flag):
        source.spec.require_numbers()
    values = load_values(source, flag)
    place = first_true((values != 0) & (values != 1))
    if place is not None:
        raise DataError(
            f"{flag} holds {values[place]} at position {place}; a mask holds only 0 and 1.",
            hint="For ids, use --index.",
        )
    return np.flatnonzero(values)


def as_bound(number: float, dtype: DType) -> float:
    """A typed number that compares with values of `dtype` as it should. CuPy takes no integer beyond 64 bits."""
    if isinstance(number, float):
        return number  # it rounds as the values did, so that 0.1 equals a float32 0.1
    if is_float(dtype):
        return np.float64(number)  # a plain int would round too
    return number if -(2**63) <= number < (2**64 if is_unsigned(dtype) else 2**63) else math.copysign(math.inf, number)


def find_names(wanted: Array, known: Array, what: str) -> Array:
    """Return the position in `known` of each wanted name, which must be there exactly once."""
    absent, duplicated = -1, -2
    position_of: dict[str, int] = {}
    for position, name in enumerate(known.tolist()):
        position_of[name] = duplicated if name in position_of else position
    positions = np.array([position_of.get(name, absent) for name in wanted.tolist()], np.int64)
    for code, problem in ((absent, "not in"), (duplicated, "more than once in")):
        if (wrong := positions == code).any():
            raise DataError(f"'{wanted[wrong][0]}' is {problem} {what} ({np.count_nonzero(wrong):,} such in all).")
    return positions


def load_text(source: Source, what: str = "the array") -> Array:
    """Return all the values as text, with missing ones spelt out."""
    return spell_missing(to_text(load_values(source, what)), source.spec)
