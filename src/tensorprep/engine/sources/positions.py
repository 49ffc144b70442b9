"""Arithmetic on the positions of rows, in each of their forms: a range, an array or a bitmap."""

from __future__ import annotations

import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.blocks import take_along
from tensorprep.engine.runtime.context import budget, ordered_map
from tensorprep.engine.sources.cursor import rechunk
from tensorprep.engine.sources.streams import block_spans, map_spans
from tensorprep.model.bitmap import LISTED_BITS, Bitmap
from tensorprep.model.dtypes import DType, index_dtype
from tensorprep.model.source import Positions, Span, positions_to_array
from tensorprep.model.tensors import Array

Function = TypeVar("Function", bound=Callable[..., Any])
_BITS_PER_POSITION = 64


def shared_by_columns(function: Function) -> Function:
    """Keep each result for as long as the arguments live, as every column of a table asks for the same positions."""
    results: dict[tuple[object, ...], Any] = {}

    @wraps(function)
    def look_up(*arguments: Any) -> Any:
        objects = [each for each in arguments if not isinstance(each, range | int)]
        key = tuple(each if isinstance(each, range | int) else (id(each),) for each in arguments)
        if key in results:
            return results[key]
        result = function(*arguments)
        if objects and not _refers_to(result, objects):
            results[key] = result
            for each in objects:
                weakref.finalize(each, results.pop, key, None).atexit = False
        return result

    return look_up  # type: ignore[return-value]


def _refers_to(result: Any, objects: list[Any]) -> bool:
    """Return whether keeping the result would keep an argument alive for ever."""
    return any(result is each or getattr(result, "base", None) is each for each in objects)


