"""Categoricals of numbers. Arrow reads and writes them as plain columns, without their order or unused values."""

from __future__ import annotations

import io
import json
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.table import thrift
from tensorprep.io.table.arrow import ArrowField
from tensorprep.io.table.parquet_encoding import MALFORMED
from tensorprep.model.dtypes import DType, is_float, is_integer, value_dtype
from tensorprep.model.errors import FileError
from tensorprep.model.spec import Categories, Spec
from tensorprep.model.tensors import Array

_KEY = b"tensorprep-categories"
_PHYSICAL_TYPES = {"INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8"}
_CODECS = {"LZ4": "lz4_raw", "UNKNOWN": "lz4_raw"}
"""pyarrow has no name for the older of Parquet's two LZ4 codecs."""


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


def read_dictionary_page(file: InputFile, chunk: Any, dtype: DType) -> Array | None:
    """Return the dictionary of a column chunk of numbers, in which fastparquet lists the categories."""
    start, stop = chunk.dictionary_page_offset, chunk.data_page_offset
    if not start or start >= stop or chunk.physical_type not in _PHYSICAL_TYPES:
        return None
    page = bytes(file.bytes_at(start, stop - start))
    try:
        header = thrift.read_struct(io.BytesIO(page))
        size, stored_size = int(header[2][1]), int(header[3][1])
        data = page[len(page) - stored_size :]
        if chunk.compression != "UNCOMPRESSED":
            data = pa.decompress(data, size, _CODECS.get(chunk.compression, chunk.compression), asbytes=True)
        return np.frombuffer(data, _PHYSICAL_TYPES[chunk.physical_type]).astype(dtype)
    except (pa.ArrowException, OSError, ValueError, TypeError, *thrift.MALFORMED) as error:
        raise FileError(f"its categories in {file.name} cannot be read ({error})") from None
