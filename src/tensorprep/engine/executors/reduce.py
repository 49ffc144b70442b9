"""The reduction executor.

Floats are added in double precision and in ascending order of position. Zeros then change nothing, so a sum is
the same in every layout and wherever the blocks are cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import array_module, on_host
from tensorprep.backend.coordinates import ravel
from tensorprep.backend.segments import Fold, Term, fold_at, segment_ids, segment_sums, sum_terms
from tensorprep.backend.sorting import group_starts
from tensorprep.engine.executors.entries import DuplicateMerger, sorted_entries, to_canonical
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget, device_map, runtime
from tensorprep.engine.sources.basic import InMemory, Mapped, Streamed
from tensorprep.engine.sources.long_rows import split_rows, stack_rows
from tensorprep.engine.sources.streams import has_long_rows, with_offsets
from tensorprep.model.dtypes import DType
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Layout, Shape, Spec
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Dense
from tensorprep.model.wording import format_shape

_WHOLE_REDUCTIONS = {"add": "sum", "minimum": "min", "maximum": "max"}


class Accumulator(NamedTuple):
    """One running total. A result may need several, such as a sum and a count."""

    term: Term | Callable[[Array], Array]
    """What is folded for each value. A function must not give floats to add."""
    fold: Fold = "add"
    initial: Any = 0

    def terms(self, values: Array) -> Array:
        return sum_terms(values, self.term) if isinstance(self.term, str) else self.term(values)

    def start(self, count: int, values: Array) -> Array:
        return array_module(values).full(count, self.initial, self.terms(values.ravel()[:0]).dtype)


def reduced_spec(spec: Spec, axis: int, dtype: DType) -> Spec:
    """Return the spec of a reduction: COO for a sparse array of more than two axes, and otherwise dense."""
    layout: Layout = "coo" if spec.sparse and spec.rank > 2 else "dense"
    return Spec(layout, spec.shape[:axis] + spec.shape[axis + 1 :], dtype, canonical=layout == "coo")


def reduces_within_blocks(spec: Spec, axis: int) -> bool:
    """Return whether each block holds whole lines along `axis`."""
    return axis != (0 if spec.layout == "row_sparse" else spec.major) and spec.layout != "coo"


def reduce(
    source: Source, axis: int, accumulators: Sequence[Accumulator], finish: Callable[..., Array], dtype: DType
) -> Source:
    """Return `finish` of the accumulators' totals along `axis`. Only stored values are folded."""
    spec = reduced_spec(source.spec, axis, dtype)
    if spec.sparse:
        return Streamed(spec, lambda: _by_group(source, axis, accumulators, finish))
    if has_long_rows(source.spec):
        if axis == 0:
            last = source.spec.rank - 1
            return reduce(transpose(source, [*range(1, last + 1), 0]), last, accumulators, finish, dtype)
        row = split_rows(source)
        return stack_rows(spec, lambda number: reduce(row(number), axis - 1, accumulators, finish, dtype))
    if source.spec.major is not None and reduces_within_blocks(source.spec, axis):

        def fold(block: Block, _: Positions) -> Dense:
            return Dense(finish(*(fold_block(block, axis, accumulator) for accumulator in accumulators)))

        return Mapped(to_canonical(source), spec, fold)
    return Streamed(spec, lambda: InMemory(Dense(finish(*accumulate_totals(source, axis, accumulators)))).blocks())


def fold_block(block: Block, axis: int, accumulator: Accumulator) -> Array:
    """Return the totals of a block that holds whole lines along `axis`, without duplicates."""
    if not isinstance(block, Compressed):
        return _fold_dense(block.data, axis, accumulator)
    if isinstance(accumulator.term, str):
        return segment_sums(block.data, block.indptr, accumulator.term)
    folded = accumulator.start(blocks.length(block), block.data)
    fold_at(accumulator.fold, folded, segment_ids(block.indptr), accumulator.terms(block.data))
    return folded


