"""NumPy, SciPy and CuPy arrays as sources, and back. Nothing is copied that need not be."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from tensorprep.backend.arrays import on_host, to_host
from tensorprep.engine.runtime.context import runtime
from tensorprep.engine.sources.basic import from_array, load
from tensorprep.engine.sources.stored import StoredCompressed, StoredCoo, StoredRowSparse
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import TEXT, index_dtype, to_native_order
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.tensors import Array, Compressed, Coo, Dense, RowSparse
from tensorprep.model.text import spell_missing

Value: TypeAlias = Any
"""A NumPy or CuPy array, a SciPy or CuPy sparse array, one of our own tensors, or a mapping of names to those."""
_SUBJECT = "the array"


def on_gpu(value: Value) -> bool:
    if is_named(value):
        return any(map(on_gpu, value.values()))
    return hasattr(getattr(value, "data", None) if _is_sparse(value) else value, "__cuda_array_interface__")


def is_named(value: Value) -> bool:
    return isinstance(value, Mapping) and not _is_sparse(value)


def to_bundle(value: Value) -> Bundle:
    if not is_named(value):
        return Bundle({UNNAMED: to_source(value)})
    return Bundle(
        {str(key): to_source(np.array(item) if isinstance(item, str) else item) for key, item in value.items()}
    )


def to_source(value: Value) -> Source:
    """Return an array as a source. A sparse one is validated on its way in, as a file's is."""
    if not _is_sparse(value):
        return _to_dense_source(value)
    if isinstance(value, RowSparse):
        return StoredRowSparse(
            _SUBJECT, tuple(value.shape), _to_dense_source(value.data), _to_dense_source(value.indices)
        )
    layout, shape = getattr(value, "layout", None) or value.format, tuple(map(int, value.shape))
    if layout in ("csr", "csc") and len(shape) == 2:
        data, indices, indptr = map(_to_dense_source, (value.data, value.indices, value.indptr))
        return StoredCompressed(_SUBJECT, shape, data, indices, indptr, major=int(layout == "csc"))
    if layout == "bsr":
        return to_source(value.tocsr())
    entries = value if layout == "coo" else value.tocoo()
    coords = entries.coords if hasattr(entries, "coords") else (entries.row, entries.col)
    return StoredCoo(_SUBJECT, shape, _to_dense_source(entries.data), [_to_dense_source(coord) for coord in coords])


def to_value(source: Source, *, gpu: bool) -> Value:
    """Return the whole array: in SciPy's or CuPy's sparse type where that can hold it, and otherwise in our own."""
    device = runtime().device
    tensor = load(source, "the result").map_arrays(
        device.put if gpu and device.supports_dtype(source.spec.dtype) else _detach_from_file
    )
    if isinstance(tensor, Dense):
        return spell_missing(tensor.data, source.spec).astype(str) if source.spec.dtype == TEXT else tensor.data
    if on_host(tensor.data):
        is_supported = tensor.data.dtype != np.float16
        library, suffix = "scipy.sparse", "array"
    else:
        is_supported = tensor.data.dtype.char in "?fdFD" and len(tensor.shape) == 2
        library, suffix = "cupyx.scipy.sparse", "matrix"
    if isinstance(tensor, RowSparse) or not is_supported:
        return tensor
    return getattr(import_module(library), f"{tensor.layout}_{suffix}")(_constructor_parts(tensor), shape=tensor.shape)


def _constructor_parts(tensor: Coo | Compressed) -> tuple[Array, ...]:
    if isinstance(tensor, Coo):
        return tensor.data, tensor.coords
    # With two index dtypes, SciPy would copy both arrays into the wider.
    dtype = np.promote_types(tensor.indices.dtype, index_dtype(*tensor.shape, len(tensor.data)))
    return tensor.data, tensor.indices.astype(dtype, copy=False), tensor.indptr.astype(dtype, copy=False)


def _is_sparse(value: Value) -> bool:
    return isinstance(value, Coo | Compressed | RowSparse) or (hasattr(value, "format") and hasattr(value, "tocoo"))


def _to_dense_source(value: Value) -> Source:
    if hasattr(value, "__cuda_array_interface__"):
        return from_array(value if runtime().device.gpu else to_host(value))
    if isinstance(value, str | bytes | os.PathLike):
        raise UsageError(f"{value!r} is not an array.", hint="To read a file, pass tensorprep.load(address).")
    if np.ma.isMaskedArray(value):
        raise UsageError("a masked array would lose its mask.", hint="Pass array.filled(VALUE).")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"a {type(value).__name__} is not an array ({error}).") from error
    if array.dtype.kind == "T" or (array.dtype == object and all(isinstance(item, str) for item in array.flat)):
        array = np.array(array.tolist(), str).reshape(array.shape)
    if array.dtype.hasobject:
        raise UsageError(f"a {type(value).__name__} of Python objects is not an array of numbers or text.")
    return from_array(array.astype(to_native_order(array.dtype), copy=False))


def _detach_from_file(array: Array) -> Array:
    """Return the array on the host, copied if it is a view of a mapped file, which may change."""
    array = base = to_host(array)
    while isinstance(base, np.ndarray) and base.base is not None:
        base = base.base
    return array if isinstance(base, np.ndarray) or array.flags.writeable else np.array(array)
