"""MATLAB 7.3: dense arrays are stored with their axes reversed, and sparse ones as CSC the right way round."""

from __future__ import annotations

import posixpath
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np

from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import detail
from tensorprep.engine.sources.basic import Streamed, from_array, load_values
from tensorprep.engine.sources.stored import StoredCompressed
from tensorprep.io.hdf5.dataset import stored_node
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import hide
from tensorprep.io.tree.dialects import Dialect
from tensorprep.io.tree.encoding import TreeEncoding, find_record, with_record
from tensorprep.io.tree.sparse_groups import PartFinder, address, join_parts, parse_shape, split_parts
from tensorprep.io.tree.views import decode_text, dense_parts, map_on_host, mark_stored
from tensorprep.io.writing import stored_parts
from tensorprep.model.attributes import Attributes, read_attribute, read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, DType, is_complex, is_str, is_str_or_bytes, kind_of
from tensorprep.model.errors import FileError, TensorprepError, UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.variable import Opaque, Variable

_NAME = "MATLAB"
_USER_BLOCK = (b"MATLAB 7.3 MAT-file, Created by: tensorprep HDF5 schema 1.00 .".ljust(116) + bytes(9) + b"\2IM").ljust(
    512, b"\0"
)
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {name: name for name in _INTEGERS}
_CLASSES = {dtype: name for name, dtype in _DTYPES.items()} | {"complex128": "double", "complex64": "single"}
_MARKERS = ("MATLAB_class", "MATLAB_empty", "MATLAB_sparse", "MATLAB_int_decode", "MATLAB_fields")
_MAX_FIELDS = 4000
"""A longer list does not fit an attribute."""


class _StoredStructs(NamedTuple):
    fields: dict[str, set[str]]
    """The members of each struct as read. While they are the same, its attributes are still true."""


def _recognises(bundle: Bundle) -> bool:
    return TreeEncoding.of(bundle).user_block.startswith(b"MATLAB")


def _read(bundle: Bundle) -> Bundle:
    bundle = hide(bundle, lambda key: key.startswith("#"))
    dense = [key for key in bundle.arrays if "MATLAB_class" in bundle.variables[key].attrs]
    bundle = bundle.with_fields(data={key: _try_dense(bundle.variables[key]) for key in dense})
    sparse = [path for path, attrs in bundle.groups.items() if "MATLAB_sparse" in attrs]
    bundle = join_parts(bundle, {path: partial(_read_sparse, bundle, path) for path in sparse})
    return with_record(bundle, _StoredStructs(_list_fields(bundle)))


def _try_dense(stored: Variable) -> Source | Opaque:
    try:
        return mark_stored(_read_dense(stored.source, stored.attrs), {"": stored.source}, _NAME)
    except TensorprepError as error:
        return Opaque(error.detail.rstrip("."), stored_node(stored.source))


def _read_dense(stored: Source, attrs: Attributes) -> Source:
    kind = read_text_attribute(attrs, "MATLAB_class") or ""
    if kind == "char" and np.any(read_attribute(attrs, "MATLAB_empty")):
        return from_array(np.array(""))
    if kind not in _DTYPES and (kind != "char" or stored.spec.rank > 2 or stored.spec.dtype != np.uint16):
        raise FileError(f"a MATLAB {kind}")
    if np.any(read_attribute(attrs, "MATLAB_empty")):
        shape = parse_shape(load_values(stored))
        if 0 not in shape or max(shape) >= 2**31:
            raise FileError(f"marked as empty, but of shape {shape}")
        return from_array(np.zeros(shape, _DTYPES[kind]))
    matrix = transpose(_decode_values(stored, kind), range(stored.spec.rank)[::-1])
    return _decode_characters(matrix) if kind == "char" else matrix