def accumulate_totals(source: Source, axis: int, accumulators: Sequence[Accumulator]) -> list[Array]:
    """Return each accumulator's totals along `axis` as one dense array, from one pass."""
    shape = source.shape[:axis] + source.shape[axis + 1 :]
    budget().require(16 * len(accumulators) * math.prod(shape), f"a total for each of {format_shape(shape)} lines")
    nothing = np.zeros(0, source.spec.dtype)
    nothing = runtime().device.put(nothing) if runtime().device.supports_dtype(nothing.dtype) else nothing
    running = [accumulator.start(math.prod(shape), nothing) for accumulator in accumulators]

    def prepare(item: tuple[int, Block]) -> tuple[Array | slice | None, list[Array]]:
        start, block = item
        if source.spec.major is not None and reduces_within_blocks(source.spec, axis):
            width = math.prod(shape[1:])
            lines = slice(start * width, (start + blocks.length(block)) * width)
            return lines, [fold_block(block, axis, accumulator).ravel() for accumulator in accumulators]
        if isinstance(block, Dense):
            return None, [accumulator.terms(block.data) for accumulator in accumulators]
        entries = blocks.to_coo(block, start, source.shape)
        return _line_ids(entries, axis, shape), [accumulator.terms(entries.data) for accumulator in accumulators]

    for ids, prepared in device_map(prepare, with_offsets(to_canonical(source).blocks())):
        for accumulator, total, values in zip(accumulators, running, prepared, strict=True):
            if isinstance(ids, slice):
                total[ids] = values
            elif ids is None:
                _fold_rows(accumulator, total, values.reshape(len(values), len(total)))
            else:
                fold_at(accumulator.fold, total, ids, values)
    return [total.reshape(shape) for total in running]


def _line_ids(entries: Coo, axis: int, shape: Shape) -> Array:
    others = entries.coords[:axis] + entries.coords[axis + 1 :]
    return ravel(others, shape) if others else array_module(entries.data).zeros(len(entries.data), np.int64)


def _fold_rows(accumulator: Accumulator, total: Array, rows: Array) -> None:
    if not rows.size:
        return
    with np.errstate(all="ignore"):
        if isinstance(accumulator.term, str):
            rows[0] += total
            total[:] = _fold_dense(rows, 0, accumulator._replace(term="value"))
        else:
            total[:] = getattr(array_module(rows), accumulator.fold)(
                total, getattr(rows, _WHOLE_REDUCTIONS[accumulator.fold])(axis=0)
            )


def _fold_dense(values: Array, axis: int, accumulator: Accumulator) -> Array:
    xp, shape = array_module(values), values.shape[:axis] + values.shape[axis + 1 :]
    if not values.size:
        return accumulator.start(math.prod(shape), values).reshape(shape)
    if on_host(values) and isinstance(accumulator.term, str) and math.prod(values.shape[axis + 1 :]) == 1:
        # Along the last axis NumPy would add pairwise. Along any other it adds in order.
        offsets = xp.arange(math.prod(shape) + 1, dtype=np.int64) * values.shape[axis]
        return segment_sums(values.ravel(), offsets, accumulator.term).reshape(shape)
    ready = values if accumulator.term == "value" and values.dtype == np.float64 else accumulator.terms(values)
    with np.errstate(all="ignore"):
        return getattr(xp.ascontiguousarray(ready), _WHOLE_REDUCTIONS[accumulator.fold])(axis=axis)


def _by_group(
    source: Source, axis: int, accumulators: Sequence[Accumulator], finish: Callable[..., Array]
) -> Iterator[Block]:
    others = [other for other in range(source.spec.rank) if other != axis]
    for entries in sorted_entries(source, [*others, axis], len(others), DuplicateMerger()):
        first = group_starts([entries.coords[other] for other in others])
        coords = tuple(entries.coords[other][first] for other in others)
        ids = array_module(first).cumsum(first) - 1
        folded = [accumulator.start(len(coords[0]), entries.data) for accumulator in accumulators]
        for accumulator, total in zip(accumulators, folded, strict=True):
            fold_at(accumulator.fold, total, ids, accumulator.terms(entries.data))
        yield Coo(finish(*folded), coords, tuple(source.shape[other] for other in others))
