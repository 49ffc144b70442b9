"""The array that a Binsparse descriptor makes of its datasets."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorprep.engine import validation
from tensorprep.engine.entries import as_coo
from tensorprep.engine.reshape import reshape
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import Mapped, Streamed, host_blocks, load_values
from tensorprep.engine.stored import StoredCompressed, StoredCoo
from tensorprep.engine.streams import spans
from tensorprep.engine.transpose import transpose
from tensorprep.io.hdf5.sparse_groups import PartFinder, shape_from
from tensorprep.io.hdf5.views import View, converted
from tensorprep.model.errors import FileError, about
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Coo, Dense

NAME = "Binsparse"
_Levels = list[tuple[str, int]]
"""How the axes are stored, from the outermost: dense or sparse, and how many axes at once."""
_COMPRESSED: _Levels = [("dense", 1), ("sparse", 1)]
_DOUBLY_COMPRESSED: _Levels = [("sparse", 1), ("sparse", 1)]
_LEVELS: dict[str, _Levels] = {
    "DVEC": [("dense", 1)],
    "CVEC": [("sparse", 1)],
    **{name: [("dense", 2)] for name in ("DMAT", "DMATR", "DMATC")},
    **{name: [("sparse", 2)] for name in ("COO", "COOR", "COOC")},
    **dict.fromkeys(("CSR", "CSC"), _COMPRESSED),
    **dict.fromkeys(("DCSR", "DCSC"), _DOUBLY_COMPRESSED),
}
_BY_COLUMN = ("DMATC", "COOC", "CSC", "DCSC")
_MIRRORS: dict[str, Any] = {
    "symmetric": lambda values: values,
    "skew_symmetric": np.negative,
    "hermitian": np.conjugate,
}


def read_array(name: str, text: str, find: PartFinder) -> Source:
    stored: dict[str, Source] = {}

    def part(key: str) -> Source:
        if find(key).spec.rank != 1 or not find(key).spec.numeric:
            raise FileError(f"its {key} is {find(key).spec}, not a list of numbers")
        return stored.setdefault(key, find(key))

    try:
        descriptor = json.loads(text)["binsparse"]
        array = _array(name, descriptor, part)
        return View(_mirrored(array, descriptor["structure"]) if "structure" in descriptor else array, stored, NAME)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FileError(f"its Binsparse descriptor is not understood ({type(error).__name__}: {error})") from error


def _array(name: str, descriptor: dict[str, Any], part: PartFinder) -> Source:
    shape = shape_from(descriptor["shape"] or np.zeros(0, int))
    levels, order = _storage(descriptor, len(shape))
    fill = load_values(part("fill_value")) if descriptor.get("fill") else np.zeros(1)
    value_type = descriptor["data_types"]["values"]
    if all(kind == "dense" for kind, _ in levels):
        values = _values(part("values"), value_type, math.prod(shape))
        return transpose(reshape(values, tuple(shape[axis] for axis in order)), order)
    if fill.any():
        raise FileError(f"its fill value is {fill[0]}, and only 0 is supported")
    if len(levels) == 1:
        coords = [part(f"indices_{level}") for level in order]
        return StoredCoo(name, shape, _values(part("values"), value_type, coords[0].shape[0]), coords)
    if levels not in (_COMPRESSED, _DOUBLY_COMPRESSED):
        raise FileError(f"its Binsparse levels are {', '.join(kind for kind, _ in levels)}, which is not supported")
    major, pointers, indices = order[0], part("pointers_to_1"), part("indices_1")
    if levels == _DOUBLY_COMPRESSED:
        pointers = _all_pointers(name, part("indices_0"), pointers, shape[major])
    values = _values(part("values"), value_type, indices.shape[0])
    return StoredCompressed(name, shape, values, indices, pointers, major)


def _storage(descriptor: dict[str, Any], rank: int) -> tuple[_Levels, list[int]]:
    """The levels, and the array's axes in the order in which they are stored."""
    format, axes = descriptor["format"], list(range(rank))
    levels, order = list(_LEVELS.get(format, [])), axes[::-1] if format in _BY_COLUMN else axes
    if format == "custom":
        level, order = descriptor["custom"]["level"], descriptor["custom"].get("transpose") or axes
        while level["level_desc"] in ("dense", "sparse"):
            levels.append((level["level_desc"], level["rank"]))
            level = level["level"]
    if sum(count for _, count in levels) != rank or sorted(order) != axes:
        raise FileError(f"its Binsparse format is {format} with {rank} axes, which is not supported")
    if [order[axis] for axis in order] != axes:
        raise FileError(f"its transpose is {order}, and only swaps of axes are supported")
    return levels, order


def _values(stored: Source, value_type: str, count: int) -> Source:
    if "complex[" in value_type:
        if stored.shape[0] % 2 or stored.spec.dtype.char not in "fd":
            raise FileError(f"its complex values are {stored.spec}, not pairs of floats")
        pairs, dtype = reshape(stored, (stored.shape[0] // 2, 2)), np.result_type(stored.spec.dtype, np.complex64)
        spec = Spec("dense", pairs.shape[:1], dtype)
        stored = Mapped(pairs, spec, lambda block, _: Dense(np.ascontiguousarray(block.data).view(dtype)[:, 0]))
    elif "bint8" in value_type:
        stored = converted(stored, np.dtype(bool), lambda values: values != 0)
    if value_type.startswith("iso[") and stored.shape == (1,):
        return _repeated(load_values(stored), count)
    if stored.shape != (count,):
        raise FileError(f"it has {stored.shape[0]:,} values, where {count:,} are needed")
    return stored


def _repeated(value: Any, count: int) -> Source:
    def produce() -> Iterator[Dense]:
        return (Dense(np.repeat(value, stop - start)) for start, stop in spans(count, runtime().block_items))

    return Streamed(Spec("dense", (count,), value.dtype), produce)


def _all_pointers(name: str, listed: Source, pointers: Source, lines: int) -> Source:
    """From those of the listed rows alone."""
    if pointers.shape[0] != listed.shape[0] + 1:
        raise FileError(f"it has {pointers.shape[0]:,} pointers for {listed.shape[0]:,} rows")

    def produce() -> Iterator[Dense]:
        with about(name):
            ids, values = validation.ids(load_values(listed), lines, "indices_0"), load_values(pointers)
            if len(ids):
                validation.check_ascending(ids, -1, 0)
        for start, stop in spans(lines + 1, runtime().block_items):
            yield Dense(values[ids.searchsorted(np.arange(start, stop))])

    return Streamed(Spec("dense", (lines + 1,), pointers.spec.dtype), produce)


def _mirrored(triangle: Source, structure: str) -> Source:
    mirror = _MIRRORS[re.sub("_(lower|upper)$", "", structure)]
    shape = triangle.shape
    if not triangle.spec.sparse or shape != (shape[0], shape[0]):
        raise FileError(f"it is {structure}, but {triangle.spec}")
    if mirror is np.negative and triangle.spec.dtype.kind in "bu":
        raise FileError(f"it is {structure}, but {triangle.spec.dtype} has no negative values")

    def produce() -> Iterator[Coo]:
        for block in host_blocks(as_coo(triangle)):
            yield block
            other = block.entries(block.coords[0] != block.coords[1])
            yield Coo(mirror(other.data).astype(other.data.dtype), other.coords[::-1], shape)

    return Streamed(Spec("coo", shape, triangle.spec.dtype), produce)
