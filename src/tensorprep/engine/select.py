"""The selection executor: positions along any axis of any layout, pushed down to the reader where it can be."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import Table, beside, module_of, on_host, to_host
from tensorprep.backend.coordinates import Locator
from tensorprep.engine.cache import Cached, cached
from tensorprep.engine.entries import KEEP, Merger, canonical
from tensorprep.engine.layouts import restored
from tensorprep.engine.positions import ascends, compose
from tensorprep.engine.reorder import reordered
from tensorprep.engine.reshape import reshape
from tensorprep.engine.sources import Mapped, Streamed, picked
from tensorprep.model.source import Access, Block, Positions, Source
from tensorprep.model.spec import INT64_MAX, Shape, Spec, index_dtype
from tensorprep.model.tensors import Array, Compressed, Coo, Dense, RowSparse

_FEW_PARTS = 8


class _Ascending(Source):
    """A view: only these rows are read."""

    def __init__(self, source: Source, spec: Spec, positions: Positions) -> None:
        self.spec, self.access = spec, source.access
        self._source, self._positions = source, positions

    def blocks(self) -> Iterator[Block]:
        return picked(self._source, self._positions)

    def pick(self, positions: Positions) -> Iterator[Block]:
        return picked(self._source, compose(self._positions, positions))


def select(source: Source, positions: Positions, axis: int = 0) -> Source:
    """`np.take`, for positions that are known to be in range. The layout stays."""
    if isinstance(positions, range) and len(positions) < 2:
        positions = range(positions.start, positions.start + len(positions))
    in_order = ascends(positions)
    if in_order and len(positions) == source.shape[axis]:
        return source
    spec = source.spec.resized(axis, len(positions))
    if axis == spec.major:
        return _Ascending(source, spec, positions) if in_order else Streamed(spec, lambda: reordered(source, positions))
    if spec.layout == "row_sparse" and axis == 0 and not in_order:
        return _reorder_stored_rows(source, spec, positions)
    growth = len(positions) / max(source.shape[axis], 1)
    selector = _Selector(positions, axis, source.shape[axis])
    result = Mapped(source, spec.but(canonical=spec.canonical and in_order), selector.apply, growth=growth)
    return canonical(result, Merger(KEEP)) if spec.layout in ("csr", "csc") and not in_order else result


def selector(source: Source, axis: int, uses: int) -> Callable[[Positions], Source]:
    """`select` for a source that will be selected from `uses` times, without computing it each time."""
    spec = source.spec
    if uses > _FEW_PARTS and spec.sparse and axis != spec.major and (spec.cells or 0) <= INT64_MAX:
        if axis == 0:
            flat = (source.shape[0], (spec.cells or 0) // max(source.shape[0], 1))
            rows = Cached(restored(reshape(source, flat), "csr"))
            return lambda at: restored(reshape(select(rows, at), (len(at), *source.shape[1:])), spec.layout)
        if spec.layout == "csr":
            columns = Cached(restored(source, "csc"))
            return lambda at: restored(select(columns, at, 1), "csr")
    if uses > (1 if source.access is Access.STREAM else _FEW_PARTS):
        source = cached(source)
    return lambda at: select(source, at, axis)


def row_sparse(shape: Shape, indices: Array, rows: Source) -> Source:
    """Dense `rows` at the strictly ascending host `indices`."""

    def place(block: Dense, at: Positions) -> RowSparse:
        return RowSparse(block.data, beside(indices[at.start : at.stop], block.data), shape)

    return Mapped(rows, Spec("row_sparse", shape, rows.spec.dtype, rows.spec.cells), place)


def stored_rows(source: Source) -> tuple[Array, Source]:
    """A row-sparse array as its row ids, on the host, and its dense rows."""
    source = Cached(source)
    ids = np.concatenate([np.zeros(0, np.int64), *(to_host(block.indices) for block in source.blocks())])
    spec = Spec("dense", (len(ids), *source.shape[1:]), source.spec.dtype)
    return ids, Streamed(spec, lambda: (Dense(block.data) for block in source.blocks()))


def _reorder_stored_rows(source: Source, spec: Spec, positions: Positions) -> Source:
    def produce() -> Iterator[Block]:
        ids, rows = stored_rows(source)
        places, destinations = Locator(positions, source.shape[0]).locate(ids)
        order = np.argsort(destinations)
        return row_sparse(
            (len(positions), *source.shape[1:]), destinations[order], select(rows, places[order])
        ).blocks()

    return Streamed(spec, produce)


class _Selector:
    """Selects within each block, on an axis that blocks do not divide."""

    def __init__(self, positions: Positions, axis: int, size: int) -> None:
        self._axis, self._count, self._size = axis, len(positions), size
        self._positions = positions if isinstance(positions, range) else Table(positions)
        self._locators: dict[bool, Locator] = {}

    def _beside(self, block: Block) -> Positions:
        return self._positions if isinstance(self._positions, range) else self._positions.beside(block.data)

    def _locator(self, block: Block) -> Locator:
        here = on_host(block.data)
        if here not in self._locators:
            self._locators[here] = Locator(self._beside(block), self._size)
        return self._locators[here]

    def apply(self, block: Block, _: Positions) -> Block:
        axis = self._axis
        shape = (*block.shape[:axis], self._count, *block.shape[axis + 1 :])
        if isinstance(block, Dense):
            return Dense(blocks.take_along(block.data, self._beside(block), axis))
        if isinstance(block, RowSparse) and axis:
            return RowSparse(blocks.take_along(block.data, self._beside(block), axis), block.indices, shape)
        places, moved = self._locator(block).locate(block.coords[axis] if isinstance(block, Coo) else block.indices)
        moved = moved.astype(index_dtype(*shape))
        if isinstance(block, RowSparse):
            return RowSparse(block.data[places], moved, shape)
        if isinstance(block, Compressed):
            indptr = module_of(places).searchsorted(places, block.indptr)
            return Compressed(block.data[places], moved, indptr, shape, block.major)
        coords = tuple(moved if other == axis else coord[places] for other, coord in enumerate(block.coords))
        return Coo(block.data[places], coords, shape)
