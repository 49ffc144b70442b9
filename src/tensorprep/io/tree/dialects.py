"""What a dialect declares, and the ways between a stored tree and the arrays that it stands for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from tensorprep.engine.runtime.context import note
from tensorprep.io.labels import NAME as LABELS
from tensorprep.io.labels import apply_labels, encode_labels
from tensorprep.io.reading import real_path
from tensorprep.io.registry import Output
from tensorprep.io.storage.tracking import record_left_out
from tensorprep.io.tree.sparse_groups import join_sparse_groups
from tensorprep.model.attributes import read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_temporal
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.wording import format_list


class Dialect(NamedTuple):
    """The rules of one program or standard for what the arrays of an HDF5 file or a Zarr store mean."""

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


Dialects = Mapping[str, Dialect]
"""Those of one format, by name, in the order in which they are tried."""


def dialect_name(bundle: Bundle) -> str | None:
    """Return the dialect of the file that it was read from."""
    return bundle.encoding.details.get("dialect")


def with_dialect(bundle: Bundle, dialect: Dialect) -> Bundle:
    return with_details(bundle, dialect=dialect.name, markers=dialect.markers)


def interpret(stored: Bundle, dialects: Dialects) -> Bundle:
    """Return the arrays that a stored tree stands for. AnnData within it, as in MuData, can be read on its own."""
    bundle = join_sparse_groups(stored)
    labels = read_text_attribute(bundle.attrs.get("", {}), LABELS)
    bundle = bundle.replace(attrs={**bundle.attrs, "": without_keys(bundle.attrs.get("", {}), [LABELS])})
    views = {path: partial(_interpret_group, stored, path, dialects) for path in _find_nested_anndata(stored)}
    dialect = next((dialect for dialect in dialects.values() if dialect.recognises(bundle)), None)
    if dialect is not None:
        bundle = with_dialect(dialect.read(bundle), dialect)
    if labels and not bundle.axes:
        bundle = apply_labels(bundle, labels)
    attrs = {path: attrs for path, attrs in bundle.attrs.items() if attrs or path not in bundle.arrays}
    return bundle.replace(attrs=attrs, views=views)


def _find_nested_anndata(stored: Bundle) -> list[str]:
    groups = (path for path in stored.encoding.details["groups"] if path and f"{path}/obs" in stored.attrs)
    return [path for path in groups if read_text_attribute(stored.attrs[path], "encoding-type") == "anndata"]


def _interpret_group(stored: Bundle, path: str, dialects: Dialects) -> Bundle:
    def is_inside(key: str) -> bool:
        return f"{key}/".startswith(f"{path}/")

    def shorten(key: str) -> str:
        return key.removeprefix(path).lstrip("/")

    inside = stored.only(is_inside)
    inside = inside.replace(attrs={key: attrs for key, attrs in inside.attrs.items() if is_inside(key)})
    groups = {shorten(key): group for key, group in stored.encoding.details["groups"].items() if is_inside(key)}
    return interpret(with_details(inside.renamed(shorten), groups=groups, aliases={}, user_block=b""), dialects)


def check_dialect(bundle: Bundle, output: Output, dialect: Dialect, container: str) -> Dialect | None:
    """Return the dialect if the arrays fit it. If not, the output is a plain `container`, unless that would mislead."""
    try:
        with error_context(f"invalid as {dialect.name}"):
            refuse_times(bundle, dialect)
            dialect.check(bundle)
    except UsageError as error:
        if output.name.lower().endswith(dialect.extensions) or real_path(output.name) == real_path(bundle.origin):
            raise UsageError(f"{output.name} would be {error.detail} A new .h5 file can hold it as it is.") from None
        note(f"{output.name} is written as plain {container}, as it would be {error.detail}")
        return None
    return dialect


def refuse_times(bundle: Bundle, dialect: Dialect) -> None:
    """Refuse dates and durations, which the dialect's own readers lack, unless such a file already held them."""
    for key, source in bundle.arrays.items():
        if is_temporal(source.spec.dtype) and not (source.stored_as and dialect.name == dialect_name(bundle)):
            raise UsageError(
                f"{dialect.name} has no type for '{key}', which holds {source.spec.dtype}.",
                hint=f"Turn it into counts of its unit, with cast --dtype int64 --key {key}.",
            )


def as_stored(bundle: Bundle, dialect: Dialect | None, output: Output) -> Bundle:
    """Return the arrays, groups and attributes that the output is to have."""
    details, stays = bundle.encoding.details, dialect_name(bundle) == (dialect and dialect.name)
    if not stays or "" not in bundle.attrs:
        markers = () if stays else details.get("markers", ())
        attrs = {path: without_keys(values, markers) for path, values in bundle.attrs.items()}
        if dialect_name(bundle) is None and "" in bundle.attrs and details.get("user_block"):
            note(f"the user block of {bundle.origin} is left out.")
            record_left_out(bundle.origin, "its user block")
        bundle = with_details(bundle.replace(attrs=attrs), user_block=b"", hidden=None)
    stored = dialect.store(bundle, output) if dialect else bundle
    if (dialect is None or dialect.stores_labels) and (labels := encode_labels(bundle)):
        stored = stored.replace(attrs={**stored.attrs, "": {**stored.attrs.get("", {}), LABELS: labels}})
    elif categorical := [key for key, source in stored.arrays.items() if source.spec.categories]:
        note(f"categorical columns are written as plain values: {format_list(categorical, 6)}.")
    hidden = bundle.encoding.details.get("hidden")
    if hidden is None:
        return stored
    return stored.replace(
        arrays={**hidden.arrays, **stored.arrays},
        opaque={**hidden.opaque, **stored.opaque},
        attrs={**hidden.attrs, **stored.attrs},
    )
