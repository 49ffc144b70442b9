"""Changes of layout. None goes through a dense array unless that is the goal."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import array_module, nonzero_mask, nonzero_row_mask, on_host
from tensorprep.backend.sorting import group_starts
from tensorprep.engine.executors.entries import KEEP, DuplicateMerger, coo_spec, sorted_entries, to_canonical, to_coo
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import budget, device_map, runtime
from tensorprep.engine.sources.basic import Mapped, RowWise, Streamed
from tensorprep.engine.sources.long_rows import unflatten
from tensorprep.engine.sources.positions import is_increasing
from tensorprep.engine.sources.streams import block_spans, has_long_rows, rows_per_block
from tensorprep.model.dtypes import index_dtype
from tensorprep.model.errors import ResourceError, UsageError
from tensorprep.model.source import Positions, ReadCost, Source, all_as, first_position
from tensorprep.model.spec import Layout, Spec
from tensorprep.model.tensors import Array, Block, Coo, Dense, RowSparse
from tensorprep.model.wording import format_count, format_shape, format_size

_MANY_LINES = 1 << 29
_LINES_PER_ENTRY = 100


def layout_spec(spec: Spec, layout: Layout) -> Spec:
    """Return the spec that `to_layout` gives, with duplicates merged."""
    if layout == spec.layout == "list":
        return spec
    spec.refuse_lists("given another layout")
    if layout == "list":
        raise UsageError(f"the array is {spec}, which cannot be made into lists.")
    if layout != "dense":
        spec.require_numbers()
        if not spec.rank or (layout in ("csr", "csc") and spec.rank != 2):
            wanted = "two axes. Use reshape, or to-coo" if layout in ("csr", "csc") else "at least one axis"
            raise UsageError(f"the shape is {format_shape(spec.shape)}, but {layout} needs {wanted}.")
    if layout == "coo":
        return coo_spec(spec)
    if layout == spec.layout and layout in ("dense", "row_sparse"):
        return spec
    result = spec.with_layout(layout, spec.shape).replace(canonical=layout in ("csr", "csc"))
    if result.canonical and layout != spec.layout:
        _refuse_huge_indptr(result, spec.stored_count)
    return result


def to_layout(source: Source, layout: Layout, merger: DuplicateMerger | None = None) -> Source:
    """Return the array in `layout`. COO keeps its order and duplicates; other layouts are sorted and merged."""
    spec, merger = layout_spec(source.spec, layout), merger or DuplicateMerger()
    if layout == "coo":
        return to_coo(source)
    if layout == source.spec.layout:
        return to_canonical(source, merger) if spec.sparse else source
    if has_long_rows(spec) and source.spec.layout != "row_sparse":
        entries = reshape(to_canonical(to_coo(source), merger), (math.prod(source.shape),))
        return unflatten(to_layout(entries, "dense"), source.shape)
    if layout == "dense":
        row_wise = RowWise([to_canonical(source, merger)], _csr_to_dense) if source.spec.layout == "csr" else None
        return Streamed(spec, lambda: _dense_blocks(source, merger), row_wise=row_wise)
    if layout == "row_sparse" and source.spec.dense:
        return Mapped(source, spec, lambda block, rows: _as_row_sparse(block, rows, source))
    if layout == "row_sparse":
        return Streamed(spec, lambda: _row_sparse_blocks(source, merger))
    if layout == "csr" and source.spec.dense:
        return Mapped(source, spec, lambda block, _: blocks.dense_to_csr(block))
    if merger.policy == KEEP:
        spec = spec.replace(canonical=source.spec.canonical)

    def reselect(positions: Positions, axis: int) -> Source | None:
        """Fewer entries are then sorted."""
        can_select = source.spec.major is not None and is_increasing(positions)
        return to_layout(select(source, positions, axis), layout, merger) if can_select else None

    known = None if source.spec.layout == "row_sparse" else source.spec.nnz
    counts: list[int] = []
    counted = _count_entries(source, counts) if source.spec.layout in ("csr", "csc") and known is None else source
    produce = partial(_compressed_blocks, counted, spec, merger)
    result = Streamed(spec, produce, reselect, entries=lambda: counts[0] if counts else known)
    result.cost = ReadCost(max_nnz=known)
    return result


def _count_entries(source: Source, counts: list[int]) -> Source:
    """Return the same blocks. Each pass that ends adds the number of its entries to `counts`."""

    def produce() -> Iterator[Block]:
        count = 0
        for block in source.blocks():
            count += block.data.size
            yield block
        counts.append(count)

    return Streamed(source.spec, produce)


def restore_layout(source: Source, layout: Layout) -> Source:
    """Return the array in `layout` again after work in another, keeping duplicates where it can hold them."""
    if source.spec.layout == layout:
        return source
    return to_layout(source, layout, DuplicateMerger(KEEP if layout in ("csr", "csc") else "sum"))


def _refuse_huge_indptr(spec: Spec, entries: int | None) -> None:
    lines = spec.shape[spec.major or 0]
    if lines is not None and entries is not None and lines > max(_MANY_LINES, _LINES_PER_ENTRY * entries):
        size = format_size((lines + 1) * index_dtype(*(size or 0 for size in spec.shape)).itemsize)
        raise ResourceError(
            f"{spec.layout} of shape {format_shape(spec.shape)} needs an indptr of {size} for "
            f"{format_count(entries, 'entry', 'entries')}.",
            hint=f"Use to-coo or to-{'csr' if spec.major else 'csc'}.",
        )


def _compressed_blocks(source: Source, spec: Spec, merger: DuplicateMerger) -> Iterator[Block]:
    major = spec.major or 0
    if source.spec.stored_count is None and source.shape[major] > _MANY_LINES:
        _refuse_huge_indptr(spec, sum(block.data.size for block in source.blocks()))
    entries = sorted_entries(source, (major, 1 - major), 1, merger)
    for start, stop, block in _split_into_row_ranges(entries, source, major, budget().block_items):
        assert isinstance(block, Coo)
        yield blocks.to_compressed(block, start, stop, major)


def _dense_blocks(source: Source, merger: DuplicateMerger) -> Iterator[Block]:
    def fill(item: tuple[int, int, Block]) -> Dense:
        start, stop, block = item
        if isinstance(block, Coo):
            return Dense(blocks.scatter_to_dense(block, block.coords[0] - start, stop - start))
        assert isinstance(block, RowSparse)
        values = array_module(block.data).zeros((stop - start, *source.shape[1:]), source.spec.dtype)
        values[block.indices - start] = block.data
        return Dense(values)

    stream: Iterator[Coo | RowSparse]
    if source.spec.layout == "row_sparse":
        stream = all_as(RowSparse, source.blocks())
    else:
        stream = sorted_entries(source, range(source.spec.rank), 1, merger)
    most = rows_per_block(source.shape[1:], source.spec.dtype)
    return device_map(fill, _split_into_row_ranges(stream, source, 0, most))


def _csr_to_dense(inputs: Sequence[Block]) -> Dense:
    (block,) = inputs
    entries = blocks.to_coo(block, 0, block.shape)
    return Dense(blocks.scatter_to_dense(entries, entries.coords[0], block.shape[0]))


def _as_row_sparse(block: Block, rows: Positions, source: Source) -> RowSparse:
    kept = array_module(block.data).flatnonzero(nonzero_row_mask(block.data))
    return RowSparse(block.data[kept], kept + first_position(rows), source.shape)


def _row_sparse_blocks(source: Source, merger: DuplicateMerger) -> Iterator[Block]:
    most = rows_per_block(source.shape[1:], source.spec.dtype)
    for block in sorted_entries(source, range(source.spec.rank), 1, merger):
        xp, block = array_module(block.data), block.entries(nonzero_mask(block.data))
        first = group_starts(block.coords[:1])
        rows, places = block.coords[0][first], xp.cumsum(first) - 1
        for start, stop in block_spans(len(rows), most):
            inside = slice(_count_below(places, start), _count_below(places, stop))
            values = blocks.scatter_to_dense(block.entries(inside), places[inside] - start, stop - start)
            yield RowSparse(values, rows[start:stop], source.shape)


def _split_into_row_ranges(
    stream: Iterable[Coo | RowSparse], source: Source, axis: int, most: int
) -> Iterator[tuple[int, int, Block]]:
    """Yield `(start, stop, block)` for ranges of at most `most` rows that cover `axis`, from sorted whole rows."""
    done, uploaded = 0, runtime().device.supports_dtype(source.spec.dtype)
    for block in stream:
        ids = block.coords[axis] if isinstance(block, Coo) else block.indices
        uploaded = not on_host(ids)  # a reader or writer may change a layout on the host
        end = int(ids[-1]) + 1 if len(ids) else done
        first = 0
        for start, stop in block_spans(end - done, most):
            last = len(ids) if done + stop == end else _count_below(ids, done + stop)
            yield done + start, done + stop, blocks.cut(block, first, last)
            first = last
        done = end
    nothing = blocks.no_entries(source.shape, source.spec.dtype)
    if uploaded:
        nothing = nothing.map_arrays(runtime().device.put)
    for start, stop in block_spans(source.shape[axis] - done, most):
        yield done + start, done + stop, nothing


def _count_below(ascending: Array, bound: int) -> int:
    """Count the values below `bound`, given in their own dtype so that they are not all converted to meet it."""
    if bound > np.iinfo(ascending.dtype).max:
        return len(ascending)
    xp = array_module(ascending)
    return int(xp.searchsorted(ascending, xp.full(1, bound, ascending.dtype))[0])
