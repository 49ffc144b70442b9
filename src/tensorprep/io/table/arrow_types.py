"""Arrow's types beside our dtypes: which arrays a column gives, and when those are enough to write it back."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensorprep.io.table.arrow import ArrowField, ArrowType, is_list
from tensorprep.io.table.arrow_encoding import RowBytes
from tensorprep.model.dtypes import FLOAT64, TEXT, DType, value_dtype
from tensorprep.model.errors import FileError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.variable import Variable

_PLAIN_TYPES = {
    pa.string(): pa.large_string(),
    pa.string_view(): pa.large_string(),
    pa.uuid(): pa.large_string(),
    pa.binary(): pa.large_binary(),
    pa.binary_view(): pa.large_binary(),
}
_LIST_TYPES = {
    pa.ListType: pa.list_,
    pa.LargeListType: pa.large_list,
    pa.ListViewType: pa.list_view,
    pa.LargeListViewType: pa.large_list_view,
}


class Leaf(NamedTuple):
    """What becomes one variable: a column of the table, or one field of a struct."""

    numbers: list[int]
    """The columns that Parquet stores it in. A map has several."""
    type: ArrowType
    """Of the values, within any lists and structs."""
    field: ArrowField
    """The table's column, without the other fields of its structs."""
    path: tuple[str, ...] = ()
    """The names of the struct fields that lead to it."""
    sizes: tuple[int | None, ...] = ()
    """The length of each level of lists, where the type fixes it."""
    tensor_shape: tuple[int, ...] | None = None
    permuted: ArrowType | None = None
    """The type of its tensors, if their axes are stored in another order."""
    column_leaves: int = 1
    """How many leaves the whole column has."""
    column: int = 0
    """The position of that column in the schema."""

    @property
    def key_suffix(self) -> str:
        """What follows the column's name in its key, which has no empty step at its end."""
        return "".join(f"/{step.strip('/') or '_'}" for step in self.path)


def find_leaves(schema: Any) -> Mapping[str, Leaf]:
    """Return the leaves by key. A column without a name gets its position, and a repeated name gets a number."""
    return _find_leaves(schema.remove_metadata().serialize().to_pybytes())


@lru_cache(16)  # thousands of parts may share a schema
def _find_leaves(serialized_schema: bytes) -> Mapping[str, Leaf]:
    numbers, repeats = count(), Counter[str]()
    leaves: dict[str, Leaf] = {}
    for position, field in enumerate(pa.ipc.read_schema(pa.py_buffer(serialized_schema))):
        found = list(_walk(field, numbers))
        for leaf in found:
            key = name = (field.name.strip("/") or str(position)) + leaf.key_suffix
            while key in leaves:
                repeats[name] += 1
                key = f"{name}.{repeats[name]}"
            leaves[key] = leaf._replace(column_leaves=len(found), column=position)
    return leaves


def first_leaf(field: ArrowField) -> Leaf:
    return next(_walk(field, count()))


def _walk(field: ArrowField, numbers: Iterator[int]) -> Iterator[Leaf]:
    type = field.type
    if pa.types.is_map(type):
        inner = [leaf for each in (type.key_field, type.item_field) for leaf in _walk(each, numbers)]
        yield Leaf([number for leaf in inner for number in leaf.numbers], type, field)
    elif isinstance(type, pa.BaseExtensionType) and type != pa.uuid():
        inner = list(_walk(field.with_type(type.storage_type), numbers))
        if inner[0].path:  # Arrow cannot read a part of an extension type
            yield Leaf([number for leaf in inner for number in leaf.numbers], type, field)
        else:
            yield _as_extension(inner[0], field)
    elif pa.types.is_struct(type) and type.num_fields:
        for child in type:
            for leaf in _walk(child, numbers):
                yield leaf._replace(field=field.with_type(pa.struct([leaf.field])), path=(child.name, *leaf.path))
    elif is_list(type):
        for leaf in _walk(type.value_field, numbers):
            sizes = (getattr(type, "list_size", None), *leaf.sizes)
            yield leaf._replace(field=field.with_type(with_element(type, leaf.field)), sizes=sizes, tensor_shape=None)
    else:
        yield Leaf([next(numbers)], type, field)


def _as_extension(storage: Leaf, field: ArrowField) -> Leaf:
    type = field.type
    if not isinstance(type, pa.FixedShapeTensorType):
        return storage._replace(field=field, tensor_shape=None)
    axes = list(type.permutation or range(len(type.shape)))
    shape = tuple(type.shape[axis] for axis in axes)
    return storage._replace(field=field, tensor_shape=shape, permuted=None if axes == sorted(axes) else type)


