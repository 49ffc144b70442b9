"""The product executor: the left factor streams by rows, and the right one is held, if need be in panels."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from tensorprep.backend import blas, blocks, fused
from tensorprep.backend.arrays import array_module, to_device_of
from tensorprep.backend.casting import convert
from tensorprep.backend.masks import all_true
from tensorprep.backend.products import empty_for_lookups, multiply
from tensorprep.backend.totals import Accumulator, fold_block
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.partition import make_selector
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget, device_map, runtime
from tensorprep.engine.sources.basic import Streamed, empty_on_device
from tensorprep.engine.sources.cache import Cached, cache_unless_rereadable
from tensorprep.engine.sources.cursor import Cursor
from tensorprep.engine.sources.streams import block_spans, split_block, with_offsets
from tensorprep.model.dtypes import INT64_MAX, DType, is_exact, is_inexact, is_integer
from tensorprep.model.errors import DataError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Compressed, Dense


def product_dtype(left: DType, right: DType) -> DType:
    """Return NumPy's type of result, except that integers and booleans give int64."""
    return np.dtype(np.int64) if is_exact(left) and is_exact(right) else np.result_type(left, right)


def matmul(left: Source, right: Source) -> Source:
    """Return the dense product of two matrices, of which at most one is sparse."""
    if right.spec.sparse:
        return transpose(matmul(transpose(right, (1, 0)), transpose(left, (1, 0))), (1, 0))
    dtype = product_dtype(left.spec.dtype, right.spec.dtype)
    left = to_layout(left, "csr") if left.spec.sparse else left
    height, width = right.shape
    column_bytes = max(height, 1) * max(dtype.itemsize, 4)
    most = _panel_width(left, dtype, column_bytes)
    if width <= most:
        return _multiply_rows(left, right, dtype)
    budget().require(2 * column_bytes, f"a column of {height:,} values", on_device=True)
    left, select_columns = cache_unless_rereadable(left), make_selector(right, 1, -(-width // most))
    panels = [Cached(_multiply_rows(left, select_columns(range(*span)), dtype)) for span in block_spans(width, most)]
    return concat(panels, 1)


def _working_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, np.float32) if is_inexact(dtype) else dtype


def _find_tile(left: Source, dtype: DType) -> blas.Tile | None:
    """Return the shape of the tiles, if the product is one for BLAS."""
    if left.spec.sparse or not is_inexact(dtype) or runtime().device.gpu:
        return None
    return blas.choose_tile(left.shape[1], _working_dtype(dtype))


def _panel_width(left: Source, dtype: DType, column_bytes: int) -> int:
    """Return how many columns of the right factor to take at a time, for it and for rows of the product to fit."""
    held, items = budget().device_total // 4 // column_bytes, budget().row_items // blocks.item_weight(dtype)
    tile = _find_tile(left, dtype)
    if tile is None:
        return max(1, min(held, items))
    rows = max(1, min(tile.rows, left.shape[0]))
    most = min(held, max(items, blas.TILE_BYTES // _working_dtype(dtype).itemsize) // rows)
    return max(1, most // tile.columns) * tile.columns


def _multiply_rows(left: Source, right: Source, dtype: DType) -> Source:
    tile, nbytes = _find_tile(left, dtype), math.prod(right.shape) * _working_dtype(dtype).itemsize

    def multiply_all(rows: Iterator[Block]) -> Iterator[Block]:
        return _multiply_in_tiles(rows, right, dtype, tile) if tile else _multiply_in_order(rows, right, dtype)

    def produce() -> Iterator[Block]:
        memory, on_gpu = budget(), bool(runtime().device.gpu)
        if not memory.try_hold(nbytes, on_gpu=on_gpu):
            # A chain of products would hold all its factors at once, so those before this one finish first.
            yield from multiply_all(cache_unless_rereadable(left).blocks())
            return
        try:
            yield from multiply_all(left.blocks())
        finally:
            memory.release(nbytes, on_gpu=on_gpu)

    return Streamed(Spec("dense", (left.shape[0], right.shape[1]), dtype), produce)


def _multiply_in_tiles(rows: Iterator[Block], right: Source, dtype: DType, tile: blas.Tile) -> Iterator[Block]:
    working, most = _working_dtype(dtype), budget().block_items
    factor = _load_factor(right, working, by_columns=True)

    def multiply_block(block: Block) -> Dense:
        product = blas.multiply(_require_finite(block.data).astype(working, copy=False), factor)
        return Dense(_round_to(dtype, product))

    for product in device_map(multiply_block, _cut_at_tiles(rows, tile.rows, most // max(right.shape[1], 1))):
        yield from split_block(product, most)


def _multiply_in_order(rows: Iterator[Block], right: Source, dtype: DType) -> Iterator[Block]:
    working = _working_dtype(dtype)
    factor = _load_factor(right, working)
    largest = _largest_magnitude(factor) if is_integer(dtype) else 0

    def multiply_block(block: Block) -> Dense:
        assert isinstance(block, Dense | Compressed)
        if largest and _largest_row_sum(block) * largest >= 2.0**63:
            raise DataError("a sum of products might not fit int64.", hint="Cast a factor to float64 first.")
        product = multiply(block.with_data(_require_finite(block.data).astype(working, copy=False)), factor)
        return Dense(_round_to(dtype, product))

    parts = (part for block in rows for part in _split_for_product(block, right.shape[1], working))
    return device_map(multiply_block, parts)


def _cut_at_tiles(rows: Iterator[Block], tile_rows: int, most: int) -> Iterator[Block]:
    """Yield as many whole tiles as make `most` rows, or one. Only a tile that lies in several blocks is copied."""
    cursor, start = Cursor.over(rows), 0
    while (end := cursor.piece_end(start)) > start:
        stop = start + max(1, min(end - start, most) // tile_rows) * tile_rows
        yield cursor.read(start, stop)
        start = stop


def _split_for_product(block: Block, width: int, dtype: DType) -> Iterator[Block]:
    """Yield the rows in parts whose product with `width` columns is no larger than a block."""
    most = budget().block_items
    if runtime().device.gpu and isinstance(block, Compressed) and not fused.supports_product(dtype):
        # Each entry then takes a row of temporaries.
        return split_block(block, max(1, most // max(width, 1)))
    return (blocks.cut(block, *span) for span in block_spans(blocks.length(block), max(1, most // max(width, 1))))


def _load_factor(source: Source, dtype: DType, *, by_columns: bool = False) -> Array:
    """Return the matrix in memory of its own, whose large pages make random rows quicker to reach than a file's."""
    budget().require(math.prod(source.shape) * dtype.itemsize, "holding the right factor", on_device=True)
    # An earlier product takes its memory first, or the heap would keep that of every link in a chain.
    stream = source.blocks()
    stream = chain(list(islice(stream, 1)), stream)
    if by_columns:
        factor = np.empty(source.shape, dtype, order="F")
    else:
        factor = empty_for_lookups(source.shape, dtype, empty_on_device(source.spec.dtype))

    def copy_rows(item: tuple[int, Block]) -> None:
        start, rows = item[0], _require_finite(item[1].data)
        if rows.dtype == np.uint64 and is_integer(dtype) and rows.size and int(rows.max()) > INT64_MAX:
            raise DataError("a factor does not fit int64.", hint="Cast it to float64 first.")
        factor[start : start + len(rows)] = to_device_of(rows, factor)

    deque(device_map(copy_rows, with_offsets(stream)), maxlen=0)
    return factor


def _require_finite(values: Array) -> Array:
    """Refuse NaN and infinity, which the zeros of a dense factor would spread, and those of a sparse one would not."""
    if is_inexact(values.dtype) and not all_true(array_module(values).isfinite(values)):
        raise DataError("a factor holds NaN or infinity.", hint="Fix that first, with map replace-nan or map clip.")
    return values


def _largest_magnitude(values: Array) -> float:
    return max(float(values.max()), -float(values.min())) if values.size else 0


def _largest_row_sum(block: Block) -> float:
    return _largest_magnitude(fold_block(block, 1, Accumulator("magnitude")))


def _round_to(dtype: DType, product: Array) -> Array:
    """The factors are finite, so a result that is not has overflowed."""
    result = product if product.dtype == dtype else convert(product, dtype)
    if is_inexact(dtype) and not all_true(array_module(result).isfinite(result)):
        raise DataError(f"a result is too large for {dtype}.", hint="Cast to a wider type first.")
    return result
