"""The Arrow field and the arrays that each column of an output gets: the type it had, where that still holds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.io.table.arrow import (
    ArrowField,
    ArrowType,
    Cells,
    cast,
    compute,
    from_lists,
    is_list,
    list_offsets,
    null_mask,
    to_validity,
)
from tensorprep.io.table.arrow_categories import with_categories
from tensorprep.io.table.arrow_encoding import StoredField
from tensorprep.io.table.arrow_rows import build_lists, unpack_rows
from tensorprep.io.table.arrow_types import (
    can_restore,
    decode_field,
    find_row_type,
    first_leaf,
    needs_row_bytes,
    replace_dictionaries,
    with_element,
)
from tensorprep.io.table.batches import to_cells
from tensorprep.io.table.writer import OutputColumn
from tensorprep.model.dtypes import is_str
from tensorprep.model.errors import DataError
from tensorprep.model.source import Source, all_as
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Ragged
from tensorprep.model.zones import NO_ZONE, UNKNOWN_ZONE


class ColumnEncoder:
    """Gives the cells of one variable their type in the file."""

    def __init__(self, column: OutputColumn, *, fixed_dictionaries: bool) -> None:
        variable = column.variable
        self._spec = variable.spec if isinstance(variable.data, Source) else None
        self._categories = None
        if self._spec and self._spec.categories and (is_str(self._spec.dtype) or fixed_dictionaries):
            self._categories = to_cells(self._spec.categories.values)
        self._row_type = find_row_type(variable) if needs_row_bytes(variable) else None
        self.source = variable.packed.source if variable.packed and self._row_type else variable.source
        self.record = variable.encoding if isinstance(variable.encoding, StoredField) else None
        """What the input said of the column, if its type is still the same."""
        old = self.record and decode_field(self.record.field)
        if self._row_type:
            type = self._row_type
        elif old and can_restore(old, variable.spec):
            type = self._widen_indices(old.type)
        else:
            type, old, self.record = self._choose_type(variable.spec, old, variable.zone), None, None
        if fixed_dictionaries and self._categories is None:
            type = replace_dictionaries(type, lambda each: each.value_type)
            self._row_type = self._row_type and type
        field = old.with_type(type) if old else pa.field("", type)
        self.field = with_categories(field, self._spec).with_nullable(field.nullable or self._may_be_null())
        leaf = first_leaf(field)
        self.value_type, self._is_tensor = leaf.type, leaf.tensor_shape is not None
        self._levels_left_out = 0
        self.is_struct_field = False
        """Whether it is one field of a column, which others may share."""
        self._name_field(column.name)

    def _name_field(self, name: str) -> None:
        """The field `x` of a struct stays in it while its key ends with `/x`."""
        suffix = first_leaf(self.field).key_suffix
        has_old_key = self.record is not None and name == self.record.key
        self.is_struct_field = bool(suffix) and (has_old_key or name.endswith(suffix))
        if has_old_key:
            return
        if self.is_struct_field:
            name = name.removesuffix(suffix)
        while pa.types.is_struct(self.field.type) and not self.is_struct_field:
            self.field, self.record = self.field.type.field(0).with_nullable(True), None
            self._levels_left_out += 1
        self.field = self.field.with_name(name)

    def _choose_type(self, spec: Spec, old: ArrowField | None, zone: str | None) -> ArrowType:
        """Return a dictionary for a categorical, and lists for a matrix. Times in another unit keep their zone."""
        type = to_cells(np.zeros(0, spec.dtype)).type
        if type == pa.large_string():
            type = pa.string()
        if pa.types.is_timestamp(type):
            if zone in (None, NO_ZONE, "UTC", UNKNOWN_ZONE):
                stored = getattr(first_leaf(old).type, "tz", None) if old else None
                zone = stored or ("UTC" if zone else None)
            type = pa.timestamp(type.unit, zone)
        if spec.categories and is_str(spec.dtype) and spec.dense and spec.rank == 1:
            return pa.dictionary(pa.int32(), type, spec.categories.ordered)
        for size in [None] if spec.ragged else reversed(spec.shape[1:]):
            type = pa.list_(type, size or -1)  # Parquet has no fixed size of 0
        return type

    def _widen_indices(self, type: ArrowType) -> ArrowType:
        """Joined tables may have more categories than the first one's indices can count, or in another order."""
        if not pa.types.is_dictionary(type) or not (self._spec and self._spec.categories):
            return type
        categories = self._spec.categories
        fits = len(categories.values) - 1 <= np.iinfo(str(type.index_type)).max
        return pa.dictionary(type.index_type if fits else pa.int32(), type.value_type, categories.ordered)

    def _may_be_null(self) -> bool:
        """A spec does not say whether a list is missing, so that takes a pass."""
        if not self.source.spec.ragged:
            return self.source.spec.nullable and self.source.spec.rank == 1
        self.source = cache_unless_rereadable(self.source.resolve())
        return not all(block.valid_mask().all() for block in all_as(Ragged, self.source.blocks()))

    def encode(self, cells: Cells, rows: int) -> Cells:
        if self._row_type:
            cells = unpack_rows(cells, self._row_type, self._to_dictionary)
            for _ in range(self._levels_left_out):
                (cells,) = cells.flatten()
            return cells
        leaf_type, spec = self.value_type, self.source.spec
        values = cells.flatten() if spec.ragged else cells
        convert = self._to_dictionary if pa.types.is_dictionary(leaf_type) else cast
        values = convert(values, leaf_type)
        if pa.types.is_struct(self.field.type):
            return _in_structs(values, self.field.type)
        if spec.ragged:
            values = from_lists(list_offsets(cells), values, ~null_mask(cells))
        row_shape = [size or 0 for size in spec.shape[1:]]
        return cast(_nest(values, rows, [math.prod(row_shape)] if self._is_tensor else row_shape), self.field.type)

    def _to_dictionary(self, cells: Cells, type: ArrowType) -> Cells:
        """A value that is not yet a category becomes one, after the others."""
        if self._categories is None:
            return cells.cast(type.value_type).dictionary_encode().cast(type)
        cells = cells.cast(self._categories.type)
        codes = compute().index_in(cells, self._categories)
        if codes.null_count > cells.null_count:
            self._categories = pa.concat_arrays([self._categories, cells.drop_null()]).unique()
            codes = compute().index_in(cells, self._categories)
        dictionary = self._categories.cast(type.value_type)
        return pa.DictionaryArray.from_arrays(codes.cast(type.index_type), dictionary, ordered=type.ordered)


