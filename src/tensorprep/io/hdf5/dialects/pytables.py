"""PyTables, whose attributes repeat facts about storage, and pandas' fixed format, which is built on it."""

from __future__ import annotations

import posixpath
import re
from typing import NamedTuple

from tensorprep.engine.runtime.context import detail
from tensorprep.io.hdf5.dataset import stored_node
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import require_aligned
from tensorprep.io.tree.dialects import Dialect
from tensorprep.io.tree.encoding import find_record, with_record
from tensorprep.model.attributes import read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Shape
from tensorprep.model.variable import Dims, Variable
from tensorprep.model.wording import format_list

_ABOUT_STORAGE = re.compile(r"CLASS|VERSION|NROWS|EXTDIM|FIELD_\d+_(NAME|FILL)")


def without_stale_attributes(bundle: Bundle) -> Bundle:
    """Drop PyTables' description of each changed dataset. It infers one that is absent, and trusts a stale one."""
    stale = {key: bundle.variables[key].attrs for key in _find_stale_keys(bundle)}
    return bundle.with_attrs(
        {key: without_keys(attrs, list(filter(_ABOUT_STORAGE.fullmatch, attrs))) for key, attrs in stale.items()}
    )


def _find_stale_keys(bundle: Bundle) -> list[str]:
    return [key for key, source in bundle.arrays.items() if "CLASS" in bundle[key].attrs and not stored_node(source)]


def _store(bundle: Bundle, _: object) -> Bundle:
    if changed := _find_stale_keys(bundle):
        detail(f"PyTables' CLASS and like attributes no longer hold for {format_list(changed, 6)}, and are left out.")
    return without_stale_attributes(bundle)


PYTABLES = Dialect(
    "PyTables", lambda bundle: "PYTABLES_FORMAT_VERSION" in bundle.groups[""], store=_store, stores_labels=True
)


class _Frames(NamedTuple):
    """What the frames of a file need of their datasets, whatever a step has since put at those keys."""

    dims: dict[str, Dims]
    column_shapes: dict[str, Shape]
    """Of each block's column names. `axis0` lists them too, so they cannot be selected."""


def _find_frames(bundle: Bundle) -> list[str]:
    """Return the groups that hold a frame or a series."""
    return [
        path
        for path, attrs in bundle.groups.items()
        if read_text_attribute(attrs, "pandas_type") in ("frame", "series")
    ]


def _dims_of(name: str, prefix: str) -> Dims:
    if block := re.fullmatch(r"(block\d+)_values", name):
        return f"{prefix}rows", f"{prefix}{block[1]}"
    if block := re.fullmatch(r"(block\d+)_items(_label\d+)?", name):
        return (f"{prefix}{block[1]}",)
    return (f"{prefix}rows",) if re.fullmatch(r"(axis1|index)(_label\d+)?|values", name) else ()


def _read_frames(bundle: Bundle) -> Bundle:
    frames, members = set(_find_frames(bundle)), {}
    for key, variable in bundle.variables.items():
        group, name = posixpath.split(key)
        if group in frames:
            members[key] = _read_member(variable, name, f"{group}_" if len(frames) > 1 else "")
    columns = {key: source.shape for key, source in bundle.arrays.items() if re.search(r"/block\d+_items[^/]*$", key)}
    record = _Frames({key: variable.dims for key, variable in members.items()}, columns)
    return with_record(bundle.with_variables(members).replace(defines_axes=True), record)


def _read_member(stored: Variable, name: str, prefix: str) -> Variable:
    dims, index_of = _dims_of(name, prefix), None
    if isinstance(stored.data, Source):
        dims = dims[: stored.spec.rank]
        if dims and re.fullmatch(r"axis1|index|block\d+_items", name):
            index_of = dims[0]
    return stored.replace(dims=dims, index_of=index_of, standalone=not dims)


def _check_frames(bundle: Bundle) -> None:
    frames = find_record(bundle, _Frames)
    assert frames
    for key, dims in frames.dims.items():
        if posixpath.dirname(key) not in bundle.groups or key in bundle.opaque:
            continue
        if key not in bundle.arrays:
            raise UsageError(f"the frame needs '{key}'.")
        if bundle[key].dims != dims or bundle[key].spec.sparse:
            raise UsageError(f"'{key}' no longer has the axes or the layout that the frame needs.")
        if key in frames.column_shapes and bundle[key].spec.shape != frames.column_shapes[key]:
            raise UsageError(f"the columns in '{key}' are no longer those of the frame.")
    require_aligned(bundle, {key: dims for key, dims in frames.dims.items() if dims})


def _store_frames(bundle: Bundle, output: Output) -> Bundle:
    """Drop the frequency that an index of dates states, which a selection may have broken."""
    changed = [key for key, source in bundle.arrays.items() if not stored_node(source)]
    attrs = {key: without_keys(bundle.attrs[key], ["freq"]) for key in changed if key in bundle.attrs}
    return without_stale_attributes(bundle.with_attrs(attrs))


PANDAS = Dialect(
    "pandas",
    lambda bundle: bool(_find_frames(bundle)),
    _read_frames,
    _store_frames,
    _check_frames,
    markers=("pandas_type",),
)
