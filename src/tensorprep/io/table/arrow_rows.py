"""The rows of an Arrow array of any type as bytes, and back. Ops move those as they move text, whatever they hold.

A value of fixed width, or a string, is its own bytes. A list, a map or a struct is the number of its items, then their
lengths, with -1 for a null, and then their bytes. A null stays a null. Arrow's kernels do all the copying.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tensorprep.backend.segments import offsets_from_counts
from tensorprep.io.table.arrow import (
    ArrowField,
    ArrowType,
    Cells,
    cast,
    compute,
    is_list,
    list_offsets,
    null_mask,
    take,
    to_numpy,
    to_utf8,
    to_validity,
    with_nulls,
)
from tensorprep.io.table.arrow_types import plain_type
from tensorprep.model.tensors import Array, Ragged

_LENGTH = np.dtype("<i4")
_STRING_TYPES = (pa.large_string(), pa.large_binary())

ToDictionary = Callable[[Cells, ArrowType], Cells]
"""Returns the cells in a dictionary type."""


def can_pack(type: ArrowType) -> bool:
    """Return whether Parquet has such a type too. Unions, intervals and the like are only Arrow's."""
    types = pa.types
    type = getattr(type, "storage_type", type)
    if types.is_dictionary(type):
        return not type.value_type.num_fields and can_pack(type.value_type)
    if types.is_struct(type) or is_list(type):
        return bool(type.num_fields) and all(can_pack(type.field(n).type) for n in range(type.num_fields))
    return not (types.is_union(type) or types.is_run_end_encoded(type) or types.is_interval(type))


def pack_rows(cells: Cells) -> Ragged:
    rows = _pack(cells)
    packed = to_utf8(rows, b"")
    return Ragged(packed.data, packed.offsets, ~null_mask(rows) if rows.null_count else None)


def unpack_rows(rows: Cells, type: ArrowType, to_dictionary: ToDictionary = cast) -> Cells:
    """Return the cells that `pack_rows` was given, from its result as Arrow's lists of bytes."""
    binary = _to_binary(list_offsets(rows), to_numpy(rows.flatten(), np.dtype(np.uint8)))
    return _unpack(with_nulls(binary, null_mask(rows)), pa.field("", type), to_dictionary)


def _pack(cells: Cells) -> Cells:
    """Return a binary value for each cell."""
    type, rows = cells.type, len(cells)
    if isinstance(type, pa.BaseExtensionType):
        return _pack(cells.storage)
    if pa.types.is_dictionary(type):
        return _pack(cells.dictionary_decode())
    if pa.types.is_null(type) or plain_type(type) in _STRING_TYPES:
        return cells.cast(pa.large_binary())
    if pa.types.is_boolean(type):
        return _pack(cells.cast(pa.uint8()))
    if pa.types.is_map(type):
        packed = _join_items(_pack(cells.values), to_numpy(cells.offsets, np.dtype(np.int32)).astype(np.int64))
    elif is_list(type):
        packed = _join_items(_pack(cells.flatten()), list_offsets(cells))
    elif pa.types.is_struct(type):
        by_field = pa.concat_arrays([_pack(child) for child in cells.flatten()])
        by_row = take(by_field, np.arange(len(by_field)).reshape(type.num_fields, rows).T.ravel())
        packed = _join_items(by_row, np.arange(rows + 1) * type.num_fields)
    else:
        values = to_numpy(cells, np.dtype((np.void, type.byte_width)))
        packed = _to_binary(np.arange(rows + 1) * type.byte_width, values)
    return with_nulls(packed, null_mask(cells))


