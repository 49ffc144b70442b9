"""Permuting axes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorprep.backend import blocks
from tensorprep.backend.arrays import concatenate_anywhere
from tensorprep.engine.concat import concat
from tensorprep.engine.entries import as_coo
from tensorprep.engine.reshape import reshape
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import Mapped, Streamed
from tensorprep.engine.spool import Spool
from tensorprep.engine.stored import StoredDense
from tensorprep.engine.streams import gathered, rows_per_block, spans, split
from tensorprep.engine.threads import device_map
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
    spec = source.spec.but(shape=shape)
    if spec.layout in ("csr", "csc"):
        return Mapped(source, spec.but(layout="csr" if spec.major else "csc"), lambda block, _: _flipped(block))
    if spec.layout == "dense" and axes[0]:
        return Streamed(spec, lambda: _rows_to_columns(source, axes, shape))
    if spec.layout == "dense":
        return Mapped(source, spec, lambda block, _: Dense(blocks.transposed(block.data, axes)))
    if spec.layout == "row_sparse" and not axes[0]:
        return Mapped(
            source, spec, lambda block, _: RowSparse(blocks.transposed(block.data, axes), block.indices, shape)
        )
    entries = as_coo(source)
    spec = entries.spec.but(shape=shape, canonical=False)
    return Mapped(entries, spec, lambda block, _: Coo(block.data, tuple(block.coords[axis] for axis in axes), shape))


def _flipped(block: Compressed) -> Compressed:
    return Compressed(block.data, block.indices, block.indptr, block.shape[::-1], 1 - block.major)


def _long_rows(source: Source) -> list[Source]:
    """A few rows that are each longer than a block, such as 2 x E edges, are best read side by side."""
    if not isinstance(source, StoredDense) or source.spec.rank != 2:
        return []
    if source.shape[0] > _FEW_ROWS or source.shape[1] <= runtime().block_items:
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
    spills = (source.spec.nbytes or 0) > runtime().memory // 4
    items = runtime().run_items // runtime().threads if spills else runtime().block_items
    most = rows_per_block(shape[1:], dtype, max(items, 1))

    def keep(block: Dense) -> Array:
        return spool.keep(blocks.transposed(block.data, axes))

    def assemble(span: tuple[int, int]) -> Dense:
        pieces = [slab[span[0] : span[1]] for slab in slabs]
        return Dense(concatenate_anywhere(pieces, axes.index(0)))

    slabs = list(device_map(keep, gathered(source.blocks(), items)))
    with runtime().reporter.progress("transposing", source.spec.nbytes) as advance:
        for block in device_map(assemble, spans(shape[0], most)):
            advance(block.data.nbytes)
            yield from split(block, runtime().block_items)
