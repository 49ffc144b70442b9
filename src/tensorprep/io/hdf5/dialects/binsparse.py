"""Binsparse 0.1: flat datasets, and a JSON attribute that says what array they make."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tensorprep.engine.executors.entries import DuplicateMerger, to_canonical
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import Mapped, Streamed, host_blocks, load_values
from tensorprep.engine.sources.stored import StoredCompressed, StoredCoo
from tensorprep.engine.sources.streams import block_spans
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import is_whole
from tensorprep.io.tree.dialects import Dialect, refuse_lists
from tensorprep.io.tree.sparse_groups import PartFinder, address, join_parts, parse_shape
from tensorprep.io.tree.views import dense_parts, map_on_host, mark_stored
from tensorprep.io.triangles import mirror_triangle
from tensorprep.io.writing import note_dropped, stored_parts
from tensorprep.model.attributes import read_text_attribute
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import DType, is_bool, is_complex, is_numeric, kind_of, value_dtype
from tensorprep.model.errors import FileError, UsageError, error_context
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Dense

_VERSION = "0.1.0"
"""The binsparse package refuses the short form, 0.1."""
_FORMATS = {("dense", 1): "DVEC", ("dense", 2): "DMATR", ("coo", 1): "CVEC", ("coo", 2): "COOR"}
_FORMATS |= {("csr", 2): "CSR", ("csc", 2): "CSC"}
_PARTS = {"coords_0": "indices_0", "coords_1": "indices_1", "indices": "indices_1", "indptr": "pointers_to_1"}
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
_SYMMETRIES = {"symmetric": "symmetric", "skew_symmetric": "skew-symmetric", "hermitian": "hermitian"}


def _find_groups(bundle: Bundle) -> list[str]:
    return [path for path, attrs in bundle.groups.items() if "binsparse" in attrs]


def _read(bundle: Bundle) -> Bundle:
    texts = {group: read_text_attribute(bundle.groups[group], "binsparse") or "" for group in _find_groups(bundle)}
    bundle = join_parts(bundle, {key: partial(_read_array, address(bundle, key), text) for key, text in texts.items()})
    if "binsparse" not in bundle.groups[""]:
        return bundle
    return bundle.replace(encoding=bundle.encoding.replace(format="binsparse"), main=UNNAMED)


def check_binsparse(bundle: Bundle) -> None:
    refuse_lists(bundle, NAME)
    if len(bundle.arrays) != 1:
        raise UsageError(f"a Binsparse file holds one array, not {bundle.describe()}.")
    (spec,) = (source.spec for source in bundle.arrays.values())
    if (spec.layout, spec.rank) not in _FORMATS:
        remedy = "Use to-coo." if spec.rank in (1, 2) else "Reshape it to one or two axes."
        raise UsageError(f"Binsparse has no format for {spec}.", hint=remedy)
    if not is_numeric(value_dtype(spec.dtype)) or spec.dtype.char in "egG":
        raise UsageError(f"Binsparse has no type for {spec}.", hint="Cast it first.")


def _store(bundle: Bundle, output: Output) -> Bundle:
    check_binsparse(bundle)  # missing values may have been spelled out as text
    (source,) = bundle.arrays.values()
    root = dict(bundle.groups[""]) if is_whole(bundle, NAME) else {}
    note_dropped(bundle.with_attrs({"": {}}) if root else bundle)
    stored = stored_parts(source, NAME) if "binsparse" in root and not output.options.index_dtype else {}
    if not stored:
        document = json.loads(read_text_attribute(root, "binsparse") or "{}")
        stored, descriptor = _encode(source, output.options.index_dtype)
        _note_changes(document.get("binsparse", descriptor), descriptor)
        root["binsparse"] = np.bytes_(json.dumps({**document, "binsparse": descriptor}, indent=2))
    return bundle.replace(items=stored, groups={"": root})


def _encode(source: Source, index_dtype: DType | None) -> tuple[dict[str, Source], dict[str, Any]]:
    spec = source.spec
    if spec.sparse:  # the format demands sorted entries
        parts = dense_parts(to_canonical(source, DuplicateMerger()), index_dtype)
    else:
        parts = {"data": reshape(source, (spec.cells or 0,))}
    values = parts.pop("data")
    indices = {_PARTS[name]: part for name, part in parts.items()}
    descriptor = {
        "version": _VERSION,
        "format": _FORMATS[spec.layout, spec.rank],
        "shape": source.shape,
        "number_of_stored_values": values.shape[0],
        "data_types": {name: part.spec.dtype.name for name, part in indices.items()}
        | {"values": _type_name(spec.dtype)},
    }
    return indices | {"values": _encode_values(values)}, descriptor


def _type_name(dtype: DType) -> str:
    return {"b": "bint8", "c": f"complex[float{4 * dtype.itemsize}]"}.get(kind_of(dtype), dtype.name)


def _encode_values(values: Source) -> Source:
    dtype = values.spec.dtype
    if is_bool(dtype):
        return map_on_host(values, np.dtype(np.uint8), lambda block: block.astype(np.uint8))
    if not is_complex(dtype):
        return values
    half = np.dtype(f"f{dtype.itemsize // 2}")

    def interleaved() -> Iterator[Dense]:
        return (Dense(np.ascontiguousarray(block.data).view(half)) for block in host_blocks(values))

    return Streamed(Spec("dense", (2 * values.shape[0],), half), interleaved)


def _note_changes(old: dict[str, Any], new: dict[str, Any]) -> None:
    before = " ".join(filter(None, [old.get("structure"), old["format"]]))
    if before not in (new["format"], {"COOR": "COO", "DMATR": "DMAT"}.get(new["format"])):
        note(f"the input's Binsparse format is {before}, and the output's {new['format']}.")


def _read_array(name: str, text: str, find: PartFinder) -> Source:
    stored: dict[str, Source] = {}

    def part(key: str) -> Source:
        if find(key).spec.rank != 1 or not find(key).spec.numeric:
            raise FileError(f"its {key} is {find(key).spec}, not a list of numbers")
        return stored.setdefault(key, find(key))

    try:
        descriptor = json.loads(text)["binsparse"]
        array = _build_array(name, descriptor, part)
        if "structure" in descriptor:
            array = mirror_triangle(array, _SYMMETRIES[re.sub("_(lower|upper)$", "", descriptor["structure"])])
        return mark_stored(array, stored, NAME)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FileError(f"its Binsparse descriptor is not understood ({type(error).__name__}: {error})") from error


def _build_array(name: str, descriptor: dict[str, Any], part: PartFinder) -> Source:
    shape = parse_shape(descriptor["shape"] or np.zeros(0, int))
    levels, order = _parse_levels(descriptor, len(shape))
    fill = load_values(part("fill_value")) if descriptor.get("fill") else np.zeros(1)
    value_type = descriptor["data_types"]["values"]
    if all(kind == "dense" for kind, _ in levels):
        values = _decode_values(part("values"), value_type, math.prod(shape))
        return transpose(reshape(values, tuple(shape[axis] for axis in order)), order)
    if fill.any():
        raise FileError(f"its fill value is {fill[0]}, and only 0 is supported")
    if len(levels) == 1:
        coords = [part(f"indices_{level}") for level in order]
        return StoredCoo(name, shape, _decode_values(part("values"), value_type, coords[0].shape[0]), coords)
    if levels not in (_COMPRESSED, _DOUBLY_COMPRESSED):
        raise FileError(f"its Binsparse levels are {', '.join(kind for kind, _ in levels)}, which is not supported")
    major, pointers, indices = order[0], part("pointers_to_1"), part("indices_1")
    if levels == _DOUBLY_COMPRESSED:
        pointers = _expand_pointers(name, part("indices_0"), pointers, shape[major])
    values = _decode_values(part("values"), value_type, indices.shape[0])
    return StoredCompressed(name, shape, values, indices, pointers, major)


def _parse_levels(descriptor: dict[str, Any], rank: int) -> tuple[_Levels, list[int]]:
    """Return the levels, and the array's axes in the order in which they are stored."""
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