def with_element(list_type: ArrowType, element: ArrowField) -> ArrowType:
    """Return the same kind of list, of another element."""
    if pa.types.is_fixed_size_list(list_type):
        return pa.list_(element, list_type.list_size)
    return _LIST_TYPES[type(list_type)](element)


def replace_dictionaries(type: ArrowType, replace: Callable[[ArrowType], ArrowType]) -> ArrowType:
    """Return the type with each dictionary type within it replaced."""
    if pa.types.is_dictionary(type):
        return replace(type)
    if "dictionary" not in str(type):
        return type
    fields = [
        type.field(n).with_type(replace_dictionaries(type.field(n).type, replace)) for n in range(type.num_fields)
    ]
    if pa.types.is_map(type):
        return pa.map_(*fields[0].type, keys_sorted=type.keys_sorted)
    if pa.types.is_struct(type):
        return pa.struct(fields)
    return with_element(type, fields[0]) if is_list(type) else type


def plain_type(type: ArrowType) -> ArrowType:
    """Return one type for all the ways to store the same values."""
    if pa.types.is_dictionary(type):
        type = type.value_type
    if pa.types.is_timestamp(type) and type.tz:
        return pa.timestamp(type.unit, "UTC")
    return type if type.num_fields or isinstance(type, pa.ExtensionType) else _PLAIN_TYPES.get(type, type)


def to_dtype(type: ArrowType) -> DType | None:
    """Return the dtype for values of a plain type, were none of them null, or None if there is none."""
    types = pa.types
    if type in (pa.large_string(), pa.large_binary()):
        return TEXT
    if types.is_decimal(type):
        return FLOAT64 if type.scale > 0 else np.dtype(np.int64)
    if types.is_date(type):
        return np.dtype("datetime64[D]" if types.is_date32(type) else "datetime64[ms]")
    if types.is_timestamp(type):
        return np.dtype(f"datetime64[{type.unit}]")
    if types.is_duration(type) or types.is_time(type):
        return np.dtype(f"timedelta64[{type.unit}]")
    if types.is_integer(type) or types.is_boolean(type):
        return np.dtype(str(type))
    if types.is_floating(type):
        return np.dtype(f"float{type.bit_width}")
    if types.is_fixed_size_binary(type):
        return np.dtype(np.uint8)
    return FLOAT64 if types.is_null(type) else None


def is_castable(type: ArrowType) -> bool:
    """Return whether Arrow's cast makes values of this type again from those of its dtype."""
    types, plain = pa.types, plain_type(type)
    is_primitive = types.is_primitive(plain) and not (types.is_time(plain) or types.is_null(plain))
    return is_primitive or (plain == pa.large_string() and type != pa.uuid())


def can_restore(field: ArrowField, spec: Spec) -> bool:
    """Return whether an array's values are enough to write it in the type of this field."""
    leaf = first_leaf(field)
    if leaf.permuted or not is_castable(leaf.type) or to_dtype(plain_type(leaf.type)) != value_dtype(spec.dtype):
        return False
    if spec.nullable and (leaf.path or leaf.sizes):  # a gap may have been a null struct or list
        return False
    row_shape = (None,) if spec.ragged else spec.shape[1:]
    if not leaf.sizes:
        return not row_shape
    if leaf.path or "list_view" in str(field.type):  # Arrow's cast makes neither
        return False
    if leaf.tensor_shape:
        return leaf.tensor_shape == row_shape
    return len(leaf.sizes) == len(row_shape) and all(
        fixed in (None, size) for fixed, size in zip(leaf.sizes, row_shape, strict=True)
    )


def find_row_type(variable: Variable) -> ArrowType | None:
    """Return the type of a variable's rows as they were stored, if it still has those."""
    if variable.packed and isinstance(variable.packed.encoding, RowBytes):
        return decode_field(variable.packed.encoding.type).type
    return None


def needs_row_bytes(variable: Variable) -> bool:
    """Return whether the variable has its stored rows, and its values alone would not give those back."""
    type = find_row_type(variable)
    if type is None:
        return False
    return not (isinstance(variable.data, Source) and can_restore(pa.field("", type), variable.spec))


def encode_field(field: ArrowField) -> str:
    return base64.b64encode(pa.schema([field]).serialize()).decode()


def decode_field(text: str | bytes) -> ArrowField:
    return decode_schema(text).field(0)


def decode_schema(text: str | bytes) -> Any:
    try:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
    except (pa.ArrowException, OSError, TypeError, ValueError) as error:
        raise FileError(f"the record of its Arrow types is damaged ({error}).") from None
