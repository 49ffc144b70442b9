"""The Gram executor: `X.T @ X` of float64 rows that stream by, as a matrix or as a product with vectors.

Sparse terms are added in the order of the rows, and dense ones by tiles whose shape follows from the width. So the
bytes are the same for any threads and block size.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations_with_replacement, starmap

import numpy as np

from tensorprep.backend import blas, blocks
from tensorprep.backend.arrays import array_module, to_host
from tensorprep.backend.gram import add_gram
from tensorprep.backend.totals import Accumulator, add_rows
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.product import matmul
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget, device_map, runtime
from tensorprep.engine.sources.basic import empty_on_device, from_array, load
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.cursor import rechunk
from tensorprep.engine.sources.streams import block_spans, merge_small_blocks
from tensorprep.model.source import Source, all_as
from tensorprep.model.tensors import Array, Block, Compressed, Dense

_LEAST_ROWS = 128
"""With fewer in a tile, adding up the results takes as long as BLAS does."""
_SQUARE = 512
"""The side of the part of the Gram matrix that one task computes."""
_GPU_TILE_BYTES = 64 << 20
_SPARSE_ENTRIES = 1 << 17
"""So many stay in the cache while they are visited by column."""


def gram_matrix(source: Source) -> tuple[Array, Array]:
    """Return on the host `X.T @ X` and the sums of the columns, from one pass over a dense or canonical CSR matrix."""
    xp, width = array_module(empty_on_device(source.spec.dtype)), source.shape[1]
    gram, sums = xp.zeros((width, width)), xp.zeros(width)

    def read(advance: Callable[[int], None]) -> Iterator[Block]:
        for block in source.blocks():
            assert isinstance(block, Dense | Compressed)
            add_rows(sums, block, None, Accumulator("value"))
            advance(blocks.length(block))
            yield block

    with runtime().reporter.progress("fitting", source.shape[0]) as advance, blas.one_thread():
        (_add_sparse_rows if source.spec.sparse else _add_dense_rows)(gram, read(advance))
    gram = to_host(gram)
    for row in range(width):
        gram[row:, row] = gram[row, row:]
    return gram, to_host(sums)


def _add_sparse_rows(gram: Array, stream: Iterator[Block]) -> None:
    step, most = 1 if runtime().device.gpu else budget().threads, budget().block_items
    for block in all_as(Compressed, merge_small_blocks(stream, _SPARSE_ENTRIES)):
        deque(device_map(partial(add_gram, gram, block, step=step, most=most), range(step)), maxlen=0)


def _add_dense_rows(gram: Array, stream: Iterator[Block]) -> None:
    bands = list(starmap(slice, block_spans(len(gram), len(gram) if runtime().device.gpu else _SQUARE)))
    squares = list(combinations_with_replacement(bands, 2))

    def multiply(task: tuple[Array, slice, slice]) -> tuple[slice, slice, Array]:
        tile, rows, columns = task
        with blas.one_thread(), np.errstate(all="ignore"):
            return rows, columns, tile[:, rows].transpose() @ tile[:, columns]

    tasks = ((tile, *square) for tile in _cut_tiles(stream, len(gram)) for square in squares)
    for rows, columns, product in device_map(multiply, tasks):
        gram[rows, columns] += product


def gram_operator(source: Source) -> Callable[[Array], Array]:
    """Return the function from V to `X.T @ (X @ V)`, on the device. Each call reads the source."""
    if source.spec.sparse:
        rows = Cached(source)
        columns = Cached(to_layout(transpose(rows, (1, 0)), "csr"))
        return lambda vectors: load(matmul(columns, Cached(matmul(rows, from_array(vectors)))), on_device=True).data
    return partial(_multiply_dense, source)


def _multiply_dense(source: Source, vectors: Array) -> Array:
    def multiply(tile: Array) -> Array:
        with blas.one_thread():
            return tile.transpose() @ (tile @ vectors)

    total, width = array_module(vectors).zeros_like(vectors), source.shape[1]
    in_flight = (budget().threads + 2) * (tile_bytes(width) + vectors.nbytes)
    for product in device_map(multiply, _cut_tiles(source.blocks(), width), serial=in_flight > budget().total // 2):
        total += product
    return total


def _tile_rows(width: int) -> int:
    nbytes = min(_GPU_TILE_BYTES, budget().total // 16) if runtime().device.gpu else blas.TILE_BYTES
    return max(_LEAST_ROWS, nbytes // (8 * width))


def tile_bytes(width: int) -> int:
    return 8 * width * _tile_rows(width)


def _cut_tiles(stream: Iterator[Block], width: int) -> Iterator[Array]:
    for tile in rechunk((block.data for block in stream), _tile_rows(width)):
        yield array_module(tile).ascontiguousarray(tile)
