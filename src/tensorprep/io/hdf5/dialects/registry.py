"""What a dialect of HDF5 declares, the list of them, and which one an output gets."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from tensorprep.engine.runtime.context import note
from tensorprep.io.labels import NAME as LABELS
from tensorprep.io.labels import encode_labels
from tensorprep.io.reading import real_path
from tensorprep.io.registry import Output
from tensorprep.io.storage.tracking import record_left_out
from tensorprep.io.tree.conventions import is_whole, with_details
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_temporal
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


class Dialect(NamedTuple):
    """The rules of one program or standard for what the datasets of an HDF5 file mean."""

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
    typical_members: tuple[str, ...] = ()
    """The datasets or groups that it is recognised by. A file with any is never read in part."""
    stores_labels: bool = False
    """Whether it has no axes of its own, so that labels are stored in an attribute as in a plain file."""


@cache
def dialects() -> dict[str, Dialect]:
    """Return the dialects by name, in the order in which they are tried."""
    found: list[Dialect] = [import_name(f"io.hdf5.dialects.{reference}") for reference in _DIALECTS]
    return {dialect.name: dialect for dialect in found}


def dialect_of(bundle: Bundle) -> Dialect | None:
    """Return the dialect of the file that it was read from."""
    return dialects().get(bundle.conventions.details.get("dialect", ""))


def output_dialect(bundle: Bundle, output: Output) -> Dialect | None:
    """Return the dialect that the output's name asks for, or else the input's while the arrays still fit it."""
    named = next((each for each in dialects().values() if output.name.lower().endswith(each.extensions)), None)
    own = dialect_of(bundle)
    if own and (not is_whole(bundle, own.name) or bundle.origin.lower().endswith(own.extensions)):
        own = None
    dialect = named or own
    try:
        if dialect:
            with error_context(f"invalid as {dialect.name}"):
                refuse_times(bundle, dialect)
                dialect.check(bundle)
    except UsageError as error:
        if named or real_path(output.name) == real_path(bundle.origin):
            raise UsageError(f"{output.name} would be {error.detail} A new .h5 file can hold it as it is.") from None
        note(f"{output.name} is written as plain HDF5, as it would be {error.detail}")
        return None
    return dialect


def refuse_times(bundle: Bundle, dialect: Dialect) -> None:
    """Refuse dates and durations, which only h5py can read back, unless such a file already held them."""
    for key, source in bundle.arrays.items():
        if is_temporal(source.spec.dtype) and not (source.stored_as and dialect is dialect_of(bundle)):
            raise UsageError(
                f"{dialect.name} has no type for '{key}', which holds {source.spec.dtype}.",
                hint=f"Turn it into counts of its unit, with cast --dtype int64 --key {key}.",
            )


def as_stored(bundle: Bundle, dialect: Dialect | None, output: Output) -> Bundle:
    """Return the datasets, groups and attributes that the output is to have."""
    own = dialect_of(bundle)
    if own is not dialect or "" not in bundle.attrs:
        markers = own.markers if own and own is not dialect else ()
        attrs = {path: without_keys(values, markers) for path, values in bundle.attrs.items()}
        if own is None and "" in bundle.attrs and bundle.conventions.details.get("user_block"):
            note(f"the user block of {bundle.origin} is left out.")
            record_left_out(bundle.origin, "its user block")
        bundle = with_details(bundle.replace(attrs=attrs), user_block=b"", hidden=None)
    stored = dialect.store(bundle, output) if dialect else bundle
    if (dialect is None or dialect.stores_labels) and (labels := encode_labels(bundle)):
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
