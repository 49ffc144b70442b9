"""NumPy indices: parsing their notation, and working out what one means for a shape, without any data."""

from __future__ import annotations

import re
from itertools import islice, takewhile
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorprep.model.dtypes import INT64_MAX, is_integer
from tensorprep.model.errors import UsageError
from tensorprep.model.scalars import parse_integer
from tensorprep.model.spec import MAX_RANK, PartialShape, Shape, product
from tensorprep.model.tokens import END, TokenStream
from tensorprep.model.variable import Dims
from tensorprep.model.wording import format_shape

IndexItem: TypeAlias = int | slice | EllipsisType | np.ndarray[Any, Any] | None

_TOKEN = r"\.\.\.|[-+]?\w[\w.+]*|\S"
_NEW_AXIS = ("None", "newaxis", "np.newaxis")
_BOOLEANS = {"True": True, "true": True, "False": False, "false": False}


def parse_index(text: str) -> tuple[IndexItem, ...]:
    """Return the items of an index in NumPy's notation, such as `0:10, None` or `x[0:10, None]`."""
    if subscript := re.fullmatch(r"\s*[A-Za-z_]\w*\[(.*)\]\s*", text, re.DOTALL):
        text = subscript[1]
    tokens = TokenStream(text, _TOKEN, "the index", hint="Write it as in NumPy, such as '0:100, ..., None'.")
    items = [_parse_item(tokens)]
    while tokens.accept(",") and tokens.peek() != END:
        items.append(_parse_item(tokens))
    if tokens.peek() != END:
        tokens.fail("a comma")
    return tuple(items)


def index_array(values: object) -> np.ndarray[Any, Any]:
    """Return a nested list as an int64 index or a mask."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise UsageError("the lists inside an index must have equal lengths.") from None
    if array.dtype == bool:
        return array
    if array.size and (not is_integer(array.dtype) or int(array.max()) >= 2**63):
        raise UsageError(f"an index holds whole numbers or booleans, not {array.dtype} values.")
    return array.astype(np.int64)


def _parse_item(tokens: TokenStream) -> IndexItem:
    if tokens.accept("...", "Ellipsis"):
        return ...
    if tokens.accept("["):
        return index_array(_parse_list(tokens, depth=1))
    if tokens.peek() in (END, ","):
        tokens.fail("a number, a range, a list, None or ...")
    bounds = [_parse_bound(tokens)]
    while len(bounds) < 3 and tokens.accept(":"):
        bounds.append(_parse_bound(tokens))
    return slice(*bounds) if len(bounds) > 1 else bounds[0]


def _parse_bound(tokens: TokenStream) -> int | None:
    if tokens.peek() in (END, ",", ":") or tokens.accept(*_NEW_AXIS):
        return None
    return _parse_integer(tokens)


def _parse_list(tokens: TokenStream, depth: int) -> list[object]:
    if depth > MAX_RANK:
        tokens.fail(f"at most {MAX_RANK} levels of lists")
    values: list[object] = []
    while not tokens.accept("]"):
        if tokens.accept("["):
            values.append(_parse_list(tokens, depth + 1))
        elif tokens.peek() in _BOOLEANS:
            values.append(_BOOLEANS[tokens.take()])
        else:
            values.append(_parse_integer(tokens))
        if not tokens.accept(",") and tokens.peek() != "]":
            tokens.fail("a comma or ]")
    return values


def _parse_integer(tokens: TokenStream) -> int:
    try:
        value = parse_integer(tokens.peek())
    except UsageError:
        tokens.fail("a whole number")
    tokens.take()
    return value


class Indexing(NamedTuple):
    """What an index selects from an array of a given shape."""

    ranges: dict[int, range]
    """Per source axis. An integer is a range of one, whose axis `shape` lacks."""
    lists: dict[int, np.ndarray[Any, Any]]
    """Per source axis, flat and of one length: together they name points."""
    points_first: bool
    """Whether the points' axis moves to the front, as when a range separates the lists."""
    shape: PartialShape


def resolve_index(items: tuple[IndexItem, ...], shape: PartialShape) -> Indexing:
    """Return what `items` select from `shape`. An axis of unknown size gets no range, only its place in the shape."""
    ranges: dict[int, range] = {}
    lists: dict[int, Any] = {}
    sizes: list[int | None] = []
    point_items: list[int] = []
    points_at = axis = 0
    # Beside a list, NumPy counts an integer as a list when it places the points' axes.
    has_lists = any(isinstance(item, np.ndarray) for item in items)
    for number, item in enumerate(_with_ellipsis(items, shape)):
        if item is None:
            sizes.append(1)
        elif item is ...:
            skipped = len(shape) - sum(map(_count_axes, items))
            sizes += shape[axis : axis + skipped]
            axis += skipped
        elif isinstance(item, slice):
            sizes.append(_apply_range(item, axis, shape[axis], ranges))
            axis += 1
        else:
            if has_lists:
                if not point_items:
                    points_at = len(sizes)
                point_items.append(number)
            for positions in _to_position_lists(item, axis, shape):
                checked = _check_bounds(positions, axis, shape[axis])
                if isinstance(item, int):
                    ranges[axis] = range(int(checked), int(checked) + 1)
                else:
                    lists[axis] = checked
                axis += 1
    points_first = bool(point_items) and point_items[-1] - point_items[0] >= len(point_items)
    points = _broadcast_shape(list(lists.values()))
    if points_first:
        points_at = 0
    sizes[points_at:points_at] = points
    _check_rank(len(sizes))
    flat = {axis: np.broadcast_to(positions, points).ravel() for axis, positions in lists.items()}
    return Indexing(ranges, flat, points_first, tuple(sizes))


