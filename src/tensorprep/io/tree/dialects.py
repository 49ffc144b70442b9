"""What a dialect declares, and the ways between a stored tree and the arrays that it stands for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from tensorprep.engine.runtime.context import note
from tensorprep.io.labels import NAME as LABELS
from tensorprep.io.labels import apply_labels, store_with_labels
from tensorprep.io.missing import spell_out_missing
from tensorprep.io.packing import repack
from tensorprep.io.registry import Output
from tensorprep.io.storage.paths import real_path
from tensorprep.io.storage.tracking import record_left_out
from tensorprep.io.tree.encoding import TreeEncoding
from tensorprep.io.tree.lists import join_list_groups, split_lists
from tensorprep.io.tree.sparse_groups import join_sparse_groups
from tensorprep.model.attributes import read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_temporal
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.wording import format_list


class Dialect(NamedTuple):
    """One program's or standard's conventions for an HDF5 file or a Zarr store, such as AnnData or netCDF."""

    name: str
    recognises: Callable[[Bundle], bool]
    read: Callable[[Bundle], Bundle] = lambda bundle: bundle
    """Decodes the stored datasets."""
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
    """Whether it has no axes of its own, and so stores labels, missing values and lists as a plain file does."""
    has_missing: bool = False
    """Whether `store` encodes missing values. If not, they are first spelled out as NaN or text."""
    has_times: bool = False
    """Whether `store` encodes or refuses dates and durations itself."""


Dialects = Mapping[str, Dialect]
"""Those of one format, by name, in the order in which they are tried."""


def interpret(stored: Bundle, dialects: Dialects) -> Bundle:
    """Return the arrays that a stored tree stands for. AnnData within it, as in MuData, can be read on its own."""
    bundle = join_list_groups(join_sparse_groups(stored))
    root = bundle.groups.get("", {})
    bundle = bundle.replace(groups={**bundle.groups, "": without_keys(root, [LABELS])})
    if dialect := next((each for each in dialects.values() if each.recognises(bundle)), None):
        encoding = TreeEncoding.of(bundle).replace(dialect=dialect.name, markers=dialect.markers)
        bundle = dialect.read(bundle.replace(encoding=encoding))
    if not bundle.defines_axes and (document := read_text_attribute(root, LABELS)):
        bundle = apply_labels(bundle, document)
    views = {path: partial(_interpret_group, stored, path, dialects) for path in _find_nested_anndata(stored)}
    return bundle.replace(views=views)


def _find_nested_anndata(stored: Bundle) -> list[str]:
    groups = (path for path in stored.groups if path and f"{path}/obs" in stored.attrs)
    return [path for path in groups if read_text_attribute(stored.groups[path], "encoding-type") == "anndata"]


def _interpret_group(stored: Bundle, path: str, dialects: Dialects) -> Bundle:
    def is_inside(key: str) -> bool:
        return f"{key}/".startswith(f"{path}/")

    groups = {key: attrs for key, attrs in stored.groups.items() if is_inside(key)}
    inside = stored.only(is_inside).replace(groups=groups, encoding=TreeEncoding.of(stored).within(path))
    return interpret(inside.renamed(lambda key: key.removeprefix(path).lstrip("/")), dialects)


def check_dialect(bundle: Bundle, output: Output, dialect: Dialect, container: str) -> Dialect | None:
    """Return the dialect if the arrays fit it. If not, the output is a plain `container`, unless that would mislead."""
    try:
        with error_context(f"invalid as {dialect.name}"):
            if not dialect.has_times:
                refuse_times(bundle, dialect.name)
            dialect.check(_convert_values(bundle, dialect))
    except UsageError as error:
        if output.name.lower().endswith(dialect.extensions) or real_path(output.name) == real_path(bundle.origin):
            raise UsageError(f"{output.name} would be {error.detail} A new .h5 file can hold it as it is.") from None
        note(f"{output.name} is written as plain {container}, with every array, as it would be {error.detail}")
        return None
    return dialect


def refuse_times(bundle: Bundle, dialect: str) -> None:
    """Refuse dates and durations, which the dialect's own readers lack, unless such a file already held them."""
    for key, source in bundle.arrays.items():
        if is_temporal(source.spec.dtype) and not (source.stored_as and dialect == bundle.encoding.dialect):
            raise UsageError(
                f"{dialect} has no type for '{key}', which holds {source.spec.dtype}.",
                hint=f"Turn it into counts of its unit, with cast --dtype int64 --key {key}.",
            )


def refuse_lists(bundle: Bundle, dialect: str) -> None:
    for key, source in bundle.arrays.items():
        if source.spec.ragged:
            raise UsageError(
                f"{dialect} cannot hold '{key}', which is made of lists.", hint="Drop it, or write .npz or .parquet."
            )


def as_stored(bundle: Bundle, dialect: Dialect | None, output: Output) -> Bundle:
    """Return the arrays, groups and attributes that the output is to have."""
    categorical = [key for key, source in bundle.arrays.items() if source.spec.categories]
    bundle = _convert_values(_drop_stale_encoding(bundle, dialect), dialect)
    if dialect is None or dialect.stores_labels:
        bundle, categorical = _store_plain(bundle), []
    stored = dialect.store(bundle, output) if dialect else bundle
    if flattened := [key for key in categorical if key in stored.arrays]:
        note(f"this format has no categoricals, so these keep only their values: {format_list(flattened, 6)}.")
    internal = TreeEncoding.of(bundle).internal or Bundle()
    listed = {key: variable for key, variable in stored.variables.items() if variable.listed}
    return stored.replace(items={**internal.variables, **listed}, groups={**internal.groups, **stored.groups})


def _convert_values(bundle: Bundle, dialect: Dialect | None) -> Bundle:
    """Return the bundle with packed and missing values in a form that the dialect can store."""
    if dialect is None or dialect.stores_labels:
        return repack(bundle)
    refuse_lists(bundle, dialect.name)
    return bundle if dialect.has_missing else spell_out_missing(bundle)


def _store_plain(bundle: Bundle) -> Bundle:
    """Return the bundle with lists as groups, and with the label document in an attribute of the root."""
    bundle, document = store_with_labels(bundle)
    if document:
        bundle = bundle.with_attrs({"": {**bundle.groups.get("", {}), LABELS: document}})
    return split_lists(bundle)


def _drop_stale_encoding(bundle: Bundle, dialect: Dialect | None) -> Bundle:
    """Return the bundle without what is true only of the input file, unless all of it stays in its dialect."""
    encoding, is_whole = TreeEncoding.of(bundle), "" in bundle.groups
    keeps_dialect = encoding.dialect == (dialect and dialect.name)
    if keeps_dialect and is_whole:
        return bundle
    if encoding.dialect is None and is_whole and encoding.user_block:
        note(f"the user block of {bundle.origin} is left out.")
        record_left_out(bundle.origin, "its user block")
    if encoding.markers and not keeps_dialect:
        bundle = bundle.with_attrs({path: without_keys(own, encoding.markers) for path, own in bundle.attrs.items()})
    return bundle.replace(encoding=encoding.replace(user_block=b"", internal=None))