def _unpack(packed: Cells, field: ArrowField, to_dictionary: ToDictionary) -> Cells:
    """A field that may not be null is empty or zero within a null, as Arrow's own reader gives it."""
    type, missing = field.type, null_mask(packed) & field.nullable
    if isinstance(type, pa.BaseExtensionType):
        storage = _unpack(packed, field.with_type(type.storage_type), to_dictionary)
        return pa.ExtensionArray.from_storage(type, storage)
    if pa.types.is_dictionary(type):
        return to_dictionary(_unpack(packed, field.with_type(type.value_type), to_dictionary), type)
    if pa.types.is_null(type):
        return pa.nulls(len(packed))
    if pa.types.is_boolean(type):
        return _unpack(packed, field.with_type(pa.uint8()), to_dictionary).cast(type)
    if type.num_fields:
        return _unpack_nested(packed, type, missing, to_dictionary)
    content = to_utf8(packed, b"")
    if plain_type(type) in _STRING_TYPES:
        return cast(with_nulls(_to_binary(content.offsets, content.data), missing), type)
    values = np.zeros(len(packed), np.dtype((np.void, type.byte_width)))
    values[~null_mask(packed)] = content.data.view(values.dtype)
    return pa.Array.from_buffers(type, len(packed), [to_validity(missing), pa.py_buffer(values.view(np.uint8))])


def _unpack_nested(packed: Cells, type: ArrowType, missing: Array, to_dictionary: ToDictionary) -> Cells:
    items, offsets = _split_items(packed)
    absent = null_mask(packed)
    if pa.types.is_struct(type):
        children = [
            _unpack(take(items, offsets[:-1] + position, absent), child, to_dictionary)
            for position, child in enumerate(type)
        ]
        return pa.Array.from_buffers(type, len(missing), [to_validity(missing)], children=children)
    if pa.types.is_fixed_size_list(type) and absent.any():
        positions = offsets[:-1, None] + np.arange(type.list_size)
        items = take(items, positions.ravel(), np.repeat(absent, type.list_size))
    return build_lists(type, offsets, _unpack(items, type.field(0), to_dictionary), missing)


def build_lists(type: ArrowType, offsets: Array, values: Cells, missing: Array) -> Cells:
    """Return lists or maps of this type. The offsets are not used if it fixes their length."""
    buffers = [to_validity(missing)]
    offsets = offsets.astype(np.int64 if isinstance(type, pa.LargeListType | pa.LargeListViewType) else np.int32)
    if isinstance(type, pa.ListViewType | pa.LargeListViewType):
        buffers += [pa.py_buffer(offsets), pa.py_buffer(np.diff(offsets))]
    elif not pa.types.is_fixed_size_list(type):
        buffers.append(pa.py_buffer(offsets))
    return pa.Array.from_buffers(type, len(missing), buffers, children=[values])


def _join_items(items: Cells, offsets: Array) -> Cells:
    """Return one binary value for each run of binary items."""
    content = to_utf8(items, b"")
    lengths = np.where(null_mask(items), -1, np.diff(content.offsets)).astype(_LENGTH)
    return compute().binary_join_element_wise(
        _to_binary(np.arange(len(offsets)) * _LENGTH.itemsize, np.diff(offsets).astype(_LENGTH)),
        _to_binary(offsets * _LENGTH.itemsize, lengths),
        _to_binary(content.offsets[offsets], content.data),
        _to_binary(np.zeros(2), lengths)[0],
    )


def _split_items(packed: Cells) -> tuple[Cells, Array]:
    """Return the items and offsets that `_join_items` was given. A null has no items."""
    content, present = to_utf8(packed, b""), ~null_mask(packed)
    starts = content.offsets[:-1][present].astype(np.int64)
    counts = np.zeros(len(packed), np.int64)
    counts[present] = content.data[starts[:, None] + np.arange(_LENGTH.itemsize)].view(_LENGTH).ravel()
    lengths_at = starts + _LENGTH.itemsize
    cuts = np.stack([starts, lengths_at, lengths_at + counts[present] * _LENGTH.itemsize], axis=1)
    sections = _to_binary(np.append(cuts, len(content.data)), content.data)
    sections.validate(full=True)
    length_bytes, item_bytes = (to_utf8(take(sections, np.arange(first, cuts.size, 3))).data for first in (1, 2))
    lengths = length_bytes.view(_LENGTH)
    items = _to_binary(offsets_from_counts(np.maximum(lengths, 0)), item_bytes)
    return with_nulls(items, lengths < 0), offsets_from_counts(counts)


def _to_binary(offsets: Array, data: Array) -> Cells:
    buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(np.ascontiguousarray(data).view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
