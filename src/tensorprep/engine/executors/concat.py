"""Joining arrays along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TypeGuard

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import concatenate_on_device
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.zip import zip_blocks
from tensorprep.engine.runtime.context import budget, device_map
from tensorprep.engine.runtime.reporting import current_stage
from tensorprep.engine.sources.basic import Mapped, RowWise, Streamed, from_array, load_values, read_rows
from tensorprep.engine.sources.cache import cache_unless_random_access
from tensorprep.engine.sources.cursor import zip_rows
from tensorprep.engine.sources.joined import joined_row_locator
from tensorprep.engine.sources.long_lists import BYTES_PER_SPAN
from tensorprep.engine.sources.long_rows import flatten, split_rows, stack_rows, unflatten
from tensorprep.engine.sources.parts import list_parts
from tensorprep.engine.sources.positions import positions_in_range
from tensorprep.engine.sources.stored import StoredList
from tensorprep.engine.sources.streams import block_spans, has_long_rows, split_block
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.dtypes import index_dtype
from tensorprep.model.source import Access, LocatedRows, Positions, ReadCost, Source
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Coo, Dense, RowSparse

_MAX_STREAMS = 256
"""Each column that is streamed holds a block and its buffers."""
_BAND_BYTES = 64 << 20


def concat(sources: Sequence[Source], axis: int) -> Source:
    """Return the arrays joined along `axis`. They must agree in layout, in dtype and on the other axes.

    The result is nullable if any of them is, and has categories only if they share them.
    """
    if len(sources) == 1:
        return sources[0]
    head, specs = sources[0].spec, [source.spec for source in sources]
    starts = [0, *accumulate(source.shape[axis] for source in sources)]
    shape = (*sources[0].shape[:axis], starts[-1], *sources[0].shape[axis + 1 :])
    counts = [spec.nnz for spec in specs if spec.nnz is not None]
    spec = head.replace(shape=shape, nnz=sum(counts) if len(counts) == len(specs) else None, canonical=False)
    shares_categories = all(each.categories is head.categories for each in specs)
    categories = head.categories if shares_categories else None
    spec = spec.replace(categories=categories, nullable=any(each.nullable for each in specs))
    if len(columns := [each for each in sources if isinstance(each, Utf8Column)]) == len(sources):
        byte_rows = concat([column.byte_rows for column in columns], 0)
        return Utf8Column(byte_rows, nullable=spec.nullable).with_spec(categories=categories)
    if has_long_rows(spec):
        return _concat_long_rows(sources, axis, spec)
    if head.ragged and any(source.long_lists() for source in sources):
        return _concat_long_lists(sources)
    if axis == head.major:
        spec = spec.replace(canonical=all(each.canonical for each in specs))
        return _EndToEnd(spec, sources)
    if head.dense and head.rank > 2:
        return Streamed(spec, lambda: _concat_within_rows(sources, axis))
    if head.dense or (head.layout == "csr" and all(each.canonical for each in specs)):
        row_wise = RowWise(sources, blocks.hstack)
        return Streamed(spec.replace(canonical=head.canonical), lambda: concat_columns(sources), row_wise=row_wise)
    if head.layout == "coo" or (head.layout == "row_sparse" and axis == 0):
        return Streamed(spec, lambda: _concat_entries(sources, starts, axis, shape))
    return restore_layout(concat([to_coo(source) for source in sources], axis), head.layout)


def _concat_long_lists(sources: Sequence[Source]) -> Source:
    rows = sum(source.shape[0] for source in sources)
    budget().require(BYTES_PER_SPAN * rows, "keeping track of lists, some too long for a block,")
    parts = list(map(list_parts, sources))
    lengths = [np.diff(load_values(each["indptr"])) for each in parts]
    valid = [
        load_values(each["valid"]) if "valid" in each else np.ones(source.shape, bool)
        for each, source in zip(parts, sources, strict=True)
    ]
    elements, indptr = concat([each["data"] for each in parts], 0), offsets_from_counts(np.concatenate(lengths))
    return StoredList("the lists", elements, from_array(indptr), from_array(np.concatenate(valid)))


class _EndToEnd(Source):
    """Arrays one after another on their major axis. Some rows are read from those alone that have them."""

    def __init__(self, spec: Spec, sources: Sequence[Source]) -> None:
        self.spec, self._sources, self._stage = spec, sources, current_stage()
        self._starts = [0, *accumulate(source.shape[spec.major or 0] for source in sources)]
        costs, sizes = [each.cost for each in sources], [each.derived_cost().input_bytes for each in sources]
        self.cost = ReadCost(
            min(cost.access for cost in costs),
            computes=any(cost.computes for cost in costs),
            decodes=any(cost.decodes for cost in costs),
            selectivity=min(cost.selectivity for cost in costs),
            input_bytes=None if None in sizes else sum(size or 0 for size in sizes),
            joins_files=True,
            is_remote=any(cost.is_remote for cost in costs),
        )

    def blocks(self) -> Iterator[Block]:
        return self._stage.wrap_iterator(block for source in self._sources for block in source.blocks())

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        for source, span in zip(self._sources, pairwise(self._starts), strict=True):
            yield from self._stage.wrap_iterator(read_rows(source, positions_in_range(positions, *span)))

    def row_locator(self) -> Callable[[Array], LocatedRows] | None:
        return self._locator

    @cached_property
    def _locator(self) -> Callable[[Array], LocatedRows] | None:
        return joined_row_locator(self, self._sources) if self.access is Access.RANDOM else None


def concat_columns(sources: Sequence[Source]) -> Iterator[Block]:
    """Yield the rows of CSR matrices, or of dense vectors and matrices, side by side. They have one dtype.

    The maps that lead to each source, such as a cast, run in the task that joins its rows, while those are in cache.
    """
    if len(sources) > _MAX_STREAMS and all(source.spec.dense for source in sources):
        for band in _read_in_bands(sources):
            yield from split_block(blocks.hstack(band), budget().block_items)
        return
    chains = {number: source for number, source in enumerate(sources) if _is_row_map(source)}
    roots = [chains[number].root if number in chains else source for number, source in enumerate(sources)]

    def join(item: tuple[range, list[Block]]) -> Block:
        rows, parts = item
        for number, chain in chains.items():
            parts[number] = chain.apply(parts[number], rows)
        return blocks.hstack(parts)

    most = max(1, int(budget().block_items / max(1, sum(map(_row_weight, sources)))))
    yield from device_map(join, _zip_short_spans(roots, most))
    for chain in chains.values():
        chain.finish()


def _is_row_map(source: Source) -> TypeGuard[Mapped]:
    """Return whether each row is computed from that row of a dense array."""
    if not isinstance(source, Mapped):
        return False
    root = source.root.spec
    return root.dense and root.shape[:1] == source.shape[:1] and not has_long_rows(root)


def _row_weight(source: Source) -> float:
    """Return about how many values a row takes, on its way to the join. A CSR block has bounds of its own."""
    weight = math.prod(source.shape[1:]) * blocks.item_weight(source.spec.dtype) if source.spec.dense else 1
    return max(weight, source.growth * _row_weight(source.root)) if _is_row_map(source) else weight


def _zip_short_spans(sources: Sequence[Source], most: int) -> Iterator[tuple[range, list[Block]]]:
    are_dense = all(source.spec.dense for source in sources)
    for (start, stop), parts in zip_rows(sources, block_spans(sources[0].shape[0], most) if are_dense else None):
        for first, last in block_spans(stop - start, most):
            yield range(start + first, start + last), [blocks.cut(part, first, last) for part in parts]


def _read_in_bands(sources: Sequence[Source]) -> Iterator[Sequence[Block]]:
    """Yield the same rows of every source. Each read costs time, so a band has far more rows than a block would."""
    sources = list(map(cache_unless_random_access, sources))
    row_bytes = max(1, sum(math.prod(source.shape[1:]) * source.spec.itemsize for source in sources))
    for span in block_spans(sources[0].shape[0], max(1, min(_BAND_BYTES, budget().total // 8) // row_bytes)):
        yield [blocks.join(list(source.blocks_at(range(*span)))) for source in sources]


def _concat_within_rows(sources: Sequence[Source], axis: int) -> Iterator[Block]:
    def join(zipped: Sequence[Block]) -> Block:
        return Dense(concatenate_on_device([block.data for block in zipped], axis))

    return device_map(join, zip_blocks(sources))


def _concat_long_rows(sources: Sequence[Source], axis: int, spec: Spec) -> Source:
    if axis == 0:
        return unflatten(concat([flatten(source) for source in sources], 0), spec.sizes)
    rows = [split_rows(source) for source in sources]
    return stack_rows(spec, lambda number: concat([row(number) for row in rows], axis - 1))


def _concat_entries(sources: Sequence[Source], starts: Sequence[int], axis: int, shape: Shape) -> Iterator[Block]:
    for source, start in zip(sources, starts, strict=False):
        for block in source.blocks():
            yield _shift_block(block, axis, start, shape)


def _shift_block(block: Block, axis: int, start: int, shape: Shape) -> Block:
    dtype = index_dtype(*shape)
    if isinstance(block, RowSparse):
        return RowSparse(block.data, block.indices.astype(dtype) + start, shape)
    assert isinstance(block, Coo)
    coords = (*block.coords[:axis], block.coords[axis].astype(dtype) + start, *block.coords[axis + 1 :])
    return Coo(block.data, coords, shape)
