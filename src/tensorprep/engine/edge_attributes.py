"""Keeping the arrays that run over a sparse array's entries, such as edge attributes, in step with those entries."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.coordinates import ravel
from tensorprep.backend.segments import number_within_runs, repeat_segments, segment_lengths
from tensorprep.backend.sorting import group_starts
from tensorprep.engine.alignment import align_label
from tensorprep.engine.executors.entries import coo_blocks, to_coo
from tensorprep.engine.executors.ordering import order_by_codes
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources.basic import Streamed, host_blocks, load_values
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.positions import is_increasing
from tensorprep.engine.sources.stored import StoredCoo
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense, RowSparse
from tensorprep.model.variable import Effect, Variable
from tensorprep.model.wording import format_list

_INT64 = np.dtype(np.int64)
_NEW = -1
_BYTES_PER_ENTRY = 64
"""The old and the new positions, and their sort."""


def has_edge_attributes(bundle: Bundle, matrix: Variable) -> bool:
    return matrix.entry_dim in bundle.sizes


def follow_entries(bundle: Bundle, key: str, order: Array | None, others: Collection[str] = ()) -> Bundle:
    """Return the bundle with the attributes of the entries of `key` in their new `order`, which planning lacks.

    An entry at -1 is new, and its attributes are missing. `others` have changed as well, and lose their attributes.
    """
    label = bundle[key].entry_dim
    assert label
    changed = [each for each in (key, *others) if bundle[each].entry_dim == label]
    edges = align_label(bundle.with_fields(entry_dim=dict.fromkeys(changed)), label)
    if order is None:
        result = edges.with_planned(None)
    elif _NEW in order:
        from tensorprep.engine.joining import select_or_fill

        filled = {
            name: bundle[name].with_data(select_or_fill(bundle.find(name), order, axis), Effect.CONVERTS)
            for name, (axis,) in edges.followers.items()
        }
        result = edges.bundle.with_variables(filled)
    else:
        result = edges.select(order)
    return result.with_fields(entry_dim={key: label})


def trace_entries(matrix: Source, move: Callable[[Source], Source]) -> Array:
    """Return where each entry of `move(matrix)` was, by moving the entries' own positions in place of their values."""

    def numbered() -> Iterator[Block]:
        count = 0
        for block in host_blocks(matrix):
            is_entry = block.data != 0 if isinstance(block, Dense | RowSparse) else np.ones(len(block.data), bool)
            yield block.with_data(np.where(is_entry, count + is_entry.cumsum().reshape(is_entry.shape), 0))
            count += int(is_entry.sum())

    budget().require(16 * (matrix.spec.nnz or 0), "the order of the edge attributes")
    moved = move(Streamed(matrix.spec.replace(dtype=_INT64), numbered))
    return np.concatenate([np.zeros(0, _INT64), *(block.data[block.data != 0] for block in host_blocks(moved))]) - 1


def with_layout(bundle: Bundle, key: str, source: Source) -> Bundle:
    """Return the bundle with a matrix in the layout that a format needs, and its edge attributes in that order."""
    result = bundle.with_fields(data={key: source})
    if source is bundle.arrays[key] or not has_edge_attributes(bundle, bundle[key]):
        return result
    return follow_by_coordinates(result, key, bundle.arrays[key])


