"""Sparse arrays as HDF5 groups: AnnData's encoding for CSR and CSC, and ours in its manner for the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorprep.engine.stored import StoredCompressed, StoredCoo, StoredRowSparse
from tensorprep.model.bundle import Bundle, Opaque
from tensorprep.model.errors import FileError, TensorprepError
from tensorprep.model.source import Source
from tensorprep.model.spec import Layout, Shape

_VERSION = "0.1.0"
_ENCODINGS: dict[Layout, str] = {
    "csr": "csr_matrix",
    "csc": "csc_matrix",
    "coo": "coo_array",
    "row_sparse": "row_sparse_array",
}
_LAYOUTS = {encoding: layout for layout, encoding in _ENCODINGS.items()}
_OWN_ATTRIBUTES = ("encoding-type", "encoding-version", "shape")


def sparse_attributes(source: Source) -> dict[str, Any]:
    values = (_ENCODINGS[source.spec.layout], _VERSION, np.array(source.shape, np.int64))
    return dict(zip(_OWN_ATTRIBUTES, values, strict=True))


def text_attribute(attrs: Mapping[str, Any], name: str) -> str | None:
    """Writers store text as str, as bytes, or as an array of one of either."""
    value = attrs.get(name)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value if isinstance(value, str) else None


def join_sparse_groups(bundle: Bundle, file_name: str) -> Bundle:
    for key, attrs in bundle.attrs.items():
        layout = _LAYOUTS.get(text_attribute(attrs, "encoding-type") or "")
        if layout and key not in bundle.arrays:
            bundle = _join(bundle, key, f"{file_name}:{key}", layout)
    return bundle


def _join(bundle: Bundle, key: str, name: str, layout: Layout) -> Bundle:
    attrs = bundle.attrs[key]

    def build(part: Callable[[str], Source]) -> Source:
        if text_attribute(attrs, "encoding-version") not in (_VERSION, None):
            raise FileError(f"its encoding-version is {attrs['encoding-version']}, which needs a newer tensorprep")
        shape = shape_from(attrs.get("shape"))
        if layout == "coo":
            return StoredCoo(name, shape, part("data"), [part(f"coords_{axis}") for axis in range(len(shape))])
        if layout == "row_sparse":
            return StoredRowSparse(name, shape, part("data"), part("indices"))
        return StoredCompressed(name, shape, part("data"), part("indices"), part("indptr"), int(layout == "csc"))

    rest = {name: value for name, value in attrs.items() if name not in _OWN_ATTRIBUTES}
    return join_parts(bundle.but(attrs={**bundle.attrs, key: rest}), key, build)


def shape_from(value: object) -> Shape:
    sizes = np.asarray(value)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu":
        raise FileError(f"its shape is {value}, not a list of whole numbers")
    return tuple(sizes.tolist())


def join_parts(bundle: Bundle, group: str, build: Callable[[Callable[[str], Source]], Source]) -> Bundle:
    """The array that `build` makes, in the place of the group's datasets that it asks for by name."""
    used: dict[str, Source] = {}

    def part(name: str) -> Source:
        path = f"{group}/{name}".lstrip("/")
        if path not in bundle.arrays:
            raise FileError(f"its {name} is {bundle.opaque[path].reason if path in bundle.opaque else 'missing'}")
        return used.setdefault(path, bundle.arrays[path])

    key, arrays, opaque = group or "x", {}, dict(bundle.opaque)
    try:
        arrays[key] = build(part)
    except TensorprepError as error:
        opaque[key] = Opaque(error.args[0].rstrip("."), damaged=True)
    arrays = {name: source for name, source in bundle.arrays.items() if name not in used} | arrays
    attrs = {path: values for path, values in bundle.attrs.items() if path not in used}
    return bundle.but(
        arrays=dict(sorted(arrays.items())), opaque=opaque, attrs=attrs, members={**bundle.members, **used}
    )