def resolve_reshape(shape: PartialShape, wanted: PartialShape) -> PartialShape:
    """Return `wanted` with its -1 filled in, if it holds as many cells as `shape`. None keeps that axis's size."""
    asked, cells = ",".join("keep" if size is None else str(size) for size in wanted), product(shape)
    _check_rank(len(wanted))
    if wanted.count(-1) > 1 or any((size or 0) < -1 for size in wanted):
        raise UsageError(f"the shape {asked} may hold one -1 and no other negative size.")
    if None in wanted[len(shape) :]:
        raise UsageError(f"the shape {asked} keeps an axis that {format_shape(shape)} does not have.")
    wanted = tuple(shape[axis] if size is None else size for axis, size in enumerate(wanted))
    given = product(tuple(size for size in wanted if size != -1))
    if -1 in wanted and given == 0:
        raise UsageError(f"the -1 in {asked} could be any size, since another is 0.")
    if cells is None or given is None:
        return tuple(None if size == -1 else size for size in wanted)
    if cells > INT64_MAX:
        raise UsageError(f"{format_shape(shape)} has {cells:,} cells; positions above 2^63 - 1 cannot be reshaped.")
    left_over = cells % given if -1 in wanted else cells - given
    if left_over:
        raise UsageError(f"{format_shape(shape)} has {cells:,} cells, which do not fill the shape {asked}.")
    return tuple(cells // given if size == -1 else size for size in wanted)


def labels_after_reshape(labels: Dims, old: PartialShape, new: PartialShape) -> Dims:
    """Return the labels of the axes that stay as they are, at the front and at the back."""
    result: list[str | None] = [None] * len(new)
    for axes in (range(min(len(old), len(new))), range(-1, -1 - min(len(old), len(new)), -1)):
        for axis in takewhile(lambda axis: old[axis] == new[axis], axes):
            if labels[axis] not in result[: axis if axis < 0 else 0]:
                result[axis] = result[axis] or labels[axis]
    return tuple(result)


def labels_after_index(labels: Dims, items: tuple[IndexItem, ...], shape: PartialShape) -> Dims:
    """Return the labels of the axes that an index leaves whole."""
    if any(isinstance(item, np.ndarray) for item in items):
        return ()
    remaining, result = iter(labels), list[str | None]()
    for item in _with_ellipsis(items, shape):
        if item is ...:
            result += islice(remaining, len(shape) - sum(map(_count_axes, items)))
        elif item is None:
            result.append(None)
        elif isinstance(item, slice):
            label = next(remaining)
            result.append(label if item == slice(None) else None)
        else:
            next(remaining)
    return tuple(result)


def _check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise UsageError(f"the result would have {rank} axes; the most is {MAX_RANK}.")


def _count_axes(item: IndexItem) -> int:
    if isinstance(item, np.ndarray) and item.dtype == bool:
        return item.ndim
    return 0 if item is None or item is ... else 1


def _with_ellipsis(items: tuple[IndexItem, ...], shape: PartialShape) -> tuple[IndexItem, ...]:
    ellipses, used = sum(item is ... for item in items), sum(map(_count_axes, items))
    if ellipses > 1:
        raise UsageError("an index may hold only one '...'.")
    if used > len(shape):
        raise UsageError(f"the index is for {used} axes, but the shape is {format_shape(shape)}.")
    return items if ellipses else (*items, ...)


def _apply_range(item: slice, axis: int, size: int | None, ranges: dict[int, range]) -> int | None:
    """Add a slice to `ranges`, unless it takes the whole axis, and return its length."""
    if item.step == 0:
        raise UsageError("the step of a range cannot be 0.")
    if size is None:
        return None
    chosen = range(size)[item]
    if chosen != range(size):
        ranges[axis] = chosen
    return len(chosen)


def _to_position_lists(item: int | np.ndarray[Any, Any], axis: int, shape: PartialShape) -> tuple[Any, ...]:
    if isinstance(item, int) or item.dtype != bool:
        return (np.asarray(item, np.int64),)
    covered = shape[axis : axis + item.ndim]
    if None not in covered and item.shape != covered:
        raise UsageError(f"the mask has shape {format_shape(item.shape)}, but it selects from {format_shape(covered)}.")
    return item.nonzero()


def _check_bounds(positions: Any, axis: int, size: int | None) -> Any:
    """Return the positions counted from the front, or refuse one that is out of bounds."""
    if size is None:
        return positions
    outside = (positions < -size) | (positions >= size)
    if outside.any():
        raise UsageError(f"index {positions[outside].flat[0]} is outside axis {axis}, which has size {size}.")
    return positions % max(size, 1)


def _broadcast_shape(lists: list[Any]) -> Shape:
    try:
        return np.broadcast_shapes(*(positions.shape for positions in lists))
    except ValueError:
        shapes = " and ".join(format_shape(positions.shape) for positions in lists)
        raise UsageError(f"lists of shapes {shapes} cannot be paired up.") from None
