"""NumPy, SciPy and CuPy arrays as sources, and back. Nothing is copied that need not be."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from tensorprep.api.gpu_arrays import find_gpu, to_cupy
from tensorprep.backend.arrays import on_host, to_host
from tensorprep.backend.narrow_floats import as_ml_dtype
from tensorprep.engine.runtime.context import runtime
from tensorprep.engine.sources.basic import InMemory, from_array, load, on_device
from tensorprep.engine.sources.stored import StoredCompressed, StoredCoo, StoredRowSparse
from tensorprep.engine.sources.validation import validate_tensor
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, from_ml_dtype, index_dtype, is_masked, is_narrow_float, to_native_order
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.missing import fill_missing, missing_mask, spell_missing, with_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Compressed, Coo, Dense, Ragged, RowSparse

Value: TypeAlias = Any
"""A dense array of any library, a SciPy or CuPy sparse array, one of our own tensors, or a mapping of those."""
_SUBJECT = "the array"


class Deferred(ABC):
    """Arrays that are yet to be read."""

    @abstractmethod
    def to_bundle(self) -> Bundle:
        """Return its arrays, opened anew in the current run."""


class Lazy(Deferred):
    """A dataset, which is built on the functions that must recognise it."""

    @abstractmethod
    def as_fit(self, call: Any) -> Deferred:
        """Return what it stands for as the `fit` of a call on arrays in memory."""

    @property
    @abstractmethod
    def settings(self) -> Mapping[str, Any]:
        """The options that it was opened with."""

    @abstractmethod
    def apply(self, call: Any, speller: Any) -> Value:
        """Return what an op's function makes of it."""


def find_gpus(value: Value) -> set[int]:
    """Return the numbers of the GPUs that hold a value, or any of the values in a mapping or list."""
    if is_named(value):
        return {number for item in value.values() for number in find_gpus(item)}
    if isinstance(value, list | tuple):
        return {number for item in value if not np.isscalar(item) for number in find_gpus(item)}
    number = find_gpu(getattr(value, "data", None) if _is_sparse(value) else value)
    return set() if number is None else {number}


def is_named(value: Value) -> bool:
    return isinstance(value, Mapping) and not _is_sparse(value)


def is_frame(value: Value) -> bool:
    """Return whether it is a data frame of pandas or Polars, or an Arrow table."""
    return hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__")


def to_source(value: Value) -> Source:
    """Return an array as a source. A sparse one is validated on its way in, as a file's is."""
    if is_frame(value) or isinstance(value, Lazy):
        from tensorprep.api.mappings import to_bundle

        table = to_bundle(value)
        return table.find(table.default_key("Pick one column"))
    if _needs_arrow(value):
        from tensorprep.api.frames import read_column

        return read_column(value)
    if np.ma.isMaskedArray(value):
        values = _to_dense_source(np.ma.getdata(value)).tensor.data
        return from_array(with_missing(values, np.ma.getmaskarray(value))).with_spec(nullable=True)
    if not _is_sparse(value):
        return _to_dense_source(value)
    tensor = _to_tensor(value)
    stored = _to_stored(tensor)
    if find_gpu(tensor.data) is None or not runtime().device.gpu:
        return stored
    with error_context(_SUBJECT):
        on_gpu = tensor.map_arrays(lambda part: runtime().device.put(_to_dense_source(part).tensor.data))
        return InMemory(validate_tensor(on_gpu))


def _needs_arrow(value: Value) -> bool:
    """Return whether it may hold what NumPy has no form for: gaps among integers or text, categories, or lists."""
    dtype = getattr(value, "dtype", None)
    if any(hasattr(value, name) for name in ("__arrow_c_stream__", "__arrow_c_array__", "to_frame")):
        return not isinstance(dtype, np.dtype) or dtype.hasobject
    is_sequence = isinstance(value, list) or (
        isinstance(value, np.ndarray) and value.dtype.hasobject and value.ndim == 1
    )
    if not is_sequence:
        return False
    rows = [item for item in value if isinstance(item, list) or (isinstance(item, np.ndarray) and item.ndim)]
    are_lists = len(rows) == len(value) and (len(set(map(len, rows))) > 1 or not isinstance(value, list))
    return bool(rows and are_lists) or any(item is None for item in value)


def _to_tensor(value: Value) -> Coo | Compressed | RowSparse:
    shape = tuple(map(int, value.shape))
    if isinstance(value, RowSparse):
        return RowSparse(value.data, value.indices, shape)
    if isinstance(value, Compressed) and value.major not in (0, 1):
        raise UsageError(f"major is 0 for CSR or 1 for CSC, not {value.major!r}.")
    layout = getattr(value, "layout", None) or value.format
    if layout in ("csr", "csc") and len(shape) == 2:
        return Compressed(value.data, value.indices, value.indptr, shape, int(layout == "csc"))
    if layout == "bsr":
        return _to_tensor(value.tocsr())
    entries = value if layout == "coo" else value.tocoo()
    return Coo(entries.data, entries.coords if hasattr(entries, "coords") else (entries.row, entries.col), shape)


