"""Sparse arrays as HDF5 groups: AnnData's encoding for CSR and CSC, and ours in its manner for the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorprep.engine.sources.stored import StoredCompressed, StoredCoo, StoredRowSparse
from tensorprep.model.attributes import read_attribute, read_text_attribute, without_keys
from tensorprep.model.bundle import UNNAMED, Bundle, Member, Opaque
from tensorprep.model.dtypes import is_integer
from tensorprep.model.errors import FileError, TensorprepError
from tensorprep.model.source import Source
from tensorprep.model.spec import Layout, Shape

PartFinder = Callable[[str], Source]

_VERSION = "0.1.0"
_ENCODINGS: dict[Layout, str] = {
    "csr": "csr_matrix",
    "csc": "csc_matrix",
    "coo": "coo_array",
    "row_sparse": "row_sparse_array",
}
_LAYOUTS = {encoding: layout for layout, encoding in _ENCODINGS.items()}
_H5SPARSE_LAYOUTS: dict[str, Layout] = {"csr": "csr", "csc": "csc"}
_OWN_ATTRIBUTES = ("encoding-type", "encoding-version", "shape", "h5sparse_format", "h5sparse_shape")


def sparse_attributes(source: Source) -> dict[str, Any]:
    shape = np.array(source.shape, np.int64)
    return {"encoding-type": _ENCODINGS[source.spec.layout], "encoding-version": _VERSION, "shape": shape}


def join_sparse_groups(bundle: Bundle) -> Bundle:
    for key, attrs in bundle.attrs.items():
        if key not in bundle.arrays and key not in bundle.opaque:
            encoding = read_text_attribute(attrs, "encoding-type")
            layout = _LAYOUTS.get(encoding or "") or _H5SPARSE_LAYOUTS.get(
                read_text_attribute(attrs, "h5sparse_format") or ""
            )
            if layout:
                bundle = _join(bundle, key, layout)
            elif encoding is None and "encoding-type" in attrs and read_attribute(attrs, "encoding-type") is None:
                member = Opaque("a group whose encoding-type is damaged", damaged=True)
                bundle = bundle.replace(opaque={**bundle.opaque, key or "/": member})
    return bundle


def _join(bundle: Bundle, key: str, layout: Layout) -> Bundle:
    attrs, name = bundle.attrs[key], address(bundle, key)

    def build(part: PartFinder) -> Source:
        version = read_text_attribute(attrs, "encoding-version")
        if version not in (_VERSION, None):
            raise FileError(f"its encoding-version is {version}, which needs a newer tensorprep")
        shape = shape_from(read_attribute(attrs, "shape" if "shape" in attrs else "h5sparse_shape"))
        if layout == "coo":
            return StoredCoo(name, shape, part("data"), [part(f"coords_{axis}") for axis in range(len(shape))])
        if layout == "row_sparse":
            return StoredRowSparse(name, shape, part("data"), part("indices"))
        return compressed(name, shape, part, layout)

    return join_parts(bundle.replace(attrs={**bundle.attrs, key: without_keys(attrs, _OWN_ATTRIBUTES)}), key, build)


def compressed(name: str, shape: Shape, part: PartFinder, layout: Layout) -> Source:
    return StoredCompressed(name, shape, part("data"), part("indices"), part("indptr"), int(layout == "csc"))


def address(bundle: Bundle, key: str) -> str:
    return f"{bundle.origin}:{key}" if key else bundle.origin


def shape_from(value: object) -> Shape:
    sizes = np.asarray(value)
    if sizes.ndim != 1 or not is_integer(sizes.dtype):
        raise FileError(f"its shape is {value}, not a list of whole numbers")
    return tuple(sizes.tolist())


def join_parts(bundle: Bundle, group: str, build: Callable[[PartFinder], Source]) -> Bundle:
    """The array that `build` makes, in the place of the group's datasets that it asks for by name."""
    used: dict[str, Source] = {}

    def part(name: str) -> Source:
        path = f"{group}/{name}".lstrip("/")
        if path not in bundle.arrays:
            raise FileError(f"its {name} is {bundle.opaque[path].reason if path in bundle.opaque else 'missing'}")
        return used.setdefault(path, bundle.arrays[path])

    key, arrays, opaque = group or UNNAMED, dict(bundle.arrays), dict(bundle.opaque)
    try:
        arrays[key] = build(part)
    except TensorprepError as error:
        arrays.pop(key, None)
        opaque[key] = Opaque(error.detail.rstrip("."), damaged=True)
    return bundle.replace(
        arrays={name: arrays[name] for name in sorted(arrays) if name not in used},
        opaque=opaque,
        attrs={path: values for path, values in bundle.attrs.items() if path not in used},
        members={**bundle.members, **{path: Member(source, key) for path, source in used.items()}},
    )


def split_parts(bundle: Bundle, key: str, parts: dict[str, Source]) -> Bundle:
    """The reverse of `join_parts`: a group of these datasets in the place of the array."""
    arrays = {name: source for name, source in bundle.arrays.items() if name != key}
    return bundle.replace(arrays=arrays | {f"{key}/{name}": part for name, part in parts.items()})
