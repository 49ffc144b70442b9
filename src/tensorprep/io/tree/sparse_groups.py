"""Sparse arrays as groups: AnnData's encoding for CSR and CSC, and ours in its manner for the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorprep.engine.sources.stored import StoredCompressed, StoredCoo, StoredRowSparse
from tensorprep.model.attributes import Attributes, read_attribute, read_text_attribute, without_keys
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import is_integer
from tensorprep.model.errors import FileError, TensorprepError
from tensorprep.model.source import Source
from tensorprep.model.spec import Layout, Shape
from tensorprep.model.variable import Opaque

PartFinder = Callable[[str], Source]
"""Returns the array of a group that has this name."""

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
    """Return the bundle with one array in place of each group whose attributes declare it sparse."""
    builders, attrs, opaque = {}, dict(bundle.attrs), dict(bundle.opaque)
    for key, own in bundle.attrs.items():
        if key in bundle.arrays or key in bundle.opaque:
            continue
        if layout := _declared_layout(own):
            builders[key] = partial(_build_sparse, address(bundle, key), own, layout)
            attrs[key] = without_keys(own, _OWN_ATTRIBUTES)
        elif "encoding-type" in own and read_attribute(own, "encoding-type") is None:
            opaque[key or "/"] = Opaque("a group whose encoding-type is damaged", damaged=True)
    return join_parts(bundle.replace(attrs=attrs, opaque=opaque), builders)


def _declared_layout(attrs: Attributes) -> Layout | None:
    encoding, h5sparse = (read_text_attribute(attrs, name) or "" for name in ("encoding-type", "h5sparse_format"))
    return _LAYOUTS.get(encoding) or _H5SPARSE_LAYOUTS.get(h5sparse)


def _build_sparse(name: str, attrs: Attributes, layout: Layout, part: PartFinder) -> Source:
    version = read_text_attribute(attrs, "encoding-version")
    if version not in (_VERSION, None):
        raise FileError(f"its encoding-version is {version}, which needs a newer tensorprep")
    shape = parse_shape(read_attribute(attrs, "shape" if "shape" in attrs else "h5sparse_shape"))
    if layout == "coo":
        return StoredCoo(name, shape, part("data"), [part(f"coords_{axis}") for axis in range(len(shape))])
    if layout == "row_sparse":
        return StoredRowSparse(name, shape, part("data"), part("indices"))
    return build_compressed(name, shape, part, layout)


def build_compressed(name: str, shape: Shape, part: PartFinder, layout: Layout) -> Source:
    return StoredCompressed(name, shape, part("data"), part("indices"), part("indptr"), int(layout == "csc"))


def address(bundle: Bundle, key: str) -> str:
    return f"{bundle.origin}:{key}" if key else bundle.origin


def parse_shape(value: object) -> Shape:
    sizes = np.asarray(value)
    if sizes.ndim != 1 or not is_integer(sizes.dtype):
        raise FileError(f"its shape is {value}, not a list of whole numbers")
    return tuple(sizes.tolist())


def join_parts(bundle: Bundle, builders: Mapping[str, Callable[[PartFinder], Source]]) -> Bundle:
    """Return the bundle with what each group's builder makes, in place of the arrays that it asks for by name."""
    if not builders:
        return bundle
    arrays, opaque = dict(bundle.arrays), dict(bundle.opaque)
    used: dict[str, Member] = {}

    def find_part(group: str, name: str) -> Source:
        path = f"{group}/{name}".lstrip("/")
        if path not in bundle.arrays:
            raise FileError(f"its {name} is {bundle.opaque[path].reason if path in bundle.opaque else 'missing'}")
        used[path] = Member(bundle.arrays[path], group or UNNAMED)
        return bundle.arrays[path]

    for group, build in builders.items():
        key = group or UNNAMED
        try:
            arrays[key] = build(partial(find_part, group))
        except TensorprepError as error:
            arrays.pop(key, None)
            opaque[key] = Opaque(error.detail.rstrip("."), damaged=True)
    return bundle.replace(
        arrays={name: arrays[name] for name in sorted(arrays) if name not in used},
        opaque=opaque,
        attrs=without_keys(bundle.attrs, used),
        members={**bundle.members, **used},
    )


def split_parts(bundle: Bundle, parts: Mapping[str, Mapping[str, Source]]) -> Bundle:
    """Return the bundle with a group of parts in place of each of these arrays. A part without a name is no group."""
    arrays: dict[str, Source] = {}
    for key, source in bundle.arrays.items():
        arrays |= {f"{key}/{name}".rstrip("/"): part for name, part in parts.get(key, {"": source}).items()}
    return bundle.replace(arrays=arrays)
