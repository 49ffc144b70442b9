"""Permuting axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorprep.backend import blocks
from tensorprep.backend.arrays import concatenate_on_device
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.runtime.context import budget, device_map, runtime
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Mapped, Streamed
from tensorprep.engine.sources.stored import StoredDense
from tensorprep.engine.sources.streams import block_spans, merge_small_blocks, rows_per_block, split_block
from tensorprep.model.source import Block, Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Compressed, Coo, Dense, RowSparse

_FEW_ROWS = 16


def transpose(source: Source, axes: Sequence[int]) -> Source:
    """In the layout that costs least: CSR becomes CSC and back, and row-sparse whose rows move becomes COO."""
    axes = tuple(axes)
    if axes == tuple(range(len(axes))):
        return source
    shape = tuple(source.shape[axis] for axis in axes)
    spec = source.spec.replace(shape=shape)
    if spec.layout in ("csr", "csc"):
        return Mapped(source, spec.replace(layout="csr" if spec.major else "csc"), lambda block, _: _flipped(block))
    if spec.layout == "dense" and axes[0]:
        return Streamed(spec, lambda: _rows_to_columns(source, axes, shape))
    if spec.layout == "dense":
        return Mapped(source, spec, lambda block, _: Dense(blocks.transpose_copy(block.data, axes)))
    if spec.layout == "row_sparse" and not axes[0]:
        return Mapped(
            source, spec, lambda block, _: RowSparse(blocks.transpose_copy(block.data, axes), block.indices, shape)
        )
    entries = to_coo(source)
    spec = entries.spec.replace(shape=shape, canonical=False)
    return Mapped(entries, spec, lambda block, _: Coo(block.data, tuple(block.coords[axis] for axis in axes), shape))


def _flipped(block: Compressed) -> Compressed:
    return Compressed(block.data, block.indices, block.indptr, block.shape[::-1], 1 - block.major)


def _long_rows(source: Source) -> list[Source]:
    """A few rows that are each longer than a block, such as 2 x E edges, are best read side by side."""
    if not isinstance(source, StoredDense) or source.spec.rank != 2:
        return []
    if source.shape[0] > _FEW_ROWS or source.shape[1] <= budget().block_items:
        return []
    return [row for row in map(source.row, range(source.shape[0])) if row]


def _rows_to_columns(source: Source, axes: tuple[int, ...], shape: Shape) -> Iterator[Block]:
    """Each block is transposed and kept. Each block of the result then takes a slice of every one."""
    dtype, spool = source.spec.dtype, Spool()
    if 0 in shape:
        yield blocks.empty("dense", shape, dtype)
        return
    long_rows = _long_rows(source)
    if long_rows:
        yield from concat([reshape(row, (shape[0], 1)) for row in long_rows], 1).blocks()
        return
    # On disk, fewer and larger pieces save seeks. In memory, small ones stay in cache.
    spills = (source.spec.nbytes or 0) > budget().total // 4
    items = budget().run_items // budget().threads if spills else budget().block_items
    most = rows_per_block(shape[1:], dtype, max(items, 1))

    def keep(block: Dense) -> Array:
        return spool.store(blocks.transpose_copy(block.data, axes))

    def assemble(span: tuple[int, int]) -> Dense:
        pieces = [slab[span[0] : span[1]] for slab in slabs]
        return Dense(concatenate_on_device(pieces, axes.index(0)))

    slabs = list(device_map(keep, merge_small_blocks(source.blocks(), items)))
    with runtime().reporter.progress("transposing", source.spec.nbytes) as advance:
        for block in device_map(assemble, block_spans(shape[0], most)):
            advance(block.data.nbytes)
            yield from split_block(block, budget().block_items)