def _decode_values(stored: Source, kind: str | None) -> Source:
    if stored.spec.dtype.names == ("real", "imag"):
        dtype = np.result_type(stored.spec.dtype["real"], np.complex64)
        if stored.spec.dtype["real"].name in ("int64", "uint64"):
            raise FileError("of complex 64-bit integers, which NumPy does not have")
        return map_on_host(stored, dtype, lambda pairs: _join_complex(pairs, dtype))
    return map_on_host(stored, np.dtype(bool), lambda values: values != 0) if kind == "logical" else stored


def _join_complex(pairs: Array, dtype: DType) -> Array:
    values = np.empty(pairs.shape, dtype)
    values.real, values.imag = pairs["real"], pairs["imag"]
    return values


def _decode_characters(characters: Source) -> Source:
    """Return a string for each row of UTF-16 units. A single row is a scalar."""
    shape = characters.shape[:-1] if characters.shape[:-1] != (1,) else ()

    def produce() -> list[Dense]:
        rows = np.atleast_2d(load_values(characters)).astype("<u2")
        return [Dense(np.array([row.tobytes().decode("utf-16-le", "replace") for row in rows], TEXT).reshape(shape))]

    return Streamed(Spec("dense", shape, TEXT), produce)


def _read_sparse(bundle: Bundle, key: str, part: PartFinder) -> Source:
    attrs = bundle.groups[key]
    (rows,) = parse_shape(np.ravel(read_attribute(attrs, "MATLAB_sparse"))[:1]) or (-1,)
    stored = {name: part(name) for name in ("data", "ir", "jc") if name == "jc" or f"{key}/{name}" in bundle.arrays}
    data = _decode_values(stored.get("data") or from_array(np.zeros(0)), read_text_attribute(attrs, "MATLAB_class"))
    shape = (rows, (stored["jc"].spec.cells or 0) - 1)
    indices = stored.get("ir") or from_array(np.zeros(0, np.int64))
    return mark_stored(StoredCompressed(address(bundle, key), shape, data, indices, stored["jc"], 1), stored, _NAME)


def _list_fields(bundle: Bundle) -> dict[str, set[str]]:
    """Return the members of each struct."""
    fields: dict[str, set[str]] = {}
    for key in [*bundle.arrays, *bundle.opaque, *bundle.groups]:
        while "/" in key:
            key, name = posixpath.split(key)
            fields.setdefault(key, set()).add(name)
    return fields


def _check(bundle: Bundle) -> None:
    for key, source in bundle.arrays.items():
        spec = source.spec
        if not all(step.isascii() and step.isidentifier() and step[0] != "_" for step in key.split("/")):
            raise UsageError(f"'{key}' is not a name that MATLAB allows.", hint="Rename it.")
        fits = spec.rank < 2 if is_str_or_bytes(spec.dtype) else spec.dtype.name in _CLASSES
        if not stored_parts(source, _NAME) and (not fits or (spec.sparse and spec.rank != 2)):
            raise UsageError(f"MATLAB has no type for '{key}', which is {spec}.")


def _store(bundle: Bundle, _: Output) -> Bundle:
    structs = find_record(bundle, _StoredStructs) or _StoredStructs({})
    attrs = dict(bundle.attrs)
    for path, names in _list_fields(bundle).items():
        if names != structs.fields.get(path):
            attrs[path] = without_keys(attrs.get(path, {}), ["MATLAB_fields"]) | _struct_markers(names)
    parts = {}
    for key, source in bundle.arrays.items():
        parts[key] = stored_parts(source, _NAME)
        if not parts[key] or "MATLAB_class" not in attrs.get(key, {}):
            encode = _encode_sparse if source.spec.sparse else _encode_dense
            parts[key], markers = encode(key, decode_text(source))
            attrs[key] = without_keys(attrs.get(key, {}), _MARKERS) | markers
    encoding = TreeEncoding.of(bundle)
    stored = split_parts(bundle.with_attrs(attrs), parts)
    return stored.replace(encoding=encoding.replace(user_block=encoding.user_block or _USER_BLOCK))


