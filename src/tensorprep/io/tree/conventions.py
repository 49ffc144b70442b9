"""Links within a tree, the dims that its paths give to arrays, and the checks that dialects share."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tensorprep.io.tree.encoding import TreeEncoding
from tensorprep.model.bundle import Bundle, DefaultDims, find_default_dims
from tensorprep.model.errors import UsageError
from tensorprep.model.variable import Axis, Dims, Variable

CELLS, GENES = "cells", "genes"


class SoftLink(NamedTuple):
    path: str


def link_target(key: str, path: str) -> str:
    """Return the key that the link at `key` names. Its path may be relative."""
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(key), path)).strip("/")


def is_whole(bundle: Bundle, dialect: str) -> bool:
    """Return whether it was read from all of a file in this dialect, and not from a key within one."""
    return "" in bundle.groups and bundle.encoding.dialect == dialect


def hide(bundle: Bundle, is_internal: Callable[[str], bool]) -> Bundle:
    """Set aside a dialect's bookkeeping members. They can still be addressed."""
    internal = bundle.only(is_internal)
    unlisted = {key: Variable(source, listed=False) for key, source in internal.arrays.items()}
    shown = bundle.only(lambda key: not is_internal(key)).with_variables(unlisted)
    return shown.replace(encoding=TreeEncoding.of(bundle).replace(internal=internal))


def dims_at(key: str, default_dims: DefaultDims) -> Dims:
    return find_default_dims(key, default_dims) or ()


def apply_default_dims(
    bundle: Bundle, default_dims: DefaultDims, indexes: Mapping[Axis, str], main: str | None
) -> Bundle:
    """Return the bundle with the dims that each array's path gives it. One in any other group is standalone."""
    index_of, changed = {key: axis for axis, key in indexes.items()}, {}
    for key, source in bundle.arrays.items():
        dims = dims_at(key, default_dims)
        if 0 < len(dims) <= source.spec.rank:
            changed[key] = bundle.variables[key].replace(dims=dims, index_of=index_of.get(key))
        elif "/" in key:
            changed[key] = bundle.variables[key].replace(standalone=True)
    main = main if main in bundle.arrays else None
    return bundle.with_variables(changed).replace(default_dims=default_dims, defines_axes=True, main=main)


def require_tree(bundle: Bundle, container: str) -> None:
    """Refuse keys that a tree cannot have side by side."""
    leaves = {key for key, source in bundle.arrays.items() if source.spec.dense} | set(bundle.opaque)
    for key in [*bundle.arrays, *bundle.opaque]:
        steps = key.split("/")
        if {"", "."} & set(steps) or "\0" in key:
            raise UsageError(f"{container} cannot have a member called {key!r}.", hint="Rename it.")
        for parent in ("/".join(steps[:depth]) for depth in range(1, len(steps))):
            if parent in leaves:
                raise UsageError(
                    f"in {container}, '{parent}' cannot be both an array and the group of '{key}'.",
                    hint=f"Name the result with --as, read it alone as FILE:{parent}, or write another format.",
                )


def require_keys(bundle: Bundle, keys: Iterable[str]) -> None:
    for key in keys:
        if key not in bundle.arrays:
            raise UsageError(f"there is no '{key}'.")


def require_aligned(bundle: Bundle, default_dims: DefaultDims) -> dict[Axis, int]:
    """Refuse arrays that do not fit the dims of their paths. Return the length of each axis, where it is known."""
    sizes: dict[Axis, int] = {}
    first_key: dict[Axis, str] = {}
    main_dims = set(next(iter(default_dims.values()), ()))
    for key, source in bundle.arrays.items():
        dims, spec = dims_at(key, default_dims), source.spec
        wanted = " x ".join(label or "any" for label in dims)
        if spec.rank < len(dims) or (len(dims) > 1 and spec.rank > len(dims)):
            raise UsageError(f"'{key}' must be {wanted}, and is {spec}.")
        for label, actual in zip(dims, bundle.variables[key].dims, strict=False):
            if label != actual and {label, actual} == main_dims:
                raise UsageError(f"'{key}' must be {wanted}, but has {actual} in the place of {label}.")
        for label, size in zip(dims, spec.shape, strict=False):
            if not label or size is None:
                continue
            first_key.setdefault(label, key)
            if sizes.setdefault(label, size) != size:
                both = bundle.describe(dict.fromkeys([first_key[label], key]))
                raise UsageError(f"the arrays disagree on the number of {label}: {both}.")
    return sizes
