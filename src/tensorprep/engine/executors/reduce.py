"""The reduction executor: it offers an array's lines along an axis to a function that asks for their totals.

The function does not see how they are had: from one block, from sorted entries, or from a pass over the array.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import DeviceCache, array_module, on_host, to_device_of
from tensorprep.backend.coordinates import ravel
from tensorprep.backend.segments import segment_lengths
from tensorprep.backend.sorting import group_starts
from tensorprep.backend.totals import Accumulator, add_entries, add_rows, fold_block
from tensorprep.engine.executors.entries import DuplicateMerger, eliminate_zeros, sorted_entries, to_canonical, to_coo
from tensorprep.engine.executors.groups import Groups
from tensorprep.engine.executors.layouts import restore_layout, to_layout
from tensorprep.engine.executors.lists import elements_with_rows, mean_length
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import InMemory, Mapped, Streamed, empty_on_device, map_blocks
from tensorprep.engine.sources.long_rows import split_rows, stack_rows
from tensorprep.engine.sources.streams import has_long_rows, with_offsets
from tensorprep.model.dtypes import INT64_MAX, DType, index_dtype, is_inexact
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Layout, Spec
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Dense, Ragged

_BYTES_PER_TOTAL = 16
_MIN_VALUES_PER_TOTAL = 8


class Lines(ABC):
    """Some lines of an array along an axis, each of which is reduced to one value."""

    dtype: DType
    length: Array
    """The values in each line, stored or not: a number, or an array that broadcasts against the totals."""
    sparse: bool
    """Whether zeros may be left out of the totals."""

    @abstractmethod
    def totals(self, *accumulators: Accumulator) -> list[Array]:
        """Return each accumulator's total for each line. A call may cost a pass over the array."""


Reduction = Callable[[Lines], Array]


class BlockLines(Lines):
    """The lines of a block that holds all of `axis`."""

    def __init__(self, block: Block, axis: int) -> None:
        self.dtype, self.sparse = block.data.dtype, isinstance(block, Compressed)
        self.length = segment_lengths(block.indptr) if isinstance(block, Ragged) else block.shape[axis]
        self._block, self._axis = block, axis

    def totals(self, *accumulators: Accumulator) -> list[Array]:
        return [fold_block(self._block, self._axis, accumulator) for accumulator in accumulators]


class _SortedLines(Lines):
    """The lines that some entries make up, given the line of each."""

    def __init__(self, values: Array, line_ids: Array, count: int, length: Array) -> None:
        self.dtype, self.length, self.sparse = values.dtype, length, True
        self._values, self._line_ids, self._count = values, line_ids, count

    def totals(self, *accumulators: Accumulator) -> list[Array]:
        totals = [accumulator.start(self._count, self._values) for accumulator in accumulators]
        for accumulator, total in zip(accumulators, totals, strict=True):
            add_entries(total, self._line_ids, self._values, accumulator)
        return totals


class _LongLists(Lines):
    """Lists of which some are too long for a block. Their totals are held."""

    def __init__(self, source: Source, lengths: Array) -> None:
        self.dtype, self.length, self.sparse, self._source = source.spec.dtype, lengths, False, source

    def totals(self, *accumulators: Accumulator) -> list[Array]:
        count = len(self.length)
        budget().require(_BYTES_PER_TOTAL * len(accumulators) * count, f"a total for each of {count:,} lists")
        totals = [accumulator.start(count, np.zeros(0, self.dtype)) for accumulator in accumulators]
        for rows, values in elements_with_rows(self._source):
            for accumulator, total in zip(accumulators, totals, strict=True):
                add_entries(total, rows, values, accumulator)
        return totals


