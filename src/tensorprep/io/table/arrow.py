"""Arrow's arrays as NumPy's, and back. Arrow's own conversions would import pandas, which takes 0.3 s."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa

from tensorprep.backend.segments import offsets_from_counts
from tensorprep.backend.utf8 import MISSING_BYTES, Utf8
from tensorprep.model.dtypes import DType, is_bool, to_native_order
from tensorprep.model.tensors import Array

Cells = Any
"""A `pyarrow.Array`."""
ArrowType = Any
"""A `pyarrow.DataType`."""
ArrowField = Any
"""A `pyarrow.Field`."""
VIEW_TYPES = (pa.string_view(), pa.binary_view())


def compute() -> Any:
    """Return `pyarrow.compute`, which takes as long to import as a million rows take to parse."""
    return import_module("pyarrow.compute")


def cast(cells: Cells, type: ArrowType) -> Cells:
    """As `cells.cast`, but plain values that have the type already do not import `pyarrow.compute`."""
    if cells.type == type and not type.num_fields:
        return cells
    result = cells.cast(type)
    if type in VIEW_TYPES and result.buffers()[-1] is None:  # pyarrow 21 would crash as it writes these to a file
        return pa.Array.from_buffers(type, len(result), result.buffers()[:2], result.null_count, result.offset)
    return result


def to_numpy(cells: Cells, dtype: DType) -> Array:
    """Return a view of the values, which are of `dtype`. Those that are null are undefined."""
    if not len(cells):
        return np.zeros(0, dtype)
    if is_bool(dtype):
        return _unpack_bits(cells.buffers()[1], cells)
    return np.frombuffer(cells.buffers()[1], dtype, len(cells), cells.offset * dtype.itemsize)


def null_mask(cells: Cells) -> Array:
    if cells.null_count in (0, len(cells)):
        return np.full(len(cells), bool(cells.null_count))
    return ~_unpack_bits(cells.buffers()[0], cells)


def true_mask(flags: Cells) -> Array:
    """Return where Arrow's booleans are true, and not null."""
    return to_numpy(flags, np.dtype(bool)) & ~null_mask(flags)


def to_utf8(cells: Cells, fill: bytes = MISSING_BYTES) -> Utf8:
    """Return the items of a string or binary array, with `fill` for those that are null."""
    if cells.null_count:
        filler = from_utf8(Utf8.from_items([fill])).cast(pa.large_binary())[0]
        cells = cells.cast(pa.large_binary()).fill_null(filler)
    if not len(cells):
        return Utf8.from_items([])
    _, offsets_buffer, data = cells.buffers()
    wide = pa.types.is_large_string(cells.type) or pa.types.is_large_binary(cells.type)
    offsets = np.frombuffer(offsets_buffer, np.int64 if wide else np.int32)[cells.offset :][: len(cells) + 1]
    start, stop = int(offsets[0]), int(offsets[-1])
    return Utf8(offsets - start if start else offsets, np.frombuffer(data or b"", np.uint8)[start:stop])


def from_utf8(text: Utf8, *, nullable: bool = False) -> Cells:
    """Return the items as an array of strings. With `nullable`, the missing ones are null."""
    offsets, valid = text.offsets.astype(np.int64), None
    data = text.data
    if nullable and data.max(initial=0) == MISSING_BYTES[0]:
        missing = (np.diff(offsets) == 1) & (data[np.minimum(offsets[:-1], len(data) - 1)] == MISSING_BYTES[0])
        data, valid = np.delete(data, offsets[:-1][missing]), to_validity(missing)
        offsets[1:] -= np.cumsum(missing)
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def from_strings(texts: Sequence[str | None]) -> Cells:
    return from_utf8(
        Utf8.from_items([MISSING_BYTES if text is None else text.encode() for text in texts]), nullable=True
    )


def from_numpy(values: Array) -> Cells:
    """Return a vector of numbers, booleans or times as Arrow's, without nulls."""
    values = np.require(values, to_native_order(values.dtype), ["C_CONTIGUOUS", "ALIGNED"])
    data = _pack_bits(values) if is_bool(values.dtype) else pa.py_buffer(values.view(np.uint8))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def is_list(type: ArrowType) -> bool:
    return hasattr(type, "value_field")


def list_offsets(lists: Cells) -> Array:
    """Return where each list starts in `lists.flatten()`. A null list has no values there."""
    lengths = compute().list_value_length(lists)
    counts = to_numpy(lengths, np.dtype(str(lengths.type)))
    return offsets_from_counts(np.where(null_mask(lists), 0, counts) if lists.null_count else counts)


def from_lists(offsets: Array, values: Cells, valid: Array | None = None) -> Cells:
    """Return lists of the values, which are null wherever `valid` is false."""
    buffers = [None if valid is None else to_validity(~valid), pa.py_buffer(offsets.astype(np.int64))]
    return pa.Array.from_buffers(pa.large_list(values.type), len(offsets) - 1, buffers, children=[values])


def take(cells: Cells, positions: Array, missing: Array | None = None) -> Cells:
    """Return the cells at these positions, and null wherever `missing` is true."""
    indices = from_numpy(positions)
    return cells.take(indices if missing is None else with_nulls(indices, missing))


def with_nulls(cells: Cells, mask: Array) -> Cells:
    """Return the array, which starts at its buffers' start, with nulls also wherever `mask` is true."""
    buffers = [to_validity(mask | null_mask(cells)), *cells.buffers()[1:]]
    return pa.Array.from_buffers(cells.type, len(cells), buffers)


def to_validity(missing: Array) -> Any:
    """Return the buffer that marks these cells as null, or None if none is."""
    return _pack_bits(~missing) if missing.any() else None


def _unpack_bits(buffer: Any, cells: Cells) -> Array:
    first, skipped = divmod(cells.offset, 8)
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8)[first:], count=skipped + len(cells), bitorder="little")
    return bits[skipped:].view(bool)


def _pack_bits(mask: Array) -> Any:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))
