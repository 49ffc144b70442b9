"""NumPy indices: parsing their notation, and working out what one means for a shape, without any data."""

from __future__ import annotations

import re
from itertools import islice, takewhile
from types import EllipsisType
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from tensorprep.model.bundle import AxisLabels
from tensorprep.model.dtypes import INT64_MAX, is_integer
from tensorprep.model.errors import UsageError
from tensorprep.model.scalars import parse_integer
from tensorprep.model.spec import MAX_RANK, PartialShape, Shape, product
from tensorprep.model.wording import format_shape

IndexItem: TypeAlias = int | slice | EllipsisType | np.ndarray[Any, Any] | None

_TOKEN = r"\.\.\.|[-+]?\w[\w.+]*|\S"
_NEW_AXIS = ("None", "newaxis", "np.newaxis")
_BOOLEANS = {"True": True, "true": True, "False": False, "false": False}


def parse_index(text: str) -> tuple[IndexItem, ...]:
    wrapped = re.fullmatch(r"\s*[A-Za-z_]\w*\[(.*)\]\s*", text, re.DOTALL)
    return _Parser(wrapped[1] if wrapped else text).items()


def index_array(values: object) -> np.ndarray[Any, Any]:
    """A nested list as an int64 index or a mask."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise UsageError("the lists inside an index must have equal lengths.") from None
    if array.dtype == bool:
        return array
    if array.size and (not is_integer(array.dtype) or int(array.max()) >= 2**63):
        raise UsageError(f"an index holds whole numbers or booleans, not {array.dtype} values.")
    return array.astype(np.int64)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: list[str] = ["", *reversed(re.findall(_TOKEN, text))]

    def items(self) -> tuple[IndexItem, ...]:
        items = [self._item()]
        while self._accept(",") and self._tokens[-1]:
            items.append(self._item())
        if self._tokens[-1]:
            self._fail("a comma")
        return tuple(items)

    def _item(self) -> IndexItem:
        if self._accept("...", "Ellipsis"):
            return ...
        if self._accept("["):
            return index_array(self._list(depth=1))
        if self._tokens[-1] in ("", ","):
            self._fail("a number, a range, a list, None or ...")
        bounds = [self._bound()]
        while len(bounds) < 3 and self._accept(":"):
            bounds.append(self._bound())
        return slice(*bounds) if len(bounds) > 1 else bounds[0]

    def _bound(self) -> int | None:
        return None if self._tokens[-1] in ("", ",", ":") or self._accept(*_NEW_AXIS) else self._integer()

    def _list(self, depth: int) -> list[object]:
        if depth > MAX_RANK:
            self._fail(f"at most {MAX_RANK} levels of lists")
        values: list[object] = []
        while not self._accept("]"):
            if self._accept("["):
                values.append(self._list(depth + 1))
            else:
                values.append(_BOOLEANS[self._tokens.pop()] if self._tokens[-1] in _BOOLEANS else self._integer())
            if not self._accept(",") and self._tokens[-1] != "]":
                self._fail("a comma or ]")
        return values

    def _integer(self) -> int:
        try:
            value = parse_integer(self._tokens[-1])
        except UsageError:
            self._fail("a whole number")
        self._tokens.pop()
        return value

    def _accept(self, *tokens: str) -> bool:
        return self._tokens[-1] in tokens and bool(self._tokens.pop())

    def _fail(self, expected: str) -> NoReturn:
        found = f"'{self._tokens[-1][:40]}'" if self._tokens[-1] else "the end"
        raise UsageError(
            f"cannot read the index '{self._text[:80]}': expected {expected}, found {found}.",
            hint="Write it as in NumPy, such as '0:100, ..., None'.",
        )


class Indexing(NamedTuple):
    ranges: dict[int, range]
    """Per source axis. An integer is a range of one, whose axis `shape` lacks."""
    lists: dict[int, np.ndarray[Any, Any]]
    """Per source axis, flat and of one length: together they name points."""
    points_first: bool
    """Whether the points' axis moves to the front, as when a range separates the lists."""
    shape: PartialShape


