"""How two arrays, or two sets of arrays, differ in content."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.casting import convert, lossy_mask
from tensorprep.engine.executors.entries import DuplicateMerger
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.zip import zip_blocks
from tensorprep.engine.inspection.cells import (
    Cells,
    format_position,
    format_value,
    list_lengths,
    locate_element,
    split_gaps,
)
from tensorprep.engine.sources.basic import Mapped, drain
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.parts import list_parts
from tensorprep.engine.sources.widened import widen
from tensorprep.model.dtypes import (
    DType,
    field_names,
    format_dtype,
    is_integer,
    is_masked,
    is_numeric,
    is_timedelta,
    kind_of,
    value_dtype,
)
from tensorprep.model.source import Field, Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Block
from tensorprep.model.text import decode_if_bytes
from tensorprep.model.times import compare_times, has_fixed_unit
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
    first, second = value_dtype(left.spec.dtype), value_dtype(right.spec.dtype)
    if left.spec.ragged != right.spec.ragged:
        yield Difference(key, f"{left.spec} against {right.spec}")
        return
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
        yield from (_compare_lists if left.spec.ragged else _compare_values)(key, left, right, rules)


def have_same_values(left: Source, right: Source) -> bool:
    """Return whether two arrays have equal shapes and values, whatever their dtypes and layouts."""
    rules = CompareOptions(ignore_dtype=True, examples=0)
    return left is right or not any(compare("", _on_host(left), _on_host(right), rules))


def _on_host(source: Source) -> Source:
    source = source.resolve()
    return Mapped(source, source.spec, lambda block, _: block.map_arrays(to_host), elementwise=True)


def _family(dtype: DType) -> str:
    """Return the name of the family of dtypes within which values can be compared."""
    if is_timedelta(dtype) and not has_fixed_unit(dtype):
        return "months"
    return next((name for name, kinds in _FAMILIES.items() if kind_of(value_dtype(dtype)) in kinds), str(dtype))


def _compare_lists(key: str, left: Source, right: Source, rules: CompareOptions) -> Iterator[Difference]:
    """Compare the lengths, and if those are equal, the elements."""
    exactly = CompareOptions(examples=rules.examples)
    for difference in _compare_values(key, list_lengths(left), list_lengths(right), exactly, noun="list length"):
        yield difference
        return
    ours, theirs = (list_parts(lists)["data"] for lists in (left, right))
    yield from _compare_values(key, ours, theirs, rules, noun="element", locate=lambda at: locate_element(left, *at))


def _compare_values(
    key: str,
    left: Source,
    right: Source,
    rules: CompareOptions,
    *,
    noun: str = "value",
    locate: Callable[[Shape], Shape] = tuple,
) -> Iterator[Difference]:
    count, largest = 0, 0.0
    examples: list[str] = []
    for start, ours, theirs in _zip_cells(left, right):
        places, distance = _find_differences(ours.data, theirs.data, rules)
        count, largest = count + len(places), max(largest, distance)
        for place in places[: rules.examples - len(examples)]:
            position = locate(Cells(ours, start, left.shape).position(int(place)))
            first = format_value(ours.data[place], nullable=left.spec.nullable)
            second = format_value(theirs.data[place], nullable=right.spec.nullable)
            examples.append(f"{format_position(position)}: {first} against {second}")
    if count:
        share = f"{count:,} of {format_count(math.prod(left.shape), noun)} differ{'s' * (count == 1)}"
        yield Difference(key, share + (f", by up to {largest:.6g}" if largest else ""), tuple(examples))


def _find_differences(first: Array, second: Array, rules: CompareOptions) -> tuple[Array, float]:
    """Return the positions of the values that differ, and the greatest distance between two such numbers."""
    if is_masked(first.dtype) or is_masked(second.dtype):
        (first, our_gaps), (second, their_gaps) = split_gaps(first), split_gaps(second)
        present = np.flatnonzero(~(our_gaps | their_gaps))
        places, distance = _find_differences(first[present], second[present], rules)
        return np.union1d(present[places], np.flatnonzero(our_gaps != their_gaps)), distance
    places = np.flatnonzero(_unequal(decode_if_bytes(first), decode_if_bytes(second)))
    if not len(places) or not is_numeric(first.dtype):
        return places, 0
    distances, allowed = _distances(first[places], second[places], rules)
    return places[~allowed], float(np.fmax.reduce(distances[~allowed], initial=0))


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
    if kinds in ("mm", "MM"):
        return ~compare_times(np.equal, first, second) & ~(np.isnat(first) & np.isnat(second))
    unequal = first != second
    return unequal & ~(np.isnan(first) & np.isnan(second)) if kinds == "ff" and unequal.any() else unequal


def _distances(first: Array, second: Array, rules: CompareOptions) -> tuple[Array, Array]:
    """Return how far apart unequal numbers are, and whether the tolerance allows it."""
    wide = np.clongdouble if "c" in kind_of(first.dtype) + kind_of(second.dtype) else np.longdouble
    with np.errstate(all="ignore"):
        if kind_of(first.dtype) == kind_of(second.dtype) and is_integer(first.dtype):
            distances = np.maximum(first, second).astype(np.uint64) - np.minimum(first, second).astype(np.uint64)
            distances = distances.astype(wide)
        else:
            distances = np.abs(first.astype(wide) - second.astype(wide))
        limits = rules.atol + rules.rtol * np.abs(second.astype(wide))
    return distances, (distances <= limits) & (limits > 0) & np.isfinite(distances)
