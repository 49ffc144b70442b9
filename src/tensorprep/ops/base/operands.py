"""Operands that pick positions: index lists and masks."""

from __future__ import annotations

import math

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
    if isinstance(number, float) or -(2**63) <= number < (2**64 if dtype.kind == "u" else 2**63):
        return number
    return float(number) if dtype.kind == "f" else math.copysign(math.inf, number)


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
