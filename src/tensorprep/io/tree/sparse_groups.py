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
from tensorprep.model.variable import Opaque, Variable

PartFinder = Callable[[str], Source]
"""Returns the array of a group that has this name."""

VERSION = "0.1.0"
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
    return {"encoding-type": _ENCODINGS[source.spec.layout], "encoding-version": VERSION, "shape": shape}


def join_sparse_groups(bundle: Bundle) -> Bundle:
    """Return the bundle with one array in place of each group whose attributes declare it sparse."""
    builders, groups, damaged = {}, dict(bundle.groups), {}
    for path, attrs in bundle.groups.items():
        if layout := _declared_layout(attrs):
            builders[path] = partial(_build_sparse, address(bundle, path), attrs, layout)
            groups[path] = without_keys(attrs, _OWN_ATTRIBUTES)
        elif "encoding-type" in attrs and read_attribute(attrs, "encoding-type") is None:
            damaged[path or "/"] = Variable(Opaque("a group whose encoding-type is damaged", damaged=True))
    return join_parts(bundle.with_variables(damaged).replace(groups=groups), builders)


def _declared_layout(attrs: Attributes) -> Layout | None:
    encoding, h5sparse = (read_text_attribute(attrs, name) or "" for name in ("encoding-type", "h5sparse_format"))
    return _LAYOUTS.get(encoding) or _H5SPARSE_LAYOUTS.get(h5sparse)


def _build_sparse(name: str, attrs: Attributes, layout: Layout, part: PartFinder) -> Source:
    require_version(attrs)
    shape = parse_shape(read_attribute(attrs, "shape" if "shape" in attrs else "h5sparse_shape"))
    if layout == "coo":
        return StoredCoo(name, shape, part("data"), [part(f"coords_{axis}") for axis in range(len(shape))])
    if layout == "row_sparse":
        return StoredRowSparse(name, shape, part("data"), part("indices"))
    return build_compressed(name, shape, part, layout)


def require_version(attrs: Attributes) -> None:
    version = read_text_attribute(attrs, "encoding-version")
    if version not in (VERSION, None):
        raise FileError(f"its encoding-version is {version}, which needs a newer tensorprep")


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
    """Return the bundle with each group as the array that its builder makes. The parts that it asks for are hidden."""
    if not builders:
        return bundle
    joined = {path or UNNAMED: join_group(bundle, path, build) for path, build in builders.items()}
    used = {f"{path}/{name}".lstrip("/") for path in builders for name in joined[path or UNNAMED].hidden}
    variables = without_keys(bundle.variables, used) | joined
    groups = {path: attrs for path, attrs in bundle.groups.items() if path not in joined}
    return bundle.replace(items={key: variables[key] for key in sorted(variables)}, groups=groups)


def join_group(bundle: Bundle, path: str, build: Callable[[PartFinder], Source]) -> Variable:
    """Return the array that `build` makes of a group's parts, or a damaged member if they are invalid."""
    parts: dict[str, Source] = {}

    def find_part(name: str) -> Source:
        key = f"{path}/{name}".lstrip("/")
        if key not in bundle.arrays:
            raise FileError(f"its {name} is {bundle.opaque[key].reason if key in bundle.opaque else 'missing'}")
        return parts.setdefault(name, bundle.arrays[key])

    data: Source | Opaque
    try:
        data = build(find_part)
    except TensorprepError as error:
        data = Opaque(error.detail.rstrip("."), damaged=True)
    return Variable(data, attrs=bundle.attrs.get(path, {}) if path else {}, hidden=parts)


def split_parts(bundle: Bundle, parts: Mapping[str, Mapping[str, Source]]) -> Bundle:
    """Return the bundle with a group of parts in place of each of these arrays. A part named "" is the array itself."""
    variables, groups = {}, dict(bundle.groups)
    for key, variable in bundle.variables.items():
        if key not in parts:
            variables[key] = variable
        elif "" in parts[key]:
            variables[key] = variable.replace(data=parts[key][""])
        else:
            groups[key] = variable.attrs
            variables |= {f"{key}/{name}": Variable(part) for name, part in parts[key].items()}
    return bundle.replace(items=variables, groups=groups)
