"""What a dialect of HDF5 declares, how its places label axes, and which dialect an output gets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from tensorprep.engine.runtime.context import note
from tensorprep.io.labels import NAME as LABELS
from tensorprep.io.labels import encode_labels
from tensorprep.io.reading import real_path
from tensorprep.io.registry import Output
from tensorprep.io.storage.tracking import record_left_out
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import UNALIGNED, AxisLabels, Bundle, Member, Places, labels_of_place
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.lazy import import_name
from tensorprep.model.wording import format_list

_DIALECTS = (
    "anndata:DIALECT",
    "binsparse:DIALECT",
    "biom:DIALECT",
    "loom:DIALECT",
    "matlab:DIALECT",
    "netcdf:DIALECT",
    "pytables:PANDAS",
    "tenx:DIALECT",
    "keras:DIALECT",
    "pytables:PYTABLES",
)
CELLS, GENES = "cells", "genes"


class Dialect(NamedTuple):
    name: str
    recognises: Callable[[Bundle], bool]
    read: Callable[[Bundle], Bundle] = lambda bundle: bundle
    """From the datasets as stored to the arrays that they stand for."""
    store: Callable[[Bundle, Output], Bundle] = lambda bundle, _: bundle
    """The reverse of `read`."""
    check: Callable[[Bundle], None] = lambda _: None
    """Raises a UsageError for a bundle that `store` cannot take."""
    extensions: tuple[str, ...] = ()
    """An output with such an ending is in this dialect or is refused."""
    markers: tuple[str, ...] = ()
    """The attributes that would be false outside the dialect."""
    fallback: bool = False
    """Whether other dialects are built on it, and so are tried first."""


@cache
def dialects() -> dict[str, Dialect]:
    """Return the dialects by name, in the order in which they are tried."""
    found: list[Dialect] = [import_name(f"io.hdf5.dialects.{reference}") for reference in _DIALECTS]
    return {dialect.name: dialect for dialect in found}


def dialect_of(bundle: Bundle) -> Dialect | None:
    """The dialect of the file that it was read from."""
    return dialects().get(bundle.conventions.details.get("dialect", ""))


def is_whole(bundle: Bundle, dialect: str) -> bool:
    """Whether it was read from all of a file in this dialect, and not from a key within one."""
    return "" in bundle.attrs and bundle.conventions.details.get("dialect") == dialect


def with_details(bundle: Bundle, **details: Any) -> Bundle:
    return bundle.replace(conventions=bundle.conventions._replace(details={**bundle.conventions.details, **details}))


def hide(bundle: Bundle, internal: Callable[[str], bool]) -> Bundle:
    """Set aside a dialect's bookkeeping. No op touches it, and a rewrite in the dialect puts it back."""
    hidden = bundle.only(internal)
    members = {key: Member(source) for key, source in hidden.arrays.items()}
    shown = bundle.only(lambda key: not internal(key)).replace(members={**bundle.members, **members})
    return with_details(shown, hidden=hidden)


def output_dialect(bundle: Bundle, output: Output) -> Dialect | None:
    """The one that the output's name asks for, or else the input's own while the arrays still fit it."""
    named = next((each for each in dialects().values() if output.name.lower().endswith(each.extensions)), None)
    own = dialect_of(bundle)
    if own and (not is_whole(bundle, own.name) or bundle.origin.lower().endswith(own.extensions)):
        own = None
    dialect = named or own
    try:
        if dialect:
            with error_context(f"invalid as {dialect.name}"):
                dialect.check(bundle)
    except UsageError as error:
        if named or real_path(output.name) == real_path(bundle.origin):
            raise UsageError(f"{output.name} would be {error.detail} A new .h5 file can hold it as it is.") from None
        note(f"{output.name} is written as plain HDF5, as it would be {error.detail}")
        return None
    return dialect


def as_stored(bundle: Bundle, dialect: Dialect | None, output: Output) -> Bundle:
    """The datasets, groups and attributes that the output is to have."""
    own = dialect_of(bundle)
    if own is not dialect or "" not in bundle.attrs:
        markers = own.markers if own and own is not dialect else ()
        attrs = {path: without_keys(values, markers) for path, values in bundle.attrs.items()}
        if own is None and "" in bundle.attrs and bundle.conventions.details.get("user_block"):
            note(f"the user block of {bundle.origin} is left out.")
            record_left_out(bundle.origin, "its user block")
        bundle = with_details(bundle.replace(attrs=attrs), user_block=b"", hidden=None)
    stored = dialect.store(bundle, output) if dialect else bundle
    if (dialect is None or dialect.fallback) and (labels := encode_labels(bundle)):
        stored = stored.replace(attrs={**stored.attrs, "": {**stored.attrs.get("", {}), LABELS: labels}})
    elif categorical := [key for key, source in stored.arrays.items() if source.spec.categories]:
        note(f"categorical columns are written as plain values: {format_list(categorical, 6)}.")
    hidden = bundle.conventions.details.get("hidden")
    if hidden is None:
        return stored
    return stored.replace(
        arrays={**hidden.arrays, **stored.arrays},
        opaque={**hidden.opaque, **stored.opaque},
        attrs={**hidden.attrs, **stored.attrs},
    )


def labels_at(key: str, places: Places) -> AxisLabels:
    return labels_of_place(key, places) or ()


def label_by_place(bundle: Bundle, places: Places, names: Mapping[str, str], main: str | None) -> Bundle:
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


def require_keys(bundle: Bundle, keys: Iterable[str]) -> None:
    for key in keys:
        if key not in bundle.arrays:
            raise UsageError(f"there is no '{key}'.")


def require_aligned(bundle: Bundle, places: Places) -> dict[str, int]:
    """Refuse arrays that do not fit their places. Returns the length of each axis, where it is known."""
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
