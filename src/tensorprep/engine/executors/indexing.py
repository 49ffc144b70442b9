"""NumPy's full indexing, composed from selections, a transpose and reshapes."""

from __future__ import annotations

import math

import numpy as np

from tensorprep.engine.executors.layouts import restore_layout, to_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.sources.long_rows import split_rows
from tensorprep.model.dtypes import INT64_MAX
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.indexing import Indexing, IndexItem, resolve_index
from tensorprep.model.source import Source
from tensorprep.model.spec import MAX_RANK, Layout, Spec


def split_list_index(items: tuple[IndexItem, ...]) -> tuple[IndexItem, slice | int] | None:
    """Return what an index takes of the rows and of each list, unless it is for the rows alone."""
    given = [item for item in items if item is not Ellipsis]
    if len(given) == 1 and items[0] is Ellipsis:
        given.insert(0, slice(None))
    if len(given) < 2:
        return None
    if len(given) > 2 or not isinstance(given[1], slice | int):
        raise UsageError("lists are indexed by one range or one position, as in ':, -50:' or ':, -1'.")
    resolve_index((given[1],), (None,))
    return given[0], given[1]


def indexed_spec(spec: Spec, items: tuple[IndexItem, ...]) -> Spec:
    if spec.ragged and (parts := split_list_index(items)):
        rows = indexed_spec(spec, parts[:1])
        return rows.with_layout("list" if isinstance(parts[1], slice) else "dense", rows.shape)
    indexing = resolve_index(items, spec.shape)
    if len(indexing.shape) != spec.rank:
        spec.refuse_lists("given another number of axes")
    return spec.with_layout(_result_layout(spec.layout, items, indexing), indexing.shape)


def index(source: Source, items: tuple[IndexItem, ...], key: str = "KEY") -> Source:
    """Return `source[items]`. Hints call the array `key`."""
    result = indexed_spec(source.spec, items)
    if source.spec.ragged and (parts := split_list_index(items)):
        from tensorprep.engine.executors.lists import pick_from_lists, slice_lists

        rows, within = index(source, parts[:1]), parts[1]
        return slice_lists(rows, within) if isinstance(within, slice) else pick_from_lists(rows, within, key)
    indexing = resolve_index(items, source.shape)
    # The major axis goes first, so that its selection reaches the reader.
    major = source.spec.major or 0
    if major in indexing.ranges:
        source = select(source, indexing.ranges[major], major)
    source, lists = _select_listed_positions(source, indexing)
    for axis, positions in indexing.ranges.items():
        source = source if axis == major else select(source, positions, axis)
    if lists:
        source = _select_points(source, lists, indexing.points_first)
    if not result.rank and source.spec.sparse:
        source = to_layout(source, "dense")
    return restore_layout(reshape(source, result.sizes), result.layout)


def _select_listed_positions(source: Source, indexing: Indexing) -> tuple[Source, dict[int, np.ndarray]]:
    """Return the array cut down to the positions that several index lists name, and the lists renumbered."""
    lists = dict(indexing.lists)
    if len(lists) > 1:
        for axis, positions in indexing.lists.items():
            used, lists[axis] = np.unique(positions, return_inverse=True)
            source = select(source, used, axis)
    return source, lists


def _select_points(source: Source, lists: dict[int, np.ndarray], first: bool) -> Source:
    """Return the listed axes merged into one that runs over the points."""
    axes = list(lists)
    others = [axis for axis in range(source.spec.rank) if axis not in lists]
    place = 0 if first else axes[0]
    sizes = tuple(source.shape[axis] for axis in axes)
    source = transpose(source, [*others[:place], *axes, *others[place:]])
    if len(axes) == 1:
        return select(source, lists[axes[0]], place)
    if math.prod(source.shape) > INT64_MAX:
        raise UsageError("several lists cannot index more than 2^63 - 1 cells.", hint="Narrow the other axes first.")
    merged = reshape(source, (*source.shape[:place], math.prod(sizes), *source.shape[place + len(axes) :]))
    flat = np.ravel_multi_index(tuple(lists.values()), sizes) if math.prod(sizes) else np.zeros(0, np.int64)
    return select(merged, flat, place)


def _result_layout(layout: Layout, items: tuple[IndexItem, ...], indexing: Indexing) -> Layout:
    rank = len(indexing.shape)
    if layout == "dense" or rank == 0:
        return "dense"
    if layout == "list":
        return layout
    if layout == "row_sparse":
        # Under a new first axis, all of the array would be one dense row.
        return "coo" if items[0] is None or (indexing.points_first and 0 not in indexing.lists) else layout
    return layout if rank == 2 else "coo"


def split_coordinate_matrix(matrix: Source, what: str) -> list[Source]:
    """Return the rows of a short, wide matrix, such as COO coordinates or 2 x E edges, as a source each."""
    if not matrix.spec.dense or matrix.spec.rank != 2 or matrix.shape[0] > MAX_RANK:
        raise DataError(f"{what} is {matrix.spec}, not a dense matrix with a row for each axis.")
    return list(map(split_rows(matrix), range(matrix.shape[0])))
