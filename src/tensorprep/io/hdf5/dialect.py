"""What a dialect of HDF5 declares, and which one an output gets."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from tensorprep.engine.runtime import runtime
from tensorprep.io.format import Output
from tensorprep.io.labels import NAME as LABELS
from tensorprep.io.labels import encode_labels
from tensorprep.io.reading import identity
from tensorprep.io.unread import record_left_out
from tensorprep.model.attributes import without
from tensorprep.model.bundle import Bundle, Member
from tensorprep.model.categories import CATEGORIES
from tensorprep.model.discovery import modules
from tensorprep.model.errors import UsageError, about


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
    found: list[Dialect] = [module.DIALECT for module in modules("tensorprep.io.hdf5.dialects")]
    return {dialect.name: dialect for dialect in sorted(found, key=lambda dialect: dialect.fallback)}


def dialect_of(bundle: Bundle) -> Dialect | None:
    """The dialect of the file that it was read from."""
    return dialects().get(bundle.conventions.details.get("dialect", ""))


def is_whole(bundle: Bundle, dialect: str) -> bool:
    """Whether it was read from all of a file in this dialect, and not from a key within one."""
    return "" in bundle.attrs and bundle.conventions.details.get("dialect") == dialect


def with_details(bundle: Bundle, **details: Any) -> Bundle:
    return bundle.but(conventions=bundle.conventions._replace(details={**bundle.conventions.details, **details}))


def hide(bundle: Bundle, internal: Callable[[str], bool]) -> Bundle:
    """Set aside a dialect's bookkeeping. No op touches it, and a rewrite in the dialect puts it back."""
    hidden = bundle.only(internal)
    members = {key: Member(source) for key, source in hidden.arrays.items()}
    shown = bundle.only(lambda key: not internal(key)).but(members={**bundle.members, **members})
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
            with about(f"invalid as {dialect.name}"):
                dialect.check(bundle)
    except UsageError as error:
        if named or identity(output.name) == identity(bundle.origin):
            raise UsageError(f"{output.name} would be {error.args[0]} A new .h5 file can hold it as it is.") from None
        runtime().note(f"{output.name} is written as plain HDF5, as it would be {error.args[0]}")
        return None
    return dialect


def as_stored(bundle: Bundle, dialect: Dialect | None, output: Output) -> Bundle:
    """The datasets, groups and attributes that the output is to have."""
    own = dialect_of(bundle)
    if own is not dialect or "" not in bundle.attrs:
        markers = own.markers if own and own is not dialect else ()
        attrs = {path: without(values, markers) for path, values in bundle.attrs.items()}
        if own is None and "" in bundle.attrs and bundle.conventions.details.get("user_block"):
            runtime().note(f"the user block of {bundle.origin} is left out.")
            record_left_out(bundle.origin, "its user block")
        bundle = with_details(bundle.but(attrs=attrs), user_block=b"", hidden=None)
    stored = dialect.store(bundle, output) if dialect else bundle
    if (dialect is None or dialect.fallback) and (labels := encode_labels(bundle)):
        attrs = {path: without(values, [CATEGORIES]) for path, values in stored.attrs.items()}
        stored = stored.but(attrs={**attrs, "": {**attrs.get("", {}), LABELS: labels}})
    hidden = bundle.conventions.details.get("hidden")
    if hidden is None:
        return stored
    return stored.but(
        arrays={**hidden.arrays, **stored.arrays},
        opaque={**hidden.opaque, **stored.opaque},
        attrs={**hidden.attrs, **stored.attrs},
    )