def resolve_index(items: tuple[IndexItem, ...], shape: PartialShape) -> Indexing:
    """An axis of unknown size yields no range or list, only its part of the result's shape."""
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
            skipped = len(shape) - sum(map(_axes_used, items))
            sizes += shape[axis : axis + skipped]
            axis += skipped
        elif isinstance(item, slice):
            sizes.append(_apply_range(item, axis, shape[axis], ranges))
            axis += 1
        else:
            if has_lists:
                points_at = points_at if point_items else len(sizes)
                point_items.append(number)
            for positions in _as_lists(item, axis, shape):
                checked = _within_bounds(positions, axis, shape[axis])
                if isinstance(item, int):
                    ranges[axis] = range(int(checked), int(checked) + 1)
                else:
                    lists[axis] = checked
                axis += 1
    points_first = bool(point_items) and point_items[-1] - point_items[0] >= len(point_items)
    points = _broadcast(list(lists.values()))
    points_at = 0 if points_first else points_at
    sizes[points_at:points_at] = points
    _check_rank(len(sizes))
    flat = {axis: np.broadcast_to(positions, points).ravel() for axis, positions in lists.items()}
    return Indexing(ranges, flat, points_first, tuple(sizes))


def resolve_reshape(shape: PartialShape, wanted: PartialShape) -> PartialShape:
    """`wanted` with its -1 filled in, if it holds as many cells as `shape`. None keeps that axis's size."""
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
    if cells % given if -1 in wanted else cells != given:
        raise UsageError(f"{format_shape(shape)} has {cells:,} cells, which do not fill the shape {asked}.")
    return tuple(cells // given if size == -1 else size for size in wanted)


def labels_after_reshape(labels: AxisLabels, old: PartialShape, new: PartialShape) -> AxisLabels:
    """Return the labels of the axes that stay as they are, at the front and at the back."""
    result: list[str | None] = [None] * len(new)
    for axes in (range(min(len(old), len(new))), range(-1, -1 - min(len(old), len(new)), -1)):
        for axis in takewhile(lambda axis: old[axis] == new[axis], axes):
            if labels[axis] not in result[: axis if axis < 0 else 0]:
                result[axis] = result[axis] or labels[axis]
    return tuple(result)


def labels_after_index(labels: AxisLabels, items: tuple[IndexItem, ...], shape: PartialShape) -> AxisLabels:
    """Return the labels of the axes that an index leaves whole."""
    if any(isinstance(item, np.ndarray) for item in items):
        return ()
    remaining, result = iter(labels), list[str | None]()
    for item in _with_ellipsis(items, shape):
        if item is ...:
            result += islice(remaining, len(shape) - sum(map(_axes_used, items)))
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


def _axes_used(item: IndexItem) -> int:
    if isinstance(item, np.ndarray) and item.dtype == bool:
        return item.ndim
    return 0 if item is None or item is ... else 1


def _with_ellipsis(items: tuple[IndexItem, ...], shape: PartialShape) -> tuple[IndexItem, ...]:
    ellipses, used = sum(item is ... for item in items), sum(map(_axes_used, items))
    if ellipses > 1:
        raise UsageError("an index may hold only one '...'.")
    if used > len(shape):
        raise UsageError(f"the index is for {used} axes, but the shape is {format_shape(shape)}.")
    return items if ellipses else (*items, ...)


def _apply_range(item: slice, axis: int, size: int | None, ranges: dict[int, range]) -> int | None:
    if item.step == 0:
        raise UsageError("the step of a range cannot be 0.")
    if size is None:
        return None
    chosen = range(size)[item]
    if chosen != range(size):
        ranges[axis] = chosen
    return len(chosen)


def _as_lists(item: int | np.ndarray[Any, Any], axis: int, shape: PartialShape) -> tuple[Any, ...]:
    if isinstance(item, int) or item.dtype != bool:
        return (np.asarray(item, np.int64),)
    covered = shape[axis : axis + item.ndim]
    if None not in covered and item.shape != covered:
        raise UsageError(f"the mask has shape {format_shape(item.shape)}, but it selects from {format_shape(covered)}.")
    return item.nonzero()


def _within_bounds(positions: Any, axis: int, size: int | None) -> Any:
    if size is None:
        return positions
    outside = (positions < -size) | (positions >= size)
    if outside.any():
        raise UsageError(f"index {positions[outside].flat[0]} is outside axis {axis}, which has size {size}.")
    return positions % max(size, 1)


def _broadcast(lists: list[Any]) -> Shape:
    try:
        return np.broadcast_shapes(*(positions.shape for positions in lists))
    except ValueError:
        shapes = " and ".join(format_shape(positions.shape) for positions in lists)
        raise UsageError(f"lists of shapes {shapes} cannot be paired up.") from None
