"""Slicing and joining single blocks, and changing their layout."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorprep.backend import fused, native
from tensorprep.backend.arrays import (
    array_module,
    concatenate_on_device,
    nonzero_mask,
    on_host,
    positions_on_device_of,
    to_device_of,
    to_host,
)
from tensorprep.backend.coordinates import unravel
from tensorprep.backend.segments import (
    gather_segments,
    locate_segments,
    offsets_from_counts,
    repeat_segments,
    segment_lengths,
)
from tensorprep.backend.sorting import indptr_from_sorted
from tensorprep.model.dtypes import TEXT, DType, index_dtype, item_bytes
from tensorprep.model.source import Positions, all_as, positions_to_array
from tensorprep.model.spec import Layout, Shape
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Dense, Ragged, RowSparse, Segmented
from tensorprep.model.text import memory_of, text_lengths

_SHORT_RUN = 8


def empty(layout: Layout, shape: Shape, dtype: DType) -> Block:
    """Return a host tensor with nothing stored."""
    nothing, ids = np.zeros(0, dtype), np.zeros(0, index_dtype(*shape))
    if layout == "dense":
        return Dense(np.zeros(shape, dtype))
    if layout == "coo":
        return no_entries(shape, dtype)
    if layout == "row_sparse":
        return RowSparse(nothing.reshape(0, *shape[1:]), ids, shape)
    if layout == "list":
        return Ragged(nothing, np.zeros(shape[0] + 1, np.int64))
    major = int(layout == "csc")
    return Compressed(nothing, ids, np.zeros(shape[major] + 1, np.int64), shape, major)


def no_entries(shape: Shape, dtype: DType) -> Coo:
    return Coo(np.zeros(0, dtype), (np.zeros(0, index_dtype(*shape)),) * len(shape), shape)


def length(block: Block) -> int:
    """Return how many rows (for CSC, columns; for COO, entries; for row-sparse, stored rows) the block has."""
    if isinstance(block, Segmented):
        return len(block.indptr) - 1
    return len(block.data) if block.data.shape else 1


def weight(block: Block) -> int:
    """Return the block's size in values, the unit of the block limit."""
    pointers = length(block) if isinstance(block, Segmented) else 0
    if block.data.dtype == TEXT:
        return memory_of(block.data) // 8 + pointers
    return math.prod(block.data.shape) * item_weight(block.data.dtype) + pointers


