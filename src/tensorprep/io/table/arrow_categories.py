"""Categoricals of numbers. In Parquet, Arrow makes them plain columns, without their order or unused values."""

from __future__ import annotations

import json
from contextlib import suppress

import numpy as np

from tensorprep.io.table.arrow import ArrowField
from tensorprep.io.table.arrow_encoding import MALFORMED
from tensorprep.model.dtypes import DType, is_float, is_integer, value_dtype
from tensorprep.model.spec import Categories, Spec

_KEY = b"tensorprep-categories"


def holds_numbers(dtype: DType) -> bool:
    return is_integer(dtype) or is_float(dtype)


def with_categories(field: ArrowField, spec: Spec | None) -> ArrowField:
    """Return the field with the array's categories in its metadata if they are numbers, and otherwise with none."""
    metadata = {name: value for name, value in (field.metadata or {}).items() if name != _KEY}
    if spec and spec.categories and holds_numbers(value_dtype(spec.dtype)) and not field.type.num_fields:
        record = {"values": spec.categories.values.tolist(), "ordered": spec.categories.ordered}
        metadata[_KEY] = json.dumps(record).encode()
    return field.with_metadata(metadata) if metadata else field.remove_metadata()


def read_recorded_categories(field: ArrowField, dtype: DType) -> Categories | None:
    """Return what `with_categories` wrote, unless another program has since changed the column's type."""
    with suppress(*MALFORMED):
        record = json.loads(field.metadata[_KEY])
        values = np.array(record["values"], dtype)
        if values.ndim == 1 and values.tolist() == record["values"]:
            return Categories(values, bool(record["ordered"]))
    return None
