"""Validation of sparse and list arrays, and of canonical order. Each message names the first bad position."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import array_module, to_host
from tensorprep.backend.casting import to_index_array
from tensorprep.backend.coordinates import first_out_of_bounds
from tensorprep.backend.masks import first_true
from tensorprep.engine.sources.basic import Streamed
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.model.dtypes import INT64_MAX, field_names, format_dtype, is_bool, kind_of
from tensorprep.model.errors import DataError
from tensorprep.model.source import Positions, Source, Span
from tensorprep.model.spec import MAX_RANK, PartialShape, Shape, Spec, may_match
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Ragged, RowSparse
from tensorprep.model.wording import format_shape


def check_coo_parts(shape: PartialShape, data: Spec, coords: Sequence[Spec]) -> None:
    _check_shape(shape, len(coords))
    _check_part("data", data, (None,))
    for coord in coords:
        _check_part("the coordinates", coord, data.shape, index=True)


def check_row_sparse_parts(shape: PartialShape, data: Spec, indices: Spec) -> None:
    _check_shape(shape, len(shape))
    _check_part("indices", indices, (None,), index=True)
    _check_part("data", data, indices.shape + shape[1:])


def check_compressed_parts(shape: PartialShape, major: int, data: Spec, indices: Spec, indptr: Spec) -> None:
    _check_shape(shape, 2)
    lines = shape[major]
    _check_part("data", data, (None,))
    _check_part("indices", indices, data.shape, index=True)
    _check_part("indptr", indptr, (None if lines is None else lines + 1,), index=True)


def check_list_parts(data: Spec, indptr: Spec, valid: Spec | None) -> None:
    if not data.dense or data.rank != 1 or field_names(data.dtype):
        raise DataError(f"data must be a vector with the elements of the lists, not {data}.")
    _check_part("indptr", indptr, (None,), index=True)
    if not indptr.sizes[0]:
        raise DataError("indptr is empty, but needs one value more than there are lists.")
    rows = indptr.sizes[0] - 1
    if valid is not None and (not valid.dense or not is_bool(valid.dtype) or valid.shape != (rows,)):
        raise DataError(f"valid must be {rows} booleans, one for each list, not {valid}.")


def check_missing_lists_are_empty(lists: Ragged, rows: Positions) -> None:
    if lists.valid is not None and (place := first_true(~lists.valid & (np.diff(lists.indptr) > 0))) is not None:
        raise DataError(f"valid says that list {rows[place]} is missing, but indptr gives it elements.")


def validate_indices(values: Array, size: int, what: str, offset: int = 0) -> Array:
    """Return `values` as int32 or int64, all in `range(size)`. `offset` is the place of the first."""
    values = to_index_array(values, what, offset)
    place = first_out_of_bounds(values, size)
    if place is not None:
        allowed = f"outside 0 to {size - 1}" if size else "but the axis is empty"
        raise DataError(f"{what} holds {int(values.ravel()[place])} at position {offset + place}, {allowed}.")
    return values


def validate_indptr(indptr: Array, start: int, lines: int, entries: int, reached: int = 0) -> Array:
    """Return a slice of `indptr` from position `start` as int64. An earlier slice ended at the value `reached`."""
    indptr = to_index_array(indptr, "indptr", start).astype(np.int64)
    if start == 0 and int(indptr[0]) != 0:
        raise DataError(f"indptr starts at {int(indptr[0])}, not at 0.")
    place = first_true(indptr < _shift_right(indptr, reached))
    if place is not None:
        raise DataError(f"indptr falls to {int(indptr[place])} at position {start + place}; it must never decrease.")
    end, last = start + len(indptr) - 1, int(indptr[-1])
    if last > entries or (end == lines and last != entries):
        raise DataError(f"indptr holds {last} at position {end}, but data has {entries} values.")
    return indptr


def validate_indptr_at(indptr: Array, places: Array, lines: int, entries: int) -> Array:
    """As `validate_indptr`, for its values at any ascending places."""
    spans: Iterable[Span] = [(0, 1), (len(places) - 1, len(places))]  # of rising integers, only the ends can be wrong
    if indptr.dtype.kind not in "iu" or (indptr[1:] < indptr[:-1]).any():
        spans = pairwise([0, *(np.flatnonzero(np.diff(places) > 1) + 1).tolist(), len(places)])
    reached = 0
    for start, stop in spans:
        reached = int(validate_indptr(indptr[start:stop], int(places[start]), lines, entries, reached)[-1])
    return indptr.astype(np.int64)


def check_ascending(indices: Array, previous: int, offset: int) -> None:
    place = first_true(indices <= _shift_right(indices, previous))
    if place is not None:
        raise DataError(
            f"indices holds {int(indices[place])} at position {offset + place}, but row ids must strictly ascend.",
            hint="from-parts sorts them, unless --strict is given.",
        )


def _shift_right(values: Array, first: int) -> Array:
    xp = array_module(values)
    return xp.concatenate([xp.full(1, first, np.int64), values.astype(np.int64, copy=False)])[:-1]


def validate_tensor(tensor: Coo | Compressed | RowSparse) -> Block:
    """Return a whole sparse array with int32 or int64 indices, validated on the device that holds it."""
    if isinstance(tensor, Coo):
        axes = enumerate(zip(tensor.coords, tensor.shape, strict=True))
        coords = tuple(validate_indices(ids, size, f"axis {axis}") for axis, (ids, size) in axes)
        return Coo(tensor.data, coords, tensor.shape)
    if isinstance(tensor, RowSparse):
        indices = validate_indices(tensor.indices, tensor.shape[0], "indices")
        check_ascending(indices, -1, 0)
        return RowSparse(tensor.data, indices, tensor.shape)
    indptr = validate_indptr(tensor.indptr, 0, tensor.shape[tensor.major], len(tensor.data))
    indices = validate_indices(tensor.indices, tensor.shape[1 - tensor.major], "indices")
    return tensor.with_lines(tensor.data, indices, indptr)


def _check_shape(shape: PartialShape, rank: int) -> None:
    if len(shape) != rank:
        raise DataError(f"the shape {format_shape(shape)} has {len(shape)} axes, but the parts are for {rank}.")
    if not 0 < rank <= MAX_RANK or any(size is not None and not 0 <= size <= INT64_MAX for size in shape):
        raise DataError(f"a sparse array cannot have the shape {format_shape(shape)}.")


def _check_part(name: str, part: Spec, shape: PartialShape, *, index: bool = False) -> None:
    if not part.dense or kind_of(part.dtype) not in ("iuf" if index else "biufc"):
        raise DataError(f"{name} must be a dense array of numbers, not {part.layout} {format_dtype(part.dtype)}.")
    if not may_match(part.shape, shape):
        raise DataError(f"{name} has shape {format_shape(part.shape)}, where {format_shape(shape)} is needed.")


class Unsorted(NamedTuple):
    number: int
    """How many entries come before it."""
    position: Shape
    previous: Shape


class OrderCheck:
    """Looks through a sparse array's entries, block by block, for one that is out of order or a duplicate."""

    def __init__(self, spec: Spec) -> None:
        self._axes = slice(None, None, -1 if spec.layout == "csc" else 1)
        self._last = np.full((spec.rank, 1), -1, np.int64)
        self._seen = 0

    def first_unsorted(self, entries: Coo) -> Unsorted | None:
        coords = np.hstack([self._last, np.stack([to_host(coord) for coord in entries.coords[self._axes]])])
        rising = np.zeros(len(entries.data), bool)
        for ids in coords[::-1]:
            rising = (ids[1:] > ids[:-1]) | (rising & (ids[1:] == ids[:-1]))
        if (place := first_true(~rising)) is not None:
            previous, position = (tuple(coords[self._axes, at].tolist()) for at in (place, place + 1))
            return Unsorted(self._seen + place, position, previous)
        self._last, self._seen = coords[:, -1:], self._seen + len(rising)
        return None


def require_canonical(source: Source) -> Source:
    """Return the same COO, CSR or CSC array, which is refused as it streams if it is not sorted and distinct."""

    def checked_blocks() -> Iterator[Block]:
        order = OrderCheck(source.spec)
        for start, block in with_offsets(source.blocks()):
            if found := order.first_unsorted(blocks.to_coo(block, start, source.shape)):
                raise DataError(
                    f"entry {found.number}, at {found.position}, is out of order or a duplicate.",
                    hint="coalesce would fix that.",
                )
            yield block

    return Streamed(source.spec.replace(canonical=True), checked_blocks)