def _decode_values(stored: Source, value_type: str, count: int) -> Source:
    if "complex[" in value_type:
        if stored.shape[0] % 2 or stored.spec.dtype.char not in "fd":
            raise FileError(f"its complex values are {stored.spec}, not pairs of floats")
        pairs, dtype = reshape(stored, (stored.shape[0] // 2, 2)), np.result_type(stored.spec.dtype, np.complex64)
        spec = Spec("dense", pairs.shape[:1], dtype)
        stored = Mapped(pairs, spec, lambda block, _: Dense(np.ascontiguousarray(block.data).view(dtype)[:, 0]))
    elif "bint8" in value_type:
        stored = map_on_host(stored, np.dtype(bool), lambda values: values != 0)
    if value_type.startswith("iso[") and stored.shape == (1,):
        return _repeat_value(load_values(stored), count)
    if stored.shape != (count,):
        raise FileError(f"it has {stored.shape[0]:,} values, where {count:,} are needed")
    return stored


def _repeat_value(value: Any, count: int) -> Source:
    def produce() -> Iterator[Dense]:
        return (Dense(np.repeat(value, stop - start)) for start, stop in block_spans(count, budget().block_items))

    return Streamed(Spec("dense", (count,), value.dtype), produce)


def _expand_pointers(name: str, listed: Source, pointers: Source, lines: int) -> Source:
    """Return a pointer for every row, from those of the listed rows alone."""
    if pointers.shape[0] != listed.shape[0] + 1:
        raise FileError(f"it has {pointers.shape[0]:,} pointers for {listed.shape[0]:,} rows")

    def produce() -> Iterator[Dense]:
        with error_context(name):
            ids, values = validation.validate_indices(load_values(listed), lines, "indices_0"), load_values(pointers)
            if len(ids):
                validation.check_ascending(ids, -1, 0)
        for start, stop in block_spans(lines + 1, budget().block_items):
            yield Dense(values[ids.searchsorted(np.arange(start, stop))])

    return Streamed(Spec("dense", (lines + 1,), pointers.spec.dtype), produce)


DIALECT = Dialect(
    NAME, lambda bundle: bool(_find_groups(bundle)), _read, _store, check_binsparse, (".bsp.h5",), ("binsparse",)
)
