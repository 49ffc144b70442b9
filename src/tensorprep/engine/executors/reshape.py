"""Row-major reshaping."""

from __future__ import annotations

from functools import partial

from tensorprep.backend.arrays import array_module
from tensorprep.backend.coordinates import reshape_coords
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.sources.basic import Mapped
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.streams import has_long_rows
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Coo, Dense, RowSparse


def reshape(source: Source, shape: Shape) -> Source:
    """Return the array in another shape. Sparse ones become COO, except row-sparse ones that keep their rows."""
    spec = source.spec
    if shape == source.shape:
        return source
    spec.refuse_lists("reshaped")
    rows_stay = bool(shape) and shape[:1] == source.shape[:1]
    if spec.dense and rows_stay and not has_long_rows(spec):
        return Mapped(
            source, spec.replace(shape=shape), lambda block, at: Dense(block.data.reshape(len(at), *shape[1:]))
        )
    if spec.dense:
        return unflatten(flatten(source), shape)
    if spec.layout == "row_sparse" and rows_stay:

        def reshape_rows(block: RowSparse, _: Positions) -> RowSparse:
            return RowSparse(block.data.reshape(len(block.data), *shape[1:]), block.indices, shape)

        return Mapped(source, spec.replace(shape=shape), reshape_rows)
    entries = to_coo(source)
    return Mapped(entries, entries.spec.replace(shape=shape), partial(_reshape_coo, shape))


def _reshape_coo(shape: Shape, block: Coo, _: Positions) -> Coo:
    long_axes = [axis for axis, size in enumerate(block.shape) if size != 1]
    if [block.shape[axis] for axis in long_axes] != [size for size in shape if size != 1]:
        return Coo(block.data, reshape_coords(block.coords, block.shape, shape), shape)
    # Only axes of size 1 come and go, which needs no flat position and so works at any size.
    coords, zeros = iter(long_axes), array_module(block.data).zeros_like(block.coords[0])
    return Coo(block.data, tuple(zeros if size == 1 else block.coords[next(coords)] for size in shape), shape)