class AllLines(Lines):
    """All the lines of an array, whose totals are held. With `groups`, those have a first axis for them."""

    def __init__(self, source: Source, axis: int, groups: Groups | None = None) -> None:
        self._source, self._axis = to_canonical(source), axis
        self.dtype, self.length, self.sparse = source.spec.dtype, source.shape[axis], source.spec.sparse
        self._shape = self._line_shape = source.shape[:axis] + source.shape[axis + 1 :]
        self._codes = None if groups is None else DeviceCache(groups.codes)
        self._nothing = empty_on_device(self.dtype)
        if groups is not None:
            self._shape = (groups.size, *self._line_shape)
            self.length = to_device_of(groups.counts().reshape(-1, *[1] * len(self._line_shape)), self._nothing)

    def totals(self, *accumulators: Accumulator) -> list[Array]:
        count, spec = math.prod(self._shape), self._source.spec
        nbytes = _BYTES_PER_TOTAL * len(accumulators) * count
        budget().require(nbytes, f"a total for each of {count:,} lines", on_device=not on_host(self._nothing))
        totals = [accumulator.start(count, self._nothing) for accumulator in accumulators]
        if spec.major is not None and self._axis != spec.major and self._codes is None:
            self._fill_from_whole_lines(totals, accumulators)
        elif _MIN_VALUES_PER_TOTAL * count <= budget().block_items and all(
            each.allows_any_order(self.dtype, self._source.shape[self._axis]) for each in accumulators
        ):
            self._add_on_threads(totals, accumulators)
        else:
            for start, block in with_offsets(self._source.blocks()):
                self._add_block(totals, accumulators, start, block)
        return [total.reshape(self._shape) for total in totals]

    def _fill_from_whole_lines(self, totals: list[Array], accumulators: Sequence[Accumulator]) -> None:
        def fold(block: Block, start: int) -> tuple[slice, list[Array]]:
            rows = slice(start, start + blocks.length(block))
            own = [each if each.centers is None else each._replace(centers=each.centers[rows]) for each in accumulators]
            return rows, BlockLines(block, self._axis).totals(*own)

        for rows, folded in map_blocks(self._source, fold):
            for total, values in zip(totals, folded, strict=True):
                total.reshape(self._shape)[rows] = values

    def _add_on_threads(self, totals: list[Array], accumulators: Sequence[Accumulator]) -> None:
        """Give each block totals of its own. That changes the order in which values are folded."""

        def add(block: Block, start: int) -> list[Array]:
            own = [accumulator.start(len(totals[0]), self._nothing) for accumulator in accumulators]
            self._add_block(own, accumulators, start, block)
            return own

        for own in map_blocks(self._source, add):
            for accumulator, total, part in zip(accumulators, totals, own, strict=True):
                getattr(array_module(total), accumulator.fold)(total, part, out=total)

    def _add_block(self, totals: list[Array], accumulators: Sequence[Accumulator], start: int, block: Block) -> None:
        codes = None if self._codes is None else self._codes.on_device_of(block.data)
        if isinstance(block, Dense | Compressed) and self._axis == self._source.spec.major:
            groups = None if codes is None else codes[start : start + blocks.length(block)]
            for accumulator, total in zip(accumulators, totals, strict=True):
                add_rows(total, block, groups, accumulator)
            return
        entries = blocks.to_coo(block, start, self._source.shape)
        coords = [coord for axis, coord in enumerate(entries.coords) if axis != self._axis]
        if codes is not None:
            coords.insert(0, codes[entries.coords[self._axis]])
        slots = ravel(coords, self._shape) if coords else array_module(block.data).zeros(len(entries.data), np.int64)
        for accumulator, total in zip(accumulators, totals, strict=True):
            add_entries(total, slots, entries.data, accumulator)


def reduced_spec(spec: Spec, axes: Sequence[int], dtype: DType) -> Spec:
    """Return the spec of a reduction: COO if a sparse array keeps two axes or more, and otherwise dense."""
    shape = tuple(size for axis, size in enumerate(spec.shape) if axis not in axes)
    layout: Layout = "coo" if spec.sparse and len(shape) > 1 else "dense"
    return Spec(layout, shape, dtype, canonical=layout == "coo")


def reduces_within_blocks(spec: Spec, axis: int) -> bool:
    """Return whether each block holds whole lines along `axis`."""
    return axis != (0 if spec.layout == "row_sparse" else spec.major) and spec.layout != "coo"


def reduce(source: Source, axis: int, reduction: Reduction, dtype: DType) -> Source:
    """Return the `reduction` of each line along `axis`. Each list is a line along axis 1."""
    spec = reduced_spec(source.spec, [axis], dtype)
    if source.spec.ragged:
        if spans := source.long_lists():
            return _computed_once(spec, lambda: reduction(_LongLists(source, spans.lengths)))
        share = 1 / mean_length(source)
        return Mapped(source, spec, lambda block, _: Dense(reduction(BlockLines(block, axis))), growth=share)
    if spec.sparse:
        return Streamed(spec, lambda: _reduce_sorted(source, axis, reduction, lambda _: source.shape[axis]))
    if has_long_rows(source.spec):
        if axis == 0:
            last = source.spec.rank - 1
            return reduce(transpose(source, [*range(1, last + 1), 0]), last, reduction, dtype)
        row = split_rows(source)
        return stack_rows(spec, lambda number: reduce(row(number), axis - 1, reduction, dtype))
    if source.spec.major is not None and reduces_within_blocks(source.spec, axis):
        share = 1 / max(source.shape[axis], 1)
        return Mapped(
            to_canonical(source), spec, lambda block, _: Dense(reduction(BlockLines(block, axis))), growth=share
        )
    return _computed_once(spec, lambda: reduction(AllLines(source, axis)))


