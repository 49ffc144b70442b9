"""What makes the parts of a sparse array valid. Each message names the first bad position."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorprep.backend.casting import whole_numbers
from tensorprep.backend.coordinates import first_outside, first_true
from tensorprep.model.errors import DataError
from tensorprep.model.spec import INT64_MAX, MAX_RANK, PartialShape, Spec, may_match
from tensorprep.model.tensors import Array
from tensorprep.model.wording import dtype_text, shape_text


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


def ids(values: Array, size: int, what: str, offset: int = 0) -> Array:
    """`values` as int32 or int64, all in `range(size)`. `offset` is the place of the first."""
    values = whole_numbers(values, what, offset)
    place = first_outside(values, size)
    if place is not None:
        allowed = f"outside 0 to {size - 1}" if size else "but the axis is empty"
        raise DataError(f"{what} holds {int(values.ravel()[place])} at position {offset + place}, {allowed}.")
    return values


def pointers(indptr: Array, start: int, lines: int, entries: int, reached: int = 0) -> Array:
    """A stretch of `indptr` from position `start`, as int64. An earlier stretch ended at the value `reached`."""
    indptr = whole_numbers(indptr, "indptr", start).astype(np.int64)
    if start == 0 and indptr[0] != 0:
        raise DataError(f"indptr starts at {indptr[0]}, not at 0.")
    place = first_true(indptr < np.append(reached, indptr[:-1]))
    if place is not None:
        raise DataError(f"indptr falls to {indptr[place]} at position {start + place}; it must never decrease.")
    end = start + len(indptr) - 1
    if indptr[-1] > entries or (end == lines and indptr[-1] != entries):
        raise DataError(f"indptr holds {indptr[-1]} at position {end}, but data has {entries} values.")
    return indptr


def check_ascending(indices: Array, previous: int, offset: int) -> None:
    place = first_true(indices <= np.append(previous, indices[:-1]))
    if place is not None:
        raise DataError(
            f"indices holds {indices[place]} at position {offset + place}, but row ids must strictly ascend. "
            "from-parts sorts them, unless --strict is given."
        )


def _check_shape(shape: PartialShape, rank: int) -> None:
    if len(shape) != rank:
        raise DataError(f"the shape {shape_text(shape)} has {len(shape)} axes, but the parts are for {rank}.")
    if not 0 < rank <= MAX_RANK or any(size is not None and not 0 <= size <= INT64_MAX for size in shape):
        raise DataError(f"a sparse array cannot have the shape {shape_text(shape)}.")


def _check_part(name: str, part: Spec, shape: PartialShape, *, index: bool = False) -> None:
    if part.sparse or part.dtype.kind not in ("iuf" if index else "biufc"):
        raise DataError(f"{name} must be a dense array of numbers, not {part.layout} {dtype_text(part.dtype)}.")
    if not may_match(part.shape, shape):
        raise DataError(f"{name} has shape {shape_text(part.shape)}, where {shape_text(shape)} is needed.")
