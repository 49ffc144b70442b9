"""Permuting axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import concatenate_on_device
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import budget, device_map, runtime
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Mapped, SelectedRows, Streamed, load
from tensorprep.engine.sources.cache import cache_unless_random_access
from tensorprep.engine.sources.long_rows import FEW_ROWS, flatten, split_rows, stack_rows, unflatten
from tensorprep.engine.sources.positions import is_increasing
from tensorprep.engine.sources.streams import (
    block_spans,
    has_long_rows,
    merge_small_blocks,
    rows_per_block,
    split_block,
)
from tensorprep.model.source import Positions, Source, Span
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Dense, RowSparse

_Tile = Callable[[int, int], Array]
"""Gives rows `start:stop` of some columns of the result, seen as a matrix."""


def transpose(source: Source, axes: Sequence[int]) -> Source:
    """Return the array with its axes permuted. CSR and CSC swap, and row-sparse becomes COO if its rows move."""
    axes = tuple(axes)
    if axes == tuple(range(len(axes))):
        return source
    shape = tuple(source.shape[axis] for axis in axes)
    spec = source.spec.replace(shape=shape)

    def reselect(positions: Positions, axis: int) -> Source | None:
        return transpose(select(source, positions, axes[axis]), axes) if is_increasing(positions) else None

    if spec.layout in ("csr", "csc"):
        flipped = spec.replace(layout="csr" if spec.major else "csc")
        return Mapped(source, flipped, _transpose_compressed, reselect=reselect)
    if spec.layout == "dense":
        return _move_first_axis(source, axes, shape) if axes[0] else _transpose_within_rows(source, axes, spec)
    if spec.layout == "row_sparse" and not axes[0]:
        return Mapped(source, spec, partial(_transpose_row_sparse, axes, shape))
    entries = to_coo(source)
    spec = entries.spec.replace(shape=shape, canonical=False)
    return Mapped(entries, spec, partial(_transpose_coo, axes, shape))


def _transpose_compressed(block: Compressed, _: Positions) -> Compressed:
    return Compressed(block.data, block.indices, block.indptr, block.shape[::-1], 1 - block.major)


def _transpose_row_sparse(axes: Shape, shape: Shape, block: RowSparse, _: Positions) -> RowSparse:
    return RowSparse(blocks.transpose_copy(block.data, axes), block.indices, shape)


def _transpose_coo(axes: Shape, shape: Shape, block: Coo, _: Positions) -> Coo:
    return Coo(block.data, tuple(block.coords[axis] for axis in axes), shape)


def _transpose_within_rows(source: Source, axes: Shape, spec: Spec) -> Source:
    if not has_long_rows(spec):
        return Mapped(source, spec, lambda block, _: Dense(blocks.transpose_copy(block.data, axes)))
    row = split_rows(source)
    return stack_rows(spec, lambda number: transpose(row(number), [axis - 1 for axis in axes[1:]]))


def _move_first_axis(source: Source, axes: Shape, shape: Shape) -> Source:
    """See the result as a matrix with a row for each position before the moved axis. Each input row gives columns."""
    spec, place = source.spec.replace(shape=shape), axes.index(0)
    if 0 in shape:
        return Streamed(spec, lambda: [blocks.empty("dense", shape, spec.dtype)])
    count, height, width = source.shape[0], math.prod(shape[:place]), math.prod(shape[place + 1 :])
    few_and_long = count <= FEW_ROWS and height * width > budget().block_items and source.flat() is not None
    if not (few_and_long or has_long_rows(source.spec)):
        return _from_tiles(spec, height, partial(_spool_blocks, source, axes, height))
    source = transpose(source, [0, *(axis for axis in axes if axis)])
    rows = reshape(source, (count * height, width))
    if has_long_rows(rows.spec):
        return reshape(select(rows, np.arange(count * height).reshape(count, height).T.ravel()), shape)
    if count <= FEW_ROWS:
        return reshape(concat(list(map(split_rows(reshape(source, (count, height, width))), range(count))), 1), shape)
    flat = cache_unless_random_access(flatten(source))

    def read_tile(row: int, start: int, stop: int) -> Array:
        positions = range((row * height + start) * width, (row * height + stop) * width)
        return load(SelectedRows(flat, positions)).data.reshape(-1, width)

    return _from_tiles(spec, height, lambda _: [partial(read_tile, row) for row in range(count)], threads=False)


def _spool_blocks(source: Source, axes: Shape, height: int, spool: Spool) -> list[_Tile]:
    def store(block: Block) -> _Tile:
        stored = spool.store(blocks.transpose_copy(block.data, axes).reshape(height, -1))
        return lambda start, stop: stored[start:stop]

    return list(device_map(store, merge_small_blocks(source.blocks(), _tile_items(source.spec))))


def _from_tiles(spec: Spec, height: int, make_tiles: Callable[[Spool], list[_Tile]], *, threads: bool = True) -> Source:
    """Return the array whose rows, as a matrix, are put together from a slice of each tile."""
    matrix = spec.replace(shape=(height, math.prod(spec.sizes) // height))

    def assemble(tiles: list[_Tile], span: Span) -> Array:
        return concatenate_on_device([tile(*span) for tile in tiles], 1)

    def pieces(tiles: list[_Tile]) -> Iterator[Array]:
        if has_long_rows(matrix):
            return (tile(row, row + 1) for row in range(height) for tile in tiles)
        spans = block_spans(height, rows_per_block(matrix.sizes[1:], spec.dtype, _tile_items(spec)))
        return (device_map if threads else map)(partial(assemble, tiles), spans)

    def produce() -> Iterator[Block]:
        spool = Spool()
        tiles = make_tiles(spool)
        with runtime().reporter.progress("transposing", spec.nbytes) as advance:
            for values in pieces(tiles):
                advance(values.nbytes)
                yield from split_block(Dense(values.ravel()), budget().block_items)

    return unflatten(Streamed(spec.replace(shape=(spec.cells,)), produce), spec.sizes)


def _tile_items(spec: Spec) -> int:
    """Return the values in a tile. On disk, large tiles save seeks. In memory, small ones stay in cache."""
    if (spec.nbytes or 0) > budget().total // 4:
        return max(budget().run_items // budget().threads, 1)
    return budget().block_items
