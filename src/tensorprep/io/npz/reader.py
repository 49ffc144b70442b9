"""Reads an npz as a bundle, and finds the lists and the sparse arrays, in SciPy's layout or a relative."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.casting import to_index_array
from tensorprep.engine.executors.indexing import split_coordinate_matrix
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.sources.basic import InMemory, Streamed, from_array, load, load_values
from tensorprep.engine.sources.stored import StoredCompressed, StoredCoo, StoredList, StoredRowSparse
from tensorprep.io.labels import apply_labels, has_independent_entries
from tensorprep.io.npz import NpzEncoding
from tensorprep.io.npz.archive import count_members, read_comment, read_members
from tensorprep.io.npz.comment import read_document
from tensorprep.io.npz.member import DEFLATED
from tensorprep.io.npz.npy import open_array
from tensorprep.io.registry import MANY_MEMBERS
from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import is_integer_or_float, is_str_or_bytes
from tensorprep.model.errors import DataError, FileError, TensorprepError
from tensorprep.model.source import Source
from tensorprep.model.spec import MAX_RANK, Shape, Spec
from tensorprep.model.tensors import Block, Coo
from tensorprep.model.variable import Opaque, Variable

Found = dict[str, Source | Opaque]
Members = Mapping[str, Source]
SEPARATORS = "/_."
_COMPRESSED = ("shape", "indices", "indptr")
_NEEDED_PARTS: dict[str, list[tuple[str, ...]]] = {
    "csr": [_COMPRESSED],
    "csc": [_COMPRESSED],
    "bsr": [_COMPRESSED],
    "coo": [("shape", "coords"), ("shape", "row", "col")],
    "dia": [("shape", "offsets")],
    "row_sparse": [("shape", "indices")],
    "list": [("indptr",)],
    "gcxs": [(*_COMPRESSED, "compressed_axes")],
}
_OPTIONAL = ("format", "_is_array", "fill_value")


class _Sparse(NamedTuple):
    key: str
    prefix: str
    layout: str
    array: Source | Opaque
    members: list[str]


def read_npz_key(file: InputFile, key: str) -> Bundle | None:
    """Return only the members whose names start with `key`, if there are very many and no other belongs to them."""
    if count_members(file) <= MANY_MEMBERS:
        return None
    if read_comment(file) and not has_independent_entries(read_document(file).text):
        return None
    bundle = read_npz(file, key)
    return bundle if any(name == key or name.startswith(f"{key}/") for name in bundle.arrays) else None


def read_npz(file: InputFile, name_prefix: str = "") -> Bundle:
    document = read_document(file)
    members = [each for each in read_members(file, name_prefix, document.outside_bytes) if not each.name.endswith("/")]
    found: Found = {}
    for member in members:
        key = member.name.removesuffix(".npy").strip("/")
        if key in found:
            raise FileError(f"two members are called '{key}'.")
        is_array = member.name.endswith(".npy")
        found[key] = open_array(member, f"{file.name}:{key}") if is_array else Opaque("not an array", member)
    stored = _only_arrays(found)
    sparse: dict[str, _Sparse] = {}
    for prefix in _find_prefixes(found):
        if each := _find_sparse_array(file, prefix, found, stored):
            sparse.setdefault(each.key, each)  # of two with one name, the second stays a set of ordinary arrays
    encoding = NpzEncoding(
        "npz",
        compressed=any(member.method == DEFLATED for member in members),
        is_array="_is_array" in found,
        separators={key: each.prefix[-1] for key, each in sparse.items() if each.prefix and each.layout != "list"},
    )
    # An array takes the place of its parts.
    owners = {member: each for each in sparse.values() for member in each.members}
    items: dict[str, Variable | Source | Opaque] = {}
    for key, item in found.items():
        if owner := owners.get(key):
            parts = {name.removeprefix(owner.prefix): stored[name] for name in owner.members if name in stored}
            items[owner.key] = Variable(owner.array, hidden=parts)
        else:
            items[key] = item
    # A part such as `adj_data` has no slash, and so is not found through its owner.
    views = {
        name: partial(Bundle, {name: stored[name]}, encoding=encoding)
        for name, owner in owners.items()
        if name in stored and name not in items and not owner.prefix.endswith("/")
    }
    return apply_labels(Bundle(items, views=views, encoding=encoding), document.text)


def _only_arrays(found: Found) -> dict[str, Source]:
    return {key: item for key, item in found.items() if isinstance(item, Source)}


def _require_readable(parts: Found) -> dict[str, Source]:
    for name, part in parts.items():
        # For a 1-D array, pydata/sparse pickles None as its compressed_axes.
        if isinstance(part, Opaque) and (part.damaged or name != "compressed_axes"):
            raise FileError(f"its {name} is unreadable: {part.reason}")
    return _only_arrays(parts)


def _find_prefixes(found: Found) -> list[str]:
    """Return what stands before each `data`: nothing, or a key and a separator."""
    candidates = [key.removesuffix("data") for key in found if key.endswith("data")]
    return [prefix for prefix in candidates if not prefix or (prefix[:-1] and prefix[-1] in SEPARATORS)]


def _find_sparse_array(file: InputFile, prefix: str, found: Found, arrays: dict[str, Source]) -> _Sparse | None:
    recognised = _recognise_sparse(prefix, found, arrays)
    if recognised is None:
        return None
    layout, names = recognised
    given_name = None if prefix else _load_short_text(arrays.get("_key"))
    key = prefix[:-1] or given_name or UNNAMED
    members = [prefix + name for name in names] + (["_key"] if given_name else [])
    if key in found and key not in members:
        return None
    try:
        array = _assemble_sparse(
            f"{file.name}:{key}", layout, _require_readable({name: found[prefix + name] for name in names})
        )
    except TensorprepError as error:
        return _Sparse(key, prefix, layout, Opaque(error.detail.rstrip("."), damaged=True), members)
    return _Sparse(key, prefix, layout, array, members)


def _recognise_sparse(prefix: str, names: Mapping[str, object], arrays: Members) -> tuple[str, list[str]] | None:
    """Return the layout and parts of the sparse array under `prefix`, if there is one. `names` has every member."""
    if f"{prefix}format" in names:
        layouts = [_load_short_text(arrays.get(f"{prefix}format")) or ""]
    elif f"{prefix}fill_value" in names:
        layouts = ["coo", "gcxs"]  # pydata/sparse
    else:
        layouts = ["csr"] if prefix else []  # graph data sets
    for layout in layouts:
        optional = ("format", "valid") if layout == "list" else _OPTIONAL
        for needed in _NEEDED_PARTS.get(layout, []):
            if all(prefix + part in names for part in needed):
                return layout, ["data", *needed, *(part for part in optional if prefix + part in names)]
    return None


def _load_short_text(source: Source | None) -> str | None:
    if source is None or source.spec.rank or not is_str_or_bytes(source.spec.dtype) or source.spec.itemsize > 1 << 16:
        return None
    value = load_values(source).item()
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _assemble_sparse(name: str, layout: str, parts: Members) -> Source:
    if layout == "list":
        return StoredList(name, parts["data"], parts["indptr"], parts.get("valid"))
    shape = _load_integers(parts["shape"], "shape")
    if "fill_value" in parts and (parts["fill_value"].spec.rank or load_values(parts["fill_value"]) != 0):
        fill = load_values(parts["fill_value"])
        raise DataError(
            f"its fill_value is {fill}, and sparse arrays here are zero where nothing is stored.",
            hint="To take it as zero, build the array from its members with from-parts",
        )
    return _BUILDERS[layout](name, shape, parts)


def _load_integers(source: Source, what: str) -> Shape:
    if source.spec.rank != 1 or source.shape[0] > MAX_RANK or not is_integer_or_float(source.spec.dtype):
        raise DataError(f"its {what} is {source.spec}, not a short list of whole numbers")
    return tuple(to_index_array(load_values(source), what).tolist())


def _read_coo(name: str, shape: Shape, parts: Members) -> Source:
    coords = split_coordinate_matrix(parts["coords"], "coords") if "coords" in parts else [parts["row"], parts["col"]]
    return StoredCoo(name, shape, parts["data"], coords)


def _read_csr(name: str, shape: Shape, parts: Members, major: int = 0) -> Source:
    if len(shape) == 1:
        return reshape(_read_csr(name, (1, *shape), parts), shape)
    return StoredCompressed(name, shape, parts["data"], parts["indices"], parts["indptr"], major)


def _read_gcxs(name: str, shape: Shape, parts: Members) -> Source:
    """Read GCXS, which is the CSR of the matrix whose rows are the compressed axes."""
    if len(shape) == 1:
        return StoredCoo(name, shape, parts["data"], [parts["indices"]])
    if "compressed_axes" not in parts:
        raise DataError("its compressed_axes is not a list of numbers")
    first = _load_integers(parts["compressed_axes"], "compressed_axes")
    order = [*first, *(axis for axis in range(len(shape)) if axis not in first)]
    if sorted(order) != list(range(len(shape))):
        raise DataError(f"its compressed_axes {first} are not axes of the shape {shape}")
    sizes = tuple(shape[axis] for axis in order)
    matrix = _read_csr(name, (math.prod(sizes[: len(first)]), math.prod(sizes[len(first) :])), parts)
    return transpose(reshape(matrix, sizes), [order.index(axis) for axis in range(len(shape))])


def _read_bsr(name: str, shape: Shape, parts: Members) -> Source:
    data = parts["data"]
    if len(shape) != 2 or data.spec.rank != 3 or not data.spec.numeric or 0 in data.shape[1:]:
        raise DataError(f"BSR needs two axes and 3-D data, not the shape {shape} and {data.spec}")
    count, height, width = data.shape
    if shape[0] % height or shape[1] % width:
        raise DataError(f"blocks of {height} x {width} do not tile the shape {shape}")
    numbers = from_array(np.broadcast_to(np.False_, count))
    grid = StoredCompressed(name, (shape[0] // height, shape[1] // width), numbers, parts["indices"], parts["indptr"])

    def produce() -> Iterator[Block]:
        values, (rows, columns) = load_values(data, name), blocks.to_coo(load(grid, name), 0, grid.shape).coords
        block, down, across = np.indices(data.shape).reshape(3, -1)
        coords = (rows.astype(np.int64)[block] * height + down, columns.astype(np.int64)[block] * width + across)
        return InMemory(Coo(values.ravel(), coords, shape)).blocks()

    return restore_layout(Streamed(Spec("coo", shape, data.spec.dtype, data.spec.cells), produce), "csr")


def _read_dia(name: str, shape: Shape, parts: Members) -> Source:
    data, offsets = parts["data"], parts["offsets"]
    if len(shape) != 2 or min(shape) < 0 or data.spec.rank != 2 or offsets.shape != data.shape[:1]:
        raise DataError(f"DIA needs two axes, and an offset for each row of data, not {offsets.spec} for {data.spec}")
    data.spec.require_numbers()
    offsets.spec.require_numbers()

    def produce() -> Iterator[Block]:
        diagonals = to_index_array(load_values(offsets, name), "offsets").tolist()
        for offset, values in zip(diagonals, load_values(data, name), strict=True):
            first = max(offset, 0)
            columns = first + np.flatnonzero(values[first : max(first, min(shape[1], shape[0] + offset))])
            yield from InMemory(Coo(values[columns], (columns - offset, columns), shape)).blocks()

    return Streamed(Spec("coo", shape, data.spec.dtype), produce)


_BUILDERS: dict[str, Callable[[str, Shape, Members], Source]] = {
    "coo": _read_coo,
    "csr": _read_csr,
    "csc": lambda name, shape, parts: _read_csr(name, shape, parts, major=1),
    "row_sparse": lambda name, shape, parts: StoredRowSparse(name, shape, parts["data"], parts["indices"]),
    "gcxs": _read_gcxs,
    "bsr": _read_bsr,
    "dia": _read_dia,
}
