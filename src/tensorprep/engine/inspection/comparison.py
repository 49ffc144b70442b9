"""How two arrays, or two sets of arrays, differ in content."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tensorprep.backend.casting import convert, damaged
from tensorprep.engine.inspection.cells import as_text, position_text, value_text
from tensorprep.engine.inspection.pairing import paired
from tensorprep.model.source import Field, Source
from tensorprep.model.spec import DType
from tensorprep.model.tensors import Array
from tensorprep.model.wording import counted, dtype_text, listed, shape_text

_FAMILIES = {"number": "biufc", "text": "SU", "date": "M", "duration": "m"}


class Rules(NamedTuple):
    rtol: float = 0
    atol: float = 0
    ignore_dtype: bool = False
    examples: int = 5


class Difference(NamedTuple):
    key: str
    summary: str
    examples: tuple[str, ...] = ()


def compare_all(
    left: Mapping[str, Source], right: Mapping[str, Source], names: tuple[str, str], rules: Rules
) -> Iterator[Difference]:
    """Arrays of the same key are compared. `names` are what to call the two sides."""
    for key in {**left, **right}:
        if key in left and key in right:
            yield from compare(key, left[key], right[key], rules)
        else:
            yield Difference(key, f"only in {names[key in right]}")


def compare(key: str, left: Source, right: Source, rules: Rules) -> Iterator[Difference]:
    first, second = left.spec.dtype, right.spec.dtype
    if left.shape != right.shape:
        yield Difference(key, f"shape {shape_text(left.shape)} against {shape_text(right.shape)}")
    if first.names and second.names:
        if set(first.names) != set(second.names):
            yield Difference(key, f"fields {listed(first.names)} against {listed(second.names)}")
        for name in (name for name in first.names if name in second.names and left.shape == right.shape):
            yield from compare(f"{key}/{name}", Field(left, name), Field(right, name), rules)
        return
    types = f"dtype {dtype_text(first)} against {dtype_text(second)}"
    if _family(first) != _family(second):
        yield Difference(key, types)
        return
    if first != second and _family(first) != "text" and not rules.ignore_dtype:
        yield Difference(key, f"{types} (--ignore-dtype allows that)")
    if left.shape == right.shape:
        yield from _compare_values(key, left, right, rules)


def _family(dtype: DType) -> str:
    """Values can be compared within a family."""
    return next((name for name, kinds in _FAMILIES.items() if dtype.kind in kinds), str(dtype))


def _compare_values(key: str, left: Source, right: Source, rules: Rules) -> Iterator[Difference]:
    count, largest = 0, 0.0
    examples: list[str] = []
    for first, second, position in paired(left, right):
        places = np.flatnonzero(_unequal(as_text(first), as_text(second)))
        if len(places) and left.spec.numeric:
            gaps, allowed = _gaps(first[places], second[places], rules)
            places, gaps = places[~allowed], gaps[~allowed]
            largest = max(largest, float(np.fmax.reduce(gaps, initial=0)))
        count += len(places)
        for place in places[: rules.examples - len(examples)]:
            values = f"{value_text(first[place])} against {value_text(second[place])}"
            examples.append(f"{position_text(position(int(place)))}: {values}")
    if count:
        share = f"{count:,} of {counted(math.prod(left.shape), 'value')} differ{'s' * (count == 1)}"
        yield Difference(key, share + (f", by up to {largest:.6g}" if largest else ""), tuple(examples))


def _unequal(first: Array, second: Array) -> Array:
    """Exactly, where NumPy would round a 64-bit integer to meet a float. NaN equals NaN."""
    kinds = first.dtype.kind + second.dtype.kind
    if "c" in kinds:
        return _unequal(first.real, second.real) | _unequal(first.imag, second.imag)
    if kinds in ("if", "uf"):
        return _unequal(second, first)
    if kinds in ("fi", "fu"):
        whole = convert(first, second.dtype)
        return (whole != second) | damaged(first, whole)
    unequal = first != second
    return unequal & ~(np.isnan(first) & np.isnan(second)) if kinds in ("ff", "mm", "MM") and unequal.any() else unequal


def _gaps(first: Array, second: Array, rules: Rules) -> tuple[Array, Array]:
    """For unequal numbers: how far apart they are, and whether the tolerance allows it."""
    wide = np.clongdouble if "c" in first.dtype.kind + second.dtype.kind else np.longdouble
    with np.errstate(all="ignore"):
        if first.dtype.kind == second.dtype.kind and first.dtype.kind in "iu":
            gaps = np.maximum(first, second).astype(np.uint64) - np.minimum(first, second).astype(np.uint64)
            gaps = gaps.astype(wide)
        else:
            gaps = np.abs(first.astype(wide) - second.astype(wide))
        limits = rules.atol + rules.rtol * np.abs(second.astype(wide))
    return gaps, (gaps <= limits) & (limits > 0) & np.isfinite(gaps)