def _encode_dense(key: str, source: Source) -> tuple[dict[str, Source], dict[str, Any]]:
    markers = _markers(source.spec.dtype)
    if is_str(source.spec.dtype):
        source = _encode_characters(source)
    elif source.spec.rank < 2:
        source = reshape(source, (*source.shape, 1, 1)[:2])
        detail(f"MATLAB arrays have two axes or more, so '{key}' becomes {source.shape[0]} x 1.")
    if 0 in source.shape:
        return {"": from_array(np.array(source.shape, np.uint64))}, markers | {"MATLAB_empty": np.uint8(1)}
    return {"": _encode_values(transpose(source, range(source.spec.rank)[::-1]))}, markers


def _encode_characters(text: Source) -> Source:
    """Return text as rows of UTF-16 units, padded with spaces as MATLAB pads them."""
    try:
        rows = [np.frombuffer(row.encode("utf-16-le"), "<u2") for row in np.ravel(load_values(text)).tolist()]
    except UnicodeError as error:
        raise UsageError(f"MATLAB cannot hold text that is not Unicode ({error}).", hint="Write .h5.") from None
    units = np.full((len(rows), max(map(len, rows), default=0)), ord(" "), np.uint16)
    for target, row in zip(units, rows, strict=True):
        target[: len(row)] = row
    return from_array(units)


def _encode_sparse(key: str, source: Source) -> tuple[dict[str, Source], dict[str, Any]]:
    dtype = np.dtype({"b": bool, "c": np.complex128}.get(kind_of(source.spec.dtype), np.float64))
    if (source.spec.layout, source.spec.dtype) != ("csc", dtype):
        detail(f"'{key}' is written as csc {dtype}, as MATLAB has its sparse matrices.")
    matrix = to_layout(cast(source, dtype, remedy="MATLAB's sparse matrices have no wider type."), "csc")
    parts = dense_parts(matrix, np.dtype(np.uint64))
    entries = {"data": _encode_values(parts["data"]), "ir": parts["indices"]} if parts["data"].shape[0] else {}
    return entries | {"jc": parts["indptr"]}, _markers(dtype) | {"MATLAB_sparse": np.uint64(source.shape[0])}


def _markers(dtype: DType) -> dict[str, Any]:
    kind = "char" if is_str(dtype) else _CLASSES[dtype.name]
    decoding = {"logical": 1, "char": 2}.get(kind)
    return _class_marker(kind) | ({"MATLAB_int_decode": np.int32(decoding)} if decoding else {})


def _struct_markers(names: set[str]) -> dict[str, Any]:
    """Return the attributes of a struct. Without the list of fields, libmatio finds only some of them."""
    if len(names) > _MAX_FIELDS:
        return _class_marker("struct")
    letters = (np.frombuffer(name.encode(), "S1") for name in sorted(names))
    return _class_marker("struct") | {"MATLAB_fields": np.fromiter(letters, h5py.vlen_dtype(np.dtype("S1")))}


def _class_marker(kind: str) -> dict[str, Any]:
    return {"MATLAB_class": partial(_write_class, kind)}


def _write_class(kind: str, target: h5py.HLObject, name: str) -> None:
    """Write it as a C string, as MATLAB does. libmatio misreads the padded strings of h5py."""
    text = h5py.h5t.C_S1.copy()
    text.set_size(len(kind))
    marker = h5py.h5a.create(target.id, name.encode(), text, h5py.h5s.create(h5py.h5s.SCALAR))
    marker.write(np.array(kind, "S"), mtype=text)


def _encode_values(source: Source) -> Source:
    dtype = source.spec.dtype
    if kind_of(dtype) not in "bc":
        return source
    pair = [(name, f"f{dtype.itemsize // 2}") for name in ("real", "imag")]
    stored = np.dtype(pair) if is_complex(dtype) else np.dtype(np.uint8)
    return map_on_host(source, stored, lambda values: np.ascontiguousarray(values).view(stored))


DIALECT = Dialect(_NAME, _recognises, _read, _store, _check, (".mat",), _MARKERS)