def _to_stored(tensor: Coo | Compressed | RowSparse) -> Source:
    """Return a source that validates on the host as it is read. The parts' shapes and dtypes are checked now."""
    data = _to_dense_source(tensor.data)
    if isinstance(tensor, Coo):
        return StoredCoo(_SUBJECT, tensor.shape, data, list(map(_to_dense_source, tensor.coords)))
    indices = _to_dense_source(tensor.indices)
    if isinstance(tensor, RowSparse):
        return StoredRowSparse(_SUBJECT, tensor.shape, data, indices)
    return StoredCompressed(_SUBJECT, tensor.shape, data, indices, _to_dense_source(tensor.indptr), tensor.major)


def to_value(source: Source, *, gpu: bool, width: int = 0, masked: bool = False) -> Value:
    """Return the whole array: in SciPy's or CuPy's sparse type where that can hold it, and otherwise in our own.

    Text has at least this `width`, and with `masked` it is a masked array even if it has no gap, as integers are.
    """
    stays = gpu and runtime().device.supports_dtype(source.spec.dtype) and not source.spec.ragged
    if stays and not isinstance(source, InMemory):
        source = on_device(source)
    tensor = load(source, "the result", on_device=stays).map_arrays(
        _to_contiguous_on_gpu if stays else _detach_from_file
    )
    if is_narrow_float(source.spec.dtype):
        values = as_ml_dtype(tensor.data)
        return runtime().device.put(values) if gpu and values.dtype.name == "bfloat16" else values  # CuPy has no FP8
    if isinstance(tensor, Dense):
        return _to_numpy(tensor.data, source.spec, width, masked)
    if isinstance(tensor, Ragged):
        items = np.split(_to_numpy(tensor.data, source.spec, width, masked), tensor.indptr[1:-1])
        lists = (each if is_valid else None for each, is_valid in zip(items, tensor.valid_mask(), strict=False))
        return np.fromiter(lists, object, len(tensor.indptr) - 1)
    if on_host(tensor.data):
        is_supported = tensor.data.dtype != np.float16
        library, suffix = "scipy.sparse", "array"
    else:
        is_supported = tensor.data.dtype.char in "?fdFD" and len(tensor.shape) == 2
        library, suffix = "cupyx.scipy.sparse", "matrix"
    if isinstance(tensor, RowSparse) or not is_supported:
        return tensor
    return getattr(import_module(library), f"{tensor.layout}_{suffix}")(_constructor_parts(tensor), shape=tensor.shape)


def _to_numpy(values: Array, spec: Spec, width: int, masked: bool) -> Array:
    """Return text at a fixed width, and text, integers or booleans with gaps as a masked array."""
    if values.dtype != TEXT and not is_masked(values.dtype):
        return values
    plain = spell_missing(values, spec).astype(str) if values.dtype == TEXT else fill_missing(values)
    if width:
        plain = plain.astype(np.promote_types(plain.dtype, f"U{width}"), copy=False)
    if spec.nullable and ((gaps := missing_mask(values)).any() or masked):
        return np.ma.MaskedArray(plain, gaps)
    return plain


def _constructor_parts(tensor: Coo | Compressed) -> tuple[Array, ...]:
    if isinstance(tensor, Coo):
        return tensor.data, tensor.coords
    # With two index dtypes, SciPy would copy both arrays into the wider.
    dtype = np.promote_types(tensor.indices.dtype, index_dtype(*tensor.shape, len(tensor.data)))
    return tensor.data, tensor.indices.astype(dtype, copy=False), tensor.indptr.astype(dtype, copy=False)


def _is_sparse(value: Value) -> bool:
    return isinstance(value, Coo | Compressed | RowSparse) or (hasattr(value, "format") and hasattr(value, "tocoo"))


def _to_dense_source(value: Value) -> InMemory:
    if find_gpu(value) is not None:
        value = to_cupy(value)
        if runtime().device.gpu and not is_narrow_float(from_ml_dtype(value.dtype)):
            return from_array(value)
        value = to_host(value)
    if isinstance(value, str | bytes | os.PathLike):
        raise UsageError(f"{value!r} is not an array.", hint="To read a file, pass tensorprep.load(address).")
    if np.ma.isMaskedArray(value):
        raise UsageError("the parts of a sparse array cannot be masked.", hint="Pass array.filled(VALUE).")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        hint = ""
        if hasattr(value, "detach"):
            hint = "Detach a tensor first. Give a sparse one as Coo or Compressed of its parts."
        raise UsageError(
            f"this {type(value).__name__} is not an array that NumPy takes ({error}).", hint=hint
        ) from error
    if array.dtype.kind == "T" or (array.dtype == object and all(isinstance(item, str) for item in array.flat)):
        array = np.array(array.tolist(), str).reshape(array.shape)
    if array.dtype.hasobject:
        raise UsageError(f"a {type(value).__name__} of Python objects is not an array of numbers or text.")
    if is_narrow_float(dtype := from_ml_dtype(array.dtype)):
        return from_array(array.view(dtype))
    return from_array(array.astype(to_native_order(array.dtype), copy=False))


def _to_contiguous_on_gpu(array: Array) -> Array:
    """Return the array on the GPU and contiguous, as PyTorch and JAX cannot take every strided view."""
    array = runtime().device.put(array)
    return array if array.flags.c_contiguous else array.copy()


def _detach_from_file(array: Array) -> Array:
    """Return the array on the host, copied if it is a view of a mapped file, which may change."""
    array = base = to_host(array)
    while isinstance(base, np.ndarray) and base.base is not None:
        base = base.base
    return array if isinstance(base, np.ndarray) or array.flags.writeable else np.array(array)
