"""Joining arrays along an axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

from tensorprep.backend.arrays import concatenate_on_device
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.zip import zip_blocks
from tensorprep.engine.runtime.context import device_map
from tensorprep.engine.sources.basic import Streamed
from tensorprep.engine.sources.long_rows import flatten, split_rows, stack_rows, unflatten
from tensorprep.engine.sources.streams import has_long_rows
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.dtypes import index_dtype
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Block, Coo, Dense, RowSparse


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
    if axis == head.major:
        spec = spec.replace(canonical=all(each.canonical for each in specs))
        return Streamed(spec, lambda: (block for source in sources for block in source.blocks()))
    if head.dense:
        return Streamed(spec, lambda: _concat_within_rows(sources, axis))
    if head.layout == "coo" or (head.layout == "row_sparse" and axis == 0):
        return Streamed(spec, lambda: _concat_entries(sources, starts, axis, shape))
    return restore_layout(concat([to_coo(source) for source in sources], axis), head.layout)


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
