"""Dense arrays whose rows are too long for a block, such as video frames or the two rows of an edge list.

Blocks hold whole rows, so such an array travels as its `flat` source, in which a block's offset says where in the
array it lies. An executor either works on that directly, or applies itself to each row as an array of one axis fewer.
Its result is `Reshaped`, from which the next executor or the writer takes the flat source again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import SelectedRows, Streamed, load
from tensorprep.engine.sources.cache import Cached, cache_unless_random_access
from tensorprep.engine.sources.cursor import Cursor, read_spans
from tensorprep.engine.sources.positions import is_increasing
from tensorprep.engine.sources.streams import block_spans, has_long_rows, rows_per_block, split_block
from tensorprep.model.source import Access, Positions, ReadCost, Source, positions_to_array
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Dense

FEW_ROWS = 8
"""So many rows can be read side by side, even where each must be decoded from the start of the array."""


class Reshaped(Source):
    """A dense source of one axis under another shape. Rows are put together only for those who ask for blocks."""

    def __init__(self, flat: Source, shape: Shape) -> None:
        self.spec, self._flat = flat.spec.replace(shape=shape), flat
        self.cost = flat.derived_cost() if has_long_rows(self.spec) else ReadCost()

    def flat(self) -> Source:
        return self._flat

    def blocks(self) -> Iterator[Block]:
        if not self.shape or 0 in self.shape:
            return iter([Dense(load(self._flat).data.reshape(self.shape))])
        return self._whole_rows(self._flat, self.shape[0])

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return self._whole_rows(flatten(select_long_rows(self, positions)), len(positions))

    def _whole_rows(self, flat: Source, count: int) -> Iterator[Block]:
        row_shape = self.shape[1:]
        width, most = math.prod(row_shape), rows_per_block(row_shape, self.spec.dtype)
        read = flat.span_reader()
        stream = read(block_spans(count * width, most * width)) if read else _in_whole_rows(flat, width)
        for values in stream:
            yield Dense(values.reshape(-1, *row_shape))


def flatten(source: Source) -> Source:
    """Return a dense array's values in row-major order, as a source of one axis."""
    if source.spec.rank == 1:
        return source

    def ravel_blocks() -> Iterator[Block]:
        for block in source.blocks():
            yield from split_block(Dense(block.data.ravel()), budget().block_items)

    spec = _flat_spec(source.spec)
    flat = source.flat() or Streamed(spec, ravel_blocks)
    # `with_spec` may have been applied to the source since its flat form was made.
    return flat if flat.spec == spec else flat.with_spec(categories=spec.categories, nullable=spec.nullable)


def unflatten(flat: Source, shape: Shape) -> Source:
    return flat if len(shape) == 1 else Reshaped(flat, shape)


def split_rows(source: Source) -> Callable[[int], Source]:
    """Return the function that gives a row of a dense array as a source. The array is computed only once."""
    flat, row_shape = flatten(source), source.shape[1:]
    if flat.access is Access.STREAM or source.shape[0] > FEW_ROWS:
        flat = cache_unless_random_access(flat)
    width = math.prod(row_shape)
    return lambda row: unflatten(SelectedRows(flat, range(row * width, (row + 1) * width)), row_shape)


def stack_rows(spec: Spec, make_row: Callable[[int], Source]) -> Source:
    """Return the dense array of `spec` whose rows `make_row` gives, one at a time."""

    def produce() -> Iterator[Block]:
        for row in range(spec.sizes[0]):
            yield from flatten(make_row(row)).blocks()

    return unflatten(Streamed(_flat_spec(spec), produce), spec.sizes)


def select_long_rows(source: Source, positions: Positions) -> Source:
    """Return these rows of a dense array, in any order, reading each wanted row once."""
    flat, spec, width = flatten(source), source.spec.with_size(0, len(positions)), math.prod(source.shape[1:])
    if isinstance(positions, range) and positions.step == 1:
        return unflatten(SelectedRows(flat, range(positions.start * width, positions.stop * width)), spec.sizes)
    if flat.access is Access.RANDOM:
        row = split_rows(source)
        return stack_rows(spec, lambda number: row(int(positions[number])))
    if not is_increasing(positions):
        wanted, places = np.unique(positions_to_array(positions), return_inverse=True)
        subset = select_long_rows(source, wanted)
        return select_long_rows(unflatten(Cached(flatten(subset)), subset.shape), places)

    def produce() -> Iterator[Block]:
        pieces = list(block_spans(width, rows_per_block((), spec.dtype)))
        wanted = ((int(row) * width + start, int(row) * width + stop) for row in positions for start, stop in pieces)
        return map(Dense, read_spans(flat, wanted))

    return unflatten(Streamed(_flat_spec(spec), produce), spec.sizes)


def _flat_spec(spec: Spec) -> Spec:
    return spec.replace(shape=(spec.cells,))


def _in_whole_rows(flat: Source, width: int) -> Iterator[Array]:
    """Yield the values in multiples of `width`. Only a row that spans blocks is copied."""
    cursor, start = Cursor.over(block.data for block in flat.blocks()), 0
    while (end := cursor.piece_end(start)) > start:
        stop = start + max(1, (end - start) // width) * width
        yield cursor.read(start, stop)
        start = stop