def weight_offsets(block: Block) -> Array:
    """Return the weight before each row, and after the last, on the host. The rows are segments, or hold text."""
    each = item_weight(block.data.dtype)
    if block.data.dtype != TEXT:
        assert isinstance(block, Segmented)
        indptr = to_host(block.indptr).astype(np.int64, copy=False)
        return indptr if each == 1 else indptr * each
    offsets = offsets_from_counts(text_lengths(block.data) // 8 + each)
    return offsets[block.indptr] if isinstance(block, Segmented) else offsets[:: math.prod(block.shape[1:])]


def item_weight(dtype: DType) -> int:
    """Return how many values an item counts as. Text and records are wide, and count as several."""
    return max(1, item_bytes(dtype) // 8)


def cut(block: Block, start: int, stop: int) -> Block:
    """Return rows `start:stop` in the sense of `length`, as views."""
    if not isinstance(block, Segmented):
        return block.map_arrays(lambda array: array[start:stop])
    indptr = block.indptr[start : stop + 1]
    first, last = int(indptr[0]), int(indptr[-1])
    return block.with_segments(indptr - first, lambda values: values[first:last], lambda rows: rows[start:stop])


def take(block: Block, positions: Positions) -> Block:
    """Return the rows at `positions`, in the sense of `length`."""
    if isinstance(positions, range) and positions.step == 1:
        return cut(block, positions.start, positions.start + len(positions))
    index = positions_on_device_of(positions, block.data)
    if not isinstance(block, Segmented):
        return block.map_arrays(lambda array: take_along(array, index, 0))
    starts, indptr = locate_segments(block.indptr, index)
    return block.with_segments(indptr, lambda values: gather_segments(values, starts, indptr), lambda rows: rows[index])


def take_along(array: Array, positions: Positions, axis: int = 0) -> Array:
    """Return `array.take(positions, axis)`, for positions that are not negative. A range may give a view."""
    is_native = native.supports(array) and array.flags.c_contiguous and array.size > 0
    if isinstance(positions, range):
        if is_native and _gives_short_runs(array, positions, axis):
            return native.gather(array, positions_to_array(positions), axis)
        stop = positions.stop if positions.stop >= 0 else None
        return array[(slice(None),) * axis + (slice(positions.start, stop, positions.step) if positions else slice(0),)]
    if is_native and native.supports_indices(positions):
        return native.gather(array, positions, axis)
    if on_host(array) and not (array.flags.aligned and array.flags.c_contiguous):
        return array[(slice(None),) * axis + (positions,)]  # `take` would first copy all of it
    if axis == 0 and fused.supports(array) and fused.supports_indices(positions):
        return fused.gather_rows(array, positions)
    return array.take(positions, axis=axis)


def _gives_short_runs(array: Array, positions: range, axis: int) -> bool:
    """Return whether NumPy would copy the view a few values at a time, as for a flipped image or some channels."""
    inner = math.prod(array.shape[axis + 1 :])
    run = inner * len(positions) if inner == 1 or positions.step == 1 else inner
    return axis > 0 and 1 < run <= _SHORT_RUN


def put_along(array: Array, positions: Array, new: Array, axis: int) -> Array:
    """Return a copy with `new` at these distinct positions. It has the array's dtype, and a slice for each."""
    result = array.copy()
    if axis == 0 and fused.supports(result, new) and fused.supports_indices(positions):
        fused.scatter_rows(result, positions, new)
    else:
        result[(slice(None),) * axis + (positions,)] = new
    return result


def join_adjacent_views(first: Array, second: Array) -> Array | None:
    """Return one view of both, if they are neighbouring rows of one array."""
    base = first.base if on_host(first) else None
    if (
        not isinstance(base, np.ndarray)
        or base is not second.base
        or first.dtype != second.dtype
        or first.dtype == TEXT
    ):
        return None
    contiguous = first.flags.c_contiguous and second.flags.c_contiguous and base.flags.c_contiguous
    if not contiguous or second.ctypes.data != first.ctypes.data + first.nbytes:
        return None
    shape = (len(first) + len(second), *first.shape[1:])
    return np.ndarray(shape, first.dtype, base, first.ctypes.data - base.ctypes.data)


def concatenate(arrays: Sequence[Array]) -> Array:
    """Concatenate the arrays, without a copy if they were sliced from one."""
    whole = arrays[0]
    for array in arrays[1:]:
        whole = join_adjacent_views(whole, array)
        if whole is None:
            return concatenate_on_device(arrays)
    return whole


def join(blocks: Sequence[Block]) -> Block:
    """Return consecutive blocks of one layout as one block."""
    head = blocks[0]
    if len(blocks) == 1:
        return head

    def parts_named(name: str) -> list[Array]:
        return [getattr(block, name) for block in blocks]

    def join_part(name: str) -> Array:
        return concatenate(parts_named(name))

    if isinstance(head, Dense):
        return Dense(join_part("data"))
    if isinstance(head, RowSparse):
        return RowSparse(join_part("data"), join_part("indices"), head.shape)
    if isinstance(head, Coo):
        axes = zip(*(block.coords for block in all_as(Coo, blocks)), strict=True)
        return Coo(join_part("data"), tuple(map(concatenate, axes)), head.shape)
    indptr = offsets_from_counts(concatenate([segment_lengths(each) for each in parts_named("indptr")]))
    if isinstance(head, Compressed):
        return head.with_lines(join_part("data"), join_part("indices"), indptr)
    if all(valid is None for valid in parts_named("valid")):
        return Ragged(join_part("data"), indptr)
    return Ragged(join_part("data"), indptr, concatenate([block.valid_mask() for block in all_as(Ragged, blocks)]))


def to_coo(block: Block, start: int, shape: Shape) -> Coo:
    """Return the block as entries of the whole array of `shape`. Zeros in dense rows are not entries."""
    if isinstance(block, Coo):
        return block
    xp, dtype = array_module(block.data), index_dtype(*shape)
    if isinstance(block, Compressed):
        lines = repeat_segments(xp.arange(start, start + length(block), dtype=dtype), block.indptr)
        return Coo(block.data, (block.indices, lines) if block.major else (lines, block.indices), shape)
    values = block.data.ravel()
    flat = xp.flatnonzero(nonzero_mask(values))
    rows, *others = unravel(flat, block.data.shape)
    rows = block.indices[rows] if isinstance(block, RowSparse) else rows.astype(dtype) + start
    return Coo(values[flat], (rows, *others), shape)


def coordinates(block: Block, rows: Positions) -> tuple[Array, ...]:
    """Return the coordinates in the whole array of a COO, CSR or CSC block whose rows are at `rows`."""
    if isinstance(block, Coo):
        return block.coords
    assert isinstance(block, Compressed)
    major = repeat_segments(positions_on_device_of(rows, block.data), block.indptr)
    return (block.indices, major) if block.major else (major, block.indices)


def to_compressed(entries: Coo, start: int, stop: int, major: int) -> Compressed:
    """Return rows (or columns) `start:stop` from entries that are sorted on that axis."""
    shape = (entries.shape[0], stop - start) if major else (stop - start, entries.shape[1])
    return Compressed(
        entries.data, entries.coords[1 - major], indptr_from_sorted(entries.coords[major], start, stop), shape, major
    )


def dense_to_csr(block: Block) -> Compressed:
    """Return the values other than zero, as CSR."""
    xp, (rows, width), values = array_module(block.data), block.shape, block.data.ravel()
    flat = xp.flatnonzero(nonzero_mask(values))
    row_starts = xp.arange(rows + 1, dtype=np.int64) * width
    indptr = xp.searchsorted(flat, row_starts)
    indices = (flat - repeat_segments(row_starts[:-1], indptr)).astype(index_dtype(width))
    return Compressed(values[flat], indices, indptr, block.shape)


def scatter_to_dense(entries: Coo, rows: Array, count: int) -> Array:
    """Return `count` dense rows holding the entries, which have no duplicates, each in its row of `rows`."""
    values = array_module(entries.data).zeros((count, *entries.shape[1:]), entries.data.dtype)
    values[(rows, *entries.coords[1:])] = entries.data
    return values


def filter_entries(block: Coo | Compressed | RowSparse, mask: Array) -> Block:
    """Return the entries, or for row-sparse the stored rows, at which the mask is true."""
    if isinstance(block, Compressed) and native.supports_compressed(block):
        return native.filter_entries(block, mask)
    xp = array_module(mask)
    places = xp.flatnonzero(mask)
    if not isinstance(block, Compressed):
        return take(block, places)
    return block.with_lines(block.data[places], block.indices[places], xp.searchsorted(places, block.indptr))


def transpose_copy(array: Array, axes: Sequence[int]) -> Array:
    """Return a contiguous copy with its axes in that order."""
    axes, shape = list(axes), array.shape
    fixed = next((axis for axis, source in enumerate(axes) if axis != source), 0)
    middle = axes[fixed] if axes else 0
    swaps_two_groups = middle > fixed and axes[fixed:] == [*range(middle, len(axes)), *range(fixed, middle)]
    if swaps_two_groups and native.supports(array):
        stack = array.reshape([math.prod(sizes) for sizes in (shape[:fixed], shape[fixed:middle], shape[middle:])])
        return native.transpose(stack).reshape([shape[axis] for axis in axes])
    return array_module(array).ascontiguousarray(array.transpose(tuple(axes)))


def hstack(parts: Sequence[Block]) -> Block:
    """Return blocks of the same rows side by side. All are CSR, or all are dense, where a vector is a column."""
    if isinstance(parts[0], Compressed):
        return _hstack_csr(list(all_as(Compressed, parts)))
    arrays = [part.data[:, None] if part.data.ndim == 1 else part.data for part in parts]
    if all(array.shape[1:] == (1,) for array in arrays) and native.supports(*arrays):
        # Writing a column at a time would touch each cache line of the result once for every column.
        return Dense(transpose_copy(np.concatenate([array.T for array in arrays]), (1, 0)))
    return Dense(concatenate_on_device(arrays, 1))


def _hstack_csr(parts: Sequence[Compressed]) -> Compressed:
    reference = next((part.data for part in parts if not on_host(part.data)), parts[0].data)
    parts = [part.map_arrays(lambda array: to_device_of(array, reference)) for part in parts]
    xp, shape = array_module(reference), (parts[0].shape[0], sum(part.shape[1] for part in parts))
    indptr = offsets_from_counts(sum(segment_lengths(part.indptr).astype(np.int64) for part in parts))
    data, indices = (xp.empty(int(indptr[-1]), dtype) for dtype in (reference.dtype, index_dtype(*shape)))
    free, first_column = indptr[:-1], 0
    for part in parts:
        places = repeat_segments(free - part.indptr[:-1], part.indptr) + xp.arange(len(part.data))
        data[places], indices[places] = part.data, part.indices.astype(indices.dtype) + first_column
        free, first_column = free + segment_lengths(part.indptr), first_column + part.shape[1]
    return Compressed(data, indices, indptr, shape)