def true_positions(masks: Iterable[Array], size: int) -> Positions:
    """Return where the consecutive host masks of an axis are true, in the form that takes the least memory."""
    budget().require(size // 7, f"a bit for each of {size:,} positions")
    bitmap = Bitmap(rechunk(masks, LISTED_BITS), size)
    if not len(bitmap):
        return np.zeros(0, np.int64)
    first, last = int(bitmap[0]), int(bitmap[-1])
    if last - first + 1 == len(bitmap):
        return range(first, last + 1)
    return bitmap if len(bitmap) > max(size // _BITS_PER_POSITION, budget().cache_items) else bitmap[:]


def is_increasing(positions: Positions) -> bool:
    if isinstance(positions, range):
        return positions.step > 0 or len(positions) < 2
    if isinstance(positions, Bitmap):
        return True
    pieces = (positions[start : stop + 1] for start, stop in block_spans(len(positions), LISTED_BITS))
    return all((piece[1:] > piece[:-1]).all() for piece in pieces)


def count_below(positions: Positions, bound: int) -> int:
    return bisect_left(positions, bound) if isinstance(positions, range) else int(positions.searchsorted(bound))


def positions_in_range(positions: Positions, start: int, stop: int) -> Positions:
    """Return the ascending positions from `start` to `stop`, counted from `start`. They are not a bitmap."""
    if isinstance(positions, Bitmap):
        positions, start, stop = _list_bits(positions, start, stop), 0, stop - start
    inside = positions[count_below(positions, start) : count_below(positions, stop)]
    if not len(inside):
        return range(0)
    first, last = int(inside[0]) - start, int(inside[-1]) - start
    if last - first + 1 == len(inside):
        return range(first, last + 1)
    if isinstance(inside, range):
        return range(first, last + 1, inside.step)
    return inside - start if start else inside


def _list_bits(bitmap: Bitmap, start: int, stop: int) -> Array:
    if native.kernels and start <= stop <= bitmap.size:
        return native.list_bits(bitmap.bits, start, stop)
    return np.flatnonzero(bitmap.mask(start, stop))


def compose(outer: Positions, inner: Positions) -> Positions:
    """Return `outer[inner]`."""
    if not len(inner):
        return range(0)
    if isinstance(inner, range) and not isinstance(outer, Bitmap):
        return outer[inner.start :: inner.step][: len(inner)]
    return (_compose if len(inner) <= budget().block_items else _compose_once)(outer, inner)


def _compose(outer: Positions, inner: Positions) -> Positions:
    is_bitmap_of_range = isinstance(outer, range) and outer.step > 0 and isinstance(inner, Bitmap)
    if is_bitmap_of_range or (isinstance(outer, Bitmap) and is_increasing(inner)):
        return _compose_ascending(outer, inner)
    if isinstance(outer, range):
        return positions_to_array(inner) * outer.step + outer.start
    table = _make_array(outer.__getitem__, len(outer), index_dtype(outer.size)) if isinstance(outer, Bitmap) else outer
    return _make_array(lambda span: take_along(table, inner[span]), len(inner), np.dtype(np.int64))


def _make_array(make_span: Callable[[slice], Array], length: int, dtype: DType) -> Array:
    """Return the array of these spans, made on all threads."""
    made = np.empty(length, dtype)

    def fill(span: slice) -> None:
        made[span] = make_span(span)

    map_spans(fill, length)
    return made


_compose_once = shared_by_columns(_compose)


def _compose_ascending(outer: Positions, inner: Positions) -> Positions:
    """Compose them a piece of the axis at a time, so that neither is ever listed whole."""
    first, end = int(outer[inner[0]]), int(outer[inner[-1]]) + 1

    def compose_within(span: Span) -> Array:
        places = positions_in_range(inner, *(count_below(outer, bound) for bound in span))
        return take_along(positions_to_array(positions_in_range(outer, *span)), places)

    def mask_within(span: Span) -> Array:
        mask = np.zeros(span[1] - span[0], bool)
        mask[compose_within(span)] = True
        return mask

    if len(inner) > max(end // _BITS_PER_POSITION, budget().block_items):
        return Bitmap(ordered_map(mask_within, block_spans(end, LISTED_BITS)), end)
    spans = ((first + start, first + stop) for start, stop in block_spans(end - first, LISTED_BITS))
    return np.concatenate([compose_within(span) + span[0] for span in spans])


@shared_by_columns
def unique_positions(positions: Positions, size: int) -> Positions:
    """Return the positions in ascending order, once each."""
    if isinstance(positions, range):
        return positions if positions.step > 0 else positions[::-1]
    if size > 8 * len(positions):
        return np.unique(positions)
    present = np.zeros(size, bool)
    present[positions] = True
    return true_positions([present], size)


@shared_by_columns
def ranks_in(ascending: Positions, positions: Array) -> Array:
    """Return the place of each position among those that ascend."""
    if isinstance(ascending, range):
        is_all = ascending.start == 0 and ascending.step == 1
        return positions if is_all else (positions - ascending.start) // ascending.step
    listed = positions_to_array(ascending)
    if not len(listed) or listed[-1] - listed[0] > 8 * len(positions):
        return listed.searchsorted(positions)
    ranks = np.empty(listed[-1] - listed[0] + 1, np.int64)
    ranks[listed - listed[0]] = np.arange(len(listed))
    return take_along(ranks, positions - listed[0])


class Window(NamedTuple):
    start: int
    stop: int
    wanted: Positions
    """Counted from `start`."""


def plan_windows(positions: Positions, size: int, most: int, gap: int) -> Iterator[Window]:
    """Yield windows of at most `most` rows that cover the positions, reading through gaps of up to `gap` rows."""
    for first, last in _dense_ranges(positions, gap):
        # Reading through to the ends lets a checksum be verified.
        first, last = 0 if first < gap else first, size if size - last < gap else last
        for start in range(first, last, most):
            stop = min(start + most, last)
            yield Window(start, stop, positions_in_range(positions, start, stop))


def _dense_ranges(positions: Positions, gap: int) -> Iterator[Span]:
    if not len(positions):
        return
    first = int(positions[0])
    if not isinstance(positions, range) or positions.step > gap:
        for start, stop in block_spans(len(positions), LISTED_BITS):
            piece = positions_to_array(positions[start : stop + 1])
            for place in np.flatnonzero(np.diff(piece) > gap).tolist():
                yield first, int(piece[place]) + 1
                first = int(piece[place + 1])
    yield first, int(positions[-1]) + 1