def follow_by_coordinates(
    bundle: Bundle, key: str, before: Source, *, duplicates: str | None = None, reverses: bool = False
) -> Bundle:
    """Return the bundle with each entry of `key` given the attributes of the entry that `before` had at its position.

    With `reverses`, an added edge gets those of its reverse. Of merged `duplicates` the first or the last counts, if
    that is how their values were chosen, and otherwise they must agree.
    """
    if isinstance(bundle.arrays[key], Planned):
        return follow_entries(bundle, key, None)
    after = cache_unless_rereadable(bundle.arrays[key])
    bundle = bundle.with_fields(data={key: after})
    old, new = _list_positions(before, with_zeros=not reverses), _list_positions(after)
    by_position = order_by_codes([old + 1])
    old, matrix = old[by_position], bundle[key]
    first, end = old.searchsorted(new), old.searchsorted(new, "right")
    is_added = first == end
    if reverses:
        reverse = new % after.shape[1] * after.shape[1] + new // after.shape[1]
        first = np.where(is_added, old.searchsorted(reverse), first)
        end = np.where(is_added, old.searchsorted(reverse, "right"), end)
    repeat, count = _count_repeats(new)
    is_merged = count < end - first
    edge_keys = list(align_label(bundle, matrix.entry_dim or "").axes)
    if (is_added | is_merged).any() and any(bundle[name].refers_to for name in edge_keys):
        return bundle.with_fields(entry_dim={key: None})  # the attributes stay with the edge list, which is unchanged
    if duplicates not in ("first", "last"):
        _require_agreement(bundle, key, by_position, first[is_merged], end[is_merged])
    chosen = np.minimum(end - 1 if duplicates == "last" else first + repeat, end - 1)
    order = np.where(first == end, _NEW, np.append(by_position, _NEW)[chosen])
    if _NEW in order:
        note(f"{format_list(edge_keys)} is missing for the {np.count_nonzero(order == _NEW):,} edges that are new.")
    return follow_entries(bundle, key, order)


def _list_positions(matrix: Source, *, with_zeros: bool = True) -> Array:
    """Return the flat position of each entry. Unless `with_zeros`, a stored zero is at -1."""
    found, count = [np.zeros(0, _INT64)], 0
    for block in coo_blocks(to_coo(matrix)):
        positions = ravel([to_host(coord) for coord in block.coords], matrix.shape)
        found.append(positions if with_zeros else np.where(to_host(block.data) == 0, -1, positions))
        count += len(block.data)
        budget().require(_BYTES_PER_ENTRY * count, "the order of the edge attributes")
    return np.concatenate(found)


def _count_repeats(positions: Array) -> tuple[Array, Array]:
    """Return how many equal positions come before each, and how many there are in all."""
    if is_increasing(positions):
        return np.zeros(len(positions), _INT64), np.ones(len(positions), _INT64)
    order = order_by_codes([positions])
    runs = np.append(np.flatnonzero(group_starts([positions[order]])), len(order))
    repeat, count = np.empty((2, len(order)), _INT64)
    repeat[order] = number_within_runs(segment_lengths(runs))
    count[order] = repeat_segments(segment_lengths(runs), runs)
    return repeat, count


def _require_agreement(bundle: Bundle, key: str, by_position: Array, first: Array, end: Array) -> None:
    """Refuse to merge the entries from each `first` to its `end` if an attribute tells them apart."""
    if not len(first):
        return
    steps = np.bincount(first, minlength=len(by_position)) - np.bincount(end - 1, minlength=len(by_position))
    pairs = np.flatnonzero(np.cumsum(steps))
    for name, (axis,) in align_label(bundle, bundle[key].entry_dim or "").axes.items():
        attribute = bundle.arrays[name]
        if attribute.spec.layout == "dense":
            one, next_ = (load_values(select(attribute, by_position[pairs + step], axis)) for step in (0, 1))
            if ((one == next_) | ((one != one) & (next_ != next_))).all():
                continue
        raise DataError(
            f"duplicate entries of '{key}' are merged, but they differ in '{name}'.",
            hint=f"Drop '{name}' first, or choose an entry with coalesce --duplicates first or last.",
        )


def select_entries(matrix: Source, positions: Positions | None) -> Source:
    """Return the entries at these positions in stored order, as COO. Planning has no `positions`."""
    if positions is None:
        return Planned(Spec("coo", matrix.spec.shape, matrix.spec.dtype))
    entries = cache_unless_rereadable(to_coo(matrix))
    count = sum(len(block.data) for block in entries.blocks())

    def select_part(dtype: np.dtype[np.generic], axis: int | None) -> Source:
        def produce() -> Iterator[Block]:
            for block in coo_blocks(entries):
                yield Dense(to_host(block.data if axis is None else block.coords[axis]).astype(dtype, copy=False))

        return select(Streamed(Spec("dense", (count,), dtype), produce), positions)

    coords = [select_part(_INT64, axis) for axis in range(matrix.spec.rank)]
    return StoredCoo("the entries", matrix.shape, select_part(matrix.spec.dtype, None), coords)
