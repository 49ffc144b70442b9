"""Finds the sparse arrays among an npz's members: SciPy's layout, with or without a prefix, and its relatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from tensorprep.backend.casting import whole_numbers
from tensorprep.engine.entries import as_coo
from tensorprep.engine.layouts import restored
from tensorprep.engine.matrix_rows import matrix_rows
from tensorprep.engine.reshape import reshape
from tensorprep.engine.sources import InMemory, Streamed, held, load, load_values
from tensorprep.engine.stored import StoredCompressed, StoredCoo, StoredRowSparse
from tensorprep.engine.transpose import transpose
from tensorprep.model.errors import DataError
from tensorprep.model.source import Block, Source
from tensorprep.model.spec import MAX_RANK, Shape, Spec
from tensorprep.model.tensors import Coo

Members = Mapping[str, Source]
SEPARATORS = "/_."
_COMPRESSED = ("indices", "indptr")
_INDEX_MEMBERS: dict[str, list[tuple[str, ...]]] = {
    "csr": [_COMPRESSED],
    "csc": [_COMPRESSED],
    "bsr": [_COMPRESSED],
    "coo": [("coords",), ("row", "col")],
    "dia": [("offsets",)],
    "row_sparse": [("indices",)],
    "gcxs": [(*_COMPRESSED, "compressed_axes")],
}
_OPTIONAL = ("format", "_is_array", "fill_value")


def recognise(prefix: str, names: Mapping[str, object], arrays: Members) -> tuple[str, list[str]] | None:
    """The layout and part names of the sparse array under `prefix`, if there is one. `names` has every member."""
    if f"{prefix}data" not in names:
        return None
    if f"{prefix}format" in names:
        layouts = [short_text(arrays.get(f"{prefix}format")) or ""]
    elif f"{prefix}fill_value" in names:
        layouts = ["coo", "gcxs"]  # pydata/sparse
    else:
        layouts = ["csr"] if prefix else []  # graph data sets
    for layout in layouts:
        for needed in _INDEX_MEMBERS.get(layout, []):
            if all(prefix + part in names for part in needed):
                return layout, ["data", "shape", *needed, *(part for part in _OPTIONAL if prefix + part in names)]
    return None


def short_text(source: Source | None) -> str | None:
    if source is None or source.spec.rank or source.spec.dtype.kind not in "SU" or source.spec.itemsize > 1 << 16:
        return None
    value = load_values(source).item()
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def assemble(name: str, layout: str, parts: Members) -> Source:
    shape = _integers(parts["shape"], "shape")
    if "fill_value" in parts and (parts["fill_value"].spec.rank or load_values(parts["fill_value"]) != 0):
        fill = load_values(parts["fill_value"])
        raise DataError(
            f"its fill_value is {fill}, and sparse arrays here are zero where nothing is stored. "
            "To take it as zero, build the array from its members with from-parts"
        )
    return _BUILDERS[layout](name, shape, parts)


def _integers(source: Source, what: str) -> Shape:
    if source.spec.rank != 1 or source.shape[0] > MAX_RANK or source.spec.dtype.kind not in "iuf":
        raise DataError(f"its {what} is {source.spec}, not a short list of whole numbers")
    return tuple(whole_numbers(load_values(source), what).tolist())


def _coo(name: str, shape: Shape, parts: Members) -> Source:
    coords = matrix_rows(parts["coords"], "coords") if "coords" in parts else [parts["row"], parts["col"]]
    return StoredCoo(name, shape, parts["data"], coords)


def _csr(name: str, shape: Shape, parts: Members, major: int = 0) -> Source:
    if len(shape) == 1:
        return reshape(_csr(name, (1, *shape), parts), shape)
    return StoredCompressed(name, shape, parts["data"], parts["indices"], parts["indptr"], major)


def _gcxs(name: str, shape: Shape, parts: Members) -> Source:
    """CSR of the matrix whose rows are the compressed axes."""
    if len(shape) == 1:
        return StoredCoo(name, shape, parts["data"], [parts["indices"]])
    if "compressed_axes" not in parts:
        raise DataError("its compressed_axes is not a list of numbers")
    first = _integers(parts["compressed_axes"], "compressed_axes")
    order = [*first, *(axis for axis in range(len(shape)) if axis not in first)]
    if sorted(order) != list(range(len(shape))):
        raise DataError(f"its compressed_axes {first} are not axes of the shape {shape}")
    sizes = tuple(shape[axis] for axis in order)
    matrix = _csr(name, (math.prod(sizes[: len(first)]), math.prod(sizes[len(first) :])), parts)
    return transpose(reshape(matrix, sizes), [order.index(axis) for axis in range(len(shape))])


def _bsr(name: str, shape: Shape, parts: Members) -> Source:
    data = parts["data"]
    if len(shape) != 2 or data.spec.rank != 3 or not data.spec.numeric or 0 in data.shape[1:]:
        raise DataError(f"BSR needs two axes and 3-D data, not the shape {shape} and {data.spec}")
    count, height, width = data.shape
    if shape[0] % height or shape[1] % width:
        raise DataError(f"blocks of {height} x {width} do not tile the shape {shape}")
    numbers = held(np.broadcast_to(np.False_, count))
    grid = StoredCompressed(name, (shape[0] // height, shape[1] // width), numbers, parts["indices"], parts["indptr"])

    def produce() -> Iterator[Block]:
        values, (rows, columns) = load_values(data, name), load(as_coo(grid), name).coords
        block, down, across = np.indices(data.shape).reshape(3, -1)
        coords = (rows.astype(np.int64)[block] * height + down, columns.astype(np.int64)[block] * width + across)
        return InMemory(Coo(values.ravel(), coords, shape)).blocks()

    return restored(Streamed(Spec("coo", shape, data.spec.dtype, data.spec.cells), produce), "csr")


def _dia(name: str, shape: Shape, parts: Members) -> Source:
    data, offsets = parts["data"], parts["offsets"]
    if len(shape) != 2 or min(shape) < 0 or data.spec.rank != 2 or offsets.shape != data.shape[:1]:
        raise DataError(f"DIA needs two axes, and an offset for each row of data, not {offsets.spec} for {data.spec}")
    data.spec.require_numbers()
    offsets.spec.require_numbers()

    def produce() -> Iterator[Block]:
        diagonals = whole_numbers(load_values(offsets, name), "offsets").tolist()
        for offset, values in zip(diagonals, load_values(data, name), strict=True):
            first = max(offset, 0)
            columns = first + np.flatnonzero(values[first : max(first, min(shape[1], shape[0] + offset))])
            yield from InMemory(Coo(values[columns], (columns - offset, columns), shape)).blocks()

    return Streamed(Spec("coo", shape, data.spec.dtype), produce)


_BUILDERS: dict[str, Callable[[str, Shape, Members], Source]] = {
    "coo": _coo,
    "csr": _csr,
    "csc": lambda name, shape, parts: _csr(name, shape, parts, major=1),
    "row_sparse": lambda name, shape, parts: StoredRowSparse(name, shape, parts["data"], parts["indices"]),
    "gcxs": _gcxs,
    "bsr": _bsr,
    "dia": _dia,
}