def reduce_groups(source: Source, axis: int, groups: Groups, reduction: Reduction, dtype: DType) -> Source:
    """Return the `reduction` of each group's positions on `axis`, in the source's layout and without stored zeros."""
    layout, rank = source.spec.layout, source.spec.rank
    spec = Spec("dense", (groups.size, *source.shape[:axis], *source.shape[axis + 1 :]), dtype)
    cells = math.prod(spec.sizes)
    few = cells <= max(source.spec.stored_count or source.cost.max_nnz or 0, budget().block_items)
    by_entries = layout == "dense" and (axis > 0 or has_long_rows(source.spec))
    if few and 4 * _BYTES_PER_TOTAL * cells <= budget().total:
        lines = to_coo(source) if by_entries else source
        result = _computed_once(spec, lambda: without_negative_zeros(reduction(AllLines(lines, axis, groups))))
    else:
        result = _reduce_many_groups(source, axis, groups, reduction, spec)
    result = transpose(result, [*range(1, axis + 1), 0, *range(axis + 1, rank)])
    result = to_layout(result, layout)
    return to_canonical(result) if layout == "coo" else result  # or the entries' order would depend on the budget


def without_negative_zeros(values: Array) -> Array:
    """Return the values with 0.0 for -0.0, where the sign would depend on the budget or the order of the work."""
    return values + 0 if is_inexact(values.dtype) else values


def _reduce_many_groups(source: Source, axis: int, groups: Groups, reduction: Reduction, spec: Spec) -> Source:
    """Give each entry its group as a first coordinate, and reduce that sparse array."""
    entries, shape = to_coo(to_canonical(source)), (groups.size, *source.shape)
    codes, counts = DeviceCache(groups.codes.astype(index_dtype(*shape))), DeviceCache(groups.counts())

    def add_group_axis(block: Coo, _: Positions) -> Coo:
        return Coo(block.data, (codes.on_device_of(block.data)[block.coords[axis]], *block.coords), shape)

    def lengths(coords: Sequence[Array]) -> Array:
        return counts.on_device_of(coords[0])[coords[0]]

    grouped = Mapped(entries, entries.spec.replace(shape=shape, canonical=False), add_group_axis)
    spec = spec.replace(layout="coo", canonical=True)
    return eliminate_zeros(Streamed(spec, lambda: _reduce_sorted(grouped, axis + 1, reduction, lengths)))


def _computed_once(spec: Spec, compute: Callable[[], Array]) -> Source:
    values = cache(compute)
    return Streamed(spec, lambda: InMemory(Dense(values())).blocks())


def _reduce_sorted(
    source: Source, axis: int, reduction: Reduction, lengths: Callable[[Sequence[Array]], Array]
) -> Iterator[Block]:
    """Yield the results of the lines that have entries. `lengths` gives those of lines from their coordinates."""
    others = [other for other in range(source.spec.rank) if other != axis]
    for entries in sorted_entries(source, [*others, axis], len(others), DuplicateMerger()):
        first = group_starts([entries.coords[other] for other in others])
        coords = tuple(entries.coords[other][first] for other in others)
        line_ids = array_module(first).cumsum(first) - 1
        results = reduction(_SortedLines(entries.data, line_ids, len(coords[0]), lengths(coords)))
        yield Coo(results, coords, tuple(source.shape[other] for other in others))


class MergedAxes:
    """An array seen with several of its axes as one, `axis`. Axis 0 stays first, so values move only in rows."""

    def __init__(self, source: Source, axes: Sequence[int]) -> None:
        self.source, self.axis, self._original = source, axes[0], source.spec
        self._order = list(range(source.spec.rank))
        if len(axes) == 1:
            return
        if math.prod(source.shape) > INT64_MAX:
            raise UsageError("several axes cannot be merged in an array of more than 2^63 - 1 cells.")
        merged, kept = sorted(axes), [axis for axis in self._order if axis not in axes]
        self._order, self.axis = ([*merged, *kept], 0) if 0 in axes else ([*kept, *merged], len(kept))
        shape = [source.shape[axis] for axis in kept]
        shape.insert(self.axis, math.prod(source.shape[axis] for axis in merged))
        self.source = reshape(transpose(to_canonical(source), self._order), tuple(shape))
        if source.spec.sparse:
            self.source = to_coo(self.source)

    def restore(self, result: Source) -> Source:
        """Return an array of the merged shape in the original shape and layout."""
        moved = reshape(result, tuple(self._original.sizes[axis] for axis in self._order))
        return restore_layout(transpose(moved, np.argsort(self._order).tolist()), self._original.layout)