def _in_structs(cells: Cells, type: ArrowType) -> Cells:
    if not pa.types.is_struct(type):
        return cells
    return pa.Array.from_buffers(type, len(cells), [None], children=[_in_structs(cells, type.field(0).type)])


def _nest(cells: Cells, rows: int, row_shape: Sequence[int]) -> Cells:
    for axis, size in reversed(list(enumerate(row_shape))):
        if size:
            cells = pa.FixedSizeListArray.from_arrays(cells, size)
        else:
            cells = from_lists(np.zeros(rows * math.prod(row_shape[:axis]) + 1), cells)
    return cells


def merge_fields(fields: Sequence[ArrowField]) -> ArrowField:
    """Return the field of a column from those of its leaves, in which each struct has one child."""
    first = fields[0]
    if len(fields) == 1:
        return first
    if all(pa.types.is_struct(field.type) for field in fields):
        children: dict[str, list[ArrowField]] = {}
        for field in fields:
            children.setdefault(field.type.field(0).name, []).append(field.type.field(0))
        type = pa.struct(map(merge_fields, children.values()))
    elif all(is_list(field.type) and field.type.id == first.type.id for field in fields):
        type = with_element(first.type, merge_fields([field.type.value_field for field in fields]))
    else:
        raise _mismatch()
    return first.with_type(type).with_nullable(any(field.nullable for field in fields))


def merge_cells(leaves: Sequence[Cells], type: ArrowType) -> Cells:
    """Return the cells of a column, of the type that `merge_fields` gave. A struct is null where all its leaves are."""
    if len(leaves) == 1:
        return leaves[0]
    missing = np.logical_and.reduce([null_mask(leaf) for leaf in leaves])
    if pa.types.is_struct(type):
        children = [
            merge_cells([leaf.field(0) for leaf in leaves if leaf.type.field(0).name == child.name], child.type)
            for child in type
        ]
        return pa.Array.from_buffers(type, len(missing), [to_validity(missing)], children=children)
    offsets = list_offsets(leaves[0])
    if not all(np.array_equal(offsets, list_offsets(leaf)) for leaf in leaves[1:]):
        raise _mismatch()
    elements = [leaf.values for leaf in leaves]
    return build_lists(type, offsets, merge_cells(elements, type.value_type), missing)


def _mismatch() -> DataError:
    return DataError("its fields no longer have the same structure.", hint="Give some other keys with rename.")
