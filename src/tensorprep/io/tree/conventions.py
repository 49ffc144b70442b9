"""Links within a tree, the details that a reader leaves for its writer, and how places in a tree label axes."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from tensorprep.model.bundle import Bundle, DefaultDims, find_default_dims
from tensorprep.model.errors import UsageError
from tensorprep.model.variable import Dims

CELLS, GENES = "cells", "genes"


class SoftLink(NamedTuple):
    path: str


def link_target(key: str, path: str) -> str:
    """Return the key that the link at `key` names. Its path may be relative."""
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(key), path)).strip("/")


def is_whole(bundle: Bundle, dialect: str) -> bool:
    """Return whether it was read from all of a file in this dialect, and not from a key within one."""
    return "" in bundle.attrs and bundle.encoding.details.get("dialect") == dialect


def hide(bundle: Bundle, internal: Callable[[str], bool]) -> Bundle:
    """Set aside a dialect's bookkeeping. No op touches it, and a rewrite in the dialect puts it back."""
    hidden = bundle.only(internal)
    members = {key: Member(source) for key, source in hidden.arrays.items()}
    shown = bundle.only(lambda key: not internal(key)).replace(members={**bundle.members, **members})
    return with_details(shown, hidden=hidden)


def labels_at(key: str, places: DefaultDims) -> Dims:
    return find_default_dims(key, places) or ()


def label_by_place(bundle: Bundle, places: DefaultDims, names: Mapping[str, str], main: str | None) -> Bundle:
    """Return the bundle with each array labelled by its place. One in a group of no known meaning is not aligned."""
    axes = {}
    for key, source in bundle.arrays.items():
        labels = labels_at(key, places)
        if 0 < len(labels) <= source.spec.rank:
            axes[key] = labels
        elif "/" in key:
            axes[key] = UNALIGNED
    return bundle.replace(
        axes=axes,
        places=places,
        names={label: key for label, key in names.items() if key in bundle.arrays},
        main=main if main in bundle.arrays else None,
    )


def require_tree(bundle: Bundle, container: str) -> None:
    """Refuse keys that a tree cannot have side by side."""
    leaves = {key for key, source in bundle.arrays.items() if not source.spec.sparse} | set(bundle.opaque)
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


def require_aligned(bundle: Bundle, places: DefaultDims) -> dict[str, int]:
    """Refuse arrays that do not fit their places. Return the length of each axis, where it is known."""
    first: dict[str, tuple[str, int]] = {}
    main_labels = set(next(iter(places.values()), ()))
    for key, source in bundle.arrays.items():
        labels, spec = labels_at(key, places), source.spec
        wanted = " x ".join(label or "any" for label in labels)
        if spec.rank < len(labels) or (len(labels) > 1 and spec.rank > len(labels)):
            raise UsageError(f"'{key}' must be {wanted}, and is {spec}.")
        for label, actual in zip(labels, bundle.axes.get(key, ()), strict=False):
            if label != actual and {label, actual} == main_labels:
                raise UsageError(f"'{key}' must be {wanted}, but has {actual} in the place of {label}.")
        for label, size in zip(labels, spec.shape, strict=False):
            if label and size is not None and first.setdefault(label, (key, size))[1] != size:
                both = bundle.describe(dict.fromkeys([first[label][0], key]))
                raise UsageError(f"the arrays disagree on the number of {label}: {both}.")
    return {label: size for label, (_, size) in first.items()}
