"""Binsparse 0.1: flat datasets, and a JSON attribute that says what array they make."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from tensorprep.engine.entries import Merger, canonical
from tensorprep.engine.reshape import reshape
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import Streamed, host_blocks
from tensorprep.io.format import Output
from tensorprep.io.hdf5.binsparse_array import NAME, read_array
from tensorprep.io.hdf5.dialect import Dialect, is_whole
from tensorprep.io.hdf5.sparse_groups import address, join_parts
from tensorprep.io.hdf5.views import converted, dense_parts, stored_form
from tensorprep.io.writing import note_dropped
from tensorprep.model.attributes import text_attribute
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import DType, Spec
from tensorprep.model.tensors import Dense

_VERSION = "0.1.0"
"""The binsparse package refuses the short form, 0.1."""
_FORMATS = {("dense", 1): "DVEC", ("dense", 2): "DMATR", ("coo", 1): "CVEC", ("coo", 2): "COOR"}
_FORMATS |= {("csr", 2): "CSR", ("csc", 2): "CSC"}
_PARTS = {"coords_0": "indices_0", "coords_1": "indices_1", "indices": "indices_1", "indptr": "pointers_to_1"}


def _groups(bundle: Bundle) -> list[str]:
    return [path for path, attrs in bundle.attrs.items() if "binsparse" in attrs and path not in bundle.arrays]


def _read(bundle: Bundle) -> Bundle:
    for group in _groups(bundle):
        text = text_attribute(bundle.attrs[group], "binsparse") or ""
        bundle = join_parts(bundle, group, partial(read_array, address(bundle, group), text))
    if "binsparse" not in bundle.attrs[""]:
        return bundle
    return bundle.but(conventions=bundle.conventions._replace(format="binsparse"), main=UNNAMED)


def _check(bundle: Bundle) -> None:
    if len(bundle.arrays) != 1:
        raise UsageError(f"a Binsparse file holds one array, not {bundle.describe()}.")
    (spec,) = (source.spec for source in bundle.arrays.values())
    if (spec.layout, spec.rank) not in _FORMATS:
        remedy = "Use to-coo." if spec.rank in (1, 2) else "Reshape it to one or two axes."
        raise UsageError(f"Binsparse has no format for {spec}. {remedy}")
    if not spec.numeric or spec.dtype.char in "egG":
        raise UsageError(f"Binsparse has no type for {spec}. Cast it first.")


def _store(bundle: Bundle, output: Output) -> Bundle:
    (source,) = bundle.arrays.values()
    root = dict(bundle.attrs[""]) if is_whole(bundle, NAME) else {}
    note_dropped(bundle.but(attrs={path: attrs for path, attrs in bundle.attrs.items() if path or not root}))
    stored = stored_form(source, NAME) if "binsparse" in root and not output.options.index_dtype else {}
    if not stored:
        document = json.loads(text_attribute(root, "binsparse") or "{}")
        stored, descriptor = _encoded(source, output.options.index_dtype)
        _note_changes(document.get("binsparse", descriptor), descriptor)
        root["binsparse"] = np.bytes_(json.dumps({**document, "binsparse": descriptor}, indent=2))
    return bundle.but(arrays=stored, opaque={}, attrs={"": root})


def _encoded(source: Source, index_dtype: DType | None) -> tuple[dict[str, Source], dict[str, Any]]:
    spec = source.spec
    parts = {"data": reshape(source, (spec.cells or 0,))} if not spec.sparse else {}
    parts = parts or dense_parts(canonical(source, Merger()), index_dtype)  # the format demands sorted entries
    values = parts.pop("data")
    indices = {_PARTS[name]: part for name, part in parts.items()}
    descriptor = {
        "version": _VERSION,
        "format": _FORMATS[spec.layout, spec.rank],
        "shape": source.shape,
        "number_of_stored_values": values.shape[0],
        "data_types": {name: part.spec.dtype.name for name, part in indices.items()} | {"values": _type(spec.dtype)},
    }
    return indices | {"values": _flat_values(values)}, descriptor


def _type(dtype: DType) -> str:
    return {"b": "bint8", "c": f"complex[float{4 * dtype.itemsize}]"}.get(dtype.kind, dtype.name)


def _flat_values(values: Source) -> Source:
    dtype = values.spec.dtype
    if dtype.kind == "b":
        return converted(values, np.dtype(np.uint8), lambda block: block.astype(np.uint8))
    if dtype.kind != "c":
        return values
    half = np.dtype(f"f{dtype.itemsize // 2}")

    def interleaved() -> Iterator[Dense]:
        return (Dense(np.ascontiguousarray(block.data).view(half)) for block in host_blocks(values))

    return Streamed(Spec("dense", (2 * values.shape[0],), half), interleaved)


def _note_changes(old: dict[str, Any], new: dict[str, Any]) -> None:
    before = " ".join(filter(None, [old.get("structure"), old["format"]]))
    if before not in (new["format"], {"COOR": "COO", "DMATR": "DMAT"}.get(new["format"])):
        runtime().note(f"the input's Binsparse format is {before}, and the output's {new['format']}.")


DIALECT = Dialect(NAME, lambda bundle: bool(_groups(bundle)), _read, _store, _check, (".bsp.h5",), ("binsparse",))
