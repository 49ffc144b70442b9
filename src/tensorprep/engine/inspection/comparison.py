"""How two arrays, or two sets of arrays, differ in content."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tensorprep.backend.casting import convert, lossy_mask
from tensorprep.engine.executors.entries import DuplicateMerger
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.zip import zip_blocks
from tensorprep.engine.inspection.cells import Cells, format_position, format_value
from tensorprep.engine.sources.basic import drain
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.widened import widen
from tensorprep.model.dtypes import DType, field_names, format_dtype, is_integer, kind_of
from tensorprep.model.missing import spell_missing
from tensorprep.model.source import Field, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block
from tensorprep.model.text import decode_if_bytes
from tensorprep.model.wording import format_count, format_list, format_shape

_FAMILIES = {"number": "biufc", "text": "SU", "date": "M", "duration": "m"}


class CompareOptions(NamedTuple):
    rtol: float = 0
    atol: float = 0
    ignore_dtype: bool = False
    examples: int = 5


class Difference(NamedTuple):
    key: str
    summary: str
    examples: tuple[str, ...] = ()


def compare_all(
    left: Mapping[str, Source], right: Mapping[str, Source], names: tuple[str, str], rules: CompareOptions
) -> Iterator[Difference]:
    """Yield the differences between arrays of the same key. `names` are what to call the two sides."""
    for key in {**left, **right}:
        if key in left and key in right:
            yield from compare(key, left[key], right[key], rules)
        else:
            yield Difference(key, f"only in {names[key in right]}")


def compare(key: str, left: Source, right: Source, rules: CompareOptions) -> Iterator[Difference]:
    first, second = left.spec.dtype, right.spec.dtype
    if left.shape != right.shape:
        yield Difference(key, f"shape {format_shape(left.shape)} against {format_shape(right.shape)}")
    if (ours := field_names(first)) and (theirs := field_names(second)):
        if set(ours) != set(theirs):
            yield Difference(key, f"fields {format_list(ours)} against {format_list(theirs)}")
        for name in (name for name in ours if name in theirs and left.shape == right.shape):
            yield from compare(f"{key}/{name}", Field(left, name), Field(right, name), rules)
        return
    types = f"dtype {format_dtype(first)} against {format_dtype(second)}"
    left, right = widen(left), widen(right)
    if _family(left.spec.dtype) != _family(right.spec.dtype):
        yield Difference(key, types)
        return
    if first != second and _family(first) != "text" and not rules.ignore_dtype:
        yield Difference(key, f"{types} (--ignore-dtype allows that)")
    if left.shape == right.shape:
        yield from _compare_values(key, left, right, rules)


def _family(dtype: DType) -> str:
    """Return the name of the family of dtypes within which values can be compared."""
    return next((name for name, kinds in _FAMILIES.items() if kind_of(dtype) in kinds), str(dtype))


def _compare_values(key: str, left: Source, right: Source, rules: CompareOptions) -> Iterator[Difference]:
    count, largest = 0, 0.0
    examples: list[str] = []
    for start, ours, theirs in _zip_cells(left, right):
        cells = Cells(ours, start, left.shape)
        first, second = ours.data, theirs.data
        places = np.flatnonzero(_unequal(_comparable(first, left.spec), _comparable(second, right.spec)))
        if len(places) and left.spec.numeric:
            gaps, allowed = _gaps(first[places], second[places], rules)
            places, gaps = places[~allowed], gaps[~allowed]
            largest = max(largest, float(np.fmax.reduce(gaps, initial=0)))
        count += len(places)
        for place in places[: rules.examples - len(examples)]:
            values = f"{format_value(first[place])} against {format_value(second[place])}"
            examples.append(f"{format_position(cells.position(int(place)))}: {values}")
    if count:
        share = f"{count:,} of {format_count(math.prod(left.shape), 'value')} differ{'s' * (count == 1)}"
        yield Difference(key, share + (f", by up to {largest:.6g}" if largest else ""), tuple(examples))


def _zip_cells(left: Source, right: Source) -> Iterator[tuple[int, Block, Block]]:
    """Yield flat blocks side by side, with their offset. Of two sparse arrays, only what either stores."""
    sources = [left, right]
    if 0 in left.shape:
        drain(left)
        drain(right)
        return
    if not (left.spec.sparse and right.spec.sparse):
        sources = [flatten(to_layout(source, "dense", DuplicateMerger(announce=False))) for source in sources]
    start = 0
    for ours, theirs in zip_blocks(sources):
        yield start, ours, theirs
        start += len(ours.data)


def _comparable(values: Array, spec: Spec) -> Array:
    return spell_missing(decode_if_bytes(values), spec)


def _unequal(first: Array, second: Array) -> Array:
    """Return `first != second`, without rounding a 64-bit integer to meet a float. NaN equals NaN."""
    kinds = kind_of(first.dtype) + kind_of(second.dtype)
    if "c" in kinds:
        return _unequal(first.real, second.real) | _unequal(first.imag, second.imag)
    if kinds in ("if", "uf"):
        return _unequal(second, first)
    if kinds in ("fi", "fu"):
        whole = convert(first, second.dtype)
        return (whole != second) | lossy_mask(first, whole)
    unequal = first != second
    return unequal & ~(np.isnan(first) & np.isnan(second)) if kinds in ("ff", "mm", "MM") and unequal.any() else unequal


def _gaps(first: Array, second: Array, rules: CompareOptions) -> tuple[Array, Array]:
    """Return how far apart unequal numbers are, and whether the tolerance allows it."""
    wide = np.clongdouble if "c" in kind_of(first.dtype) + kind_of(second.dtype) else np.longdouble
    with np.errstate(all="ignore"):
        if kind_of(first.dtype) == kind_of(second.dtype) and is_integer(first.dtype):
            gaps = np.maximum(first, second).astype(np.uint64) - np.minimum(first, second).astype(np.uint64)
            gaps = gaps.astype(wide)
        else:
            gaps = np.abs(first.astype(wide) - second.astype(wide))
        limits = rules.atol + rules.rtol * np.abs(second.astype(wide))
    return gaps, (gaps <= limits) & (limits > 0) & np.isfinite(gaps)
