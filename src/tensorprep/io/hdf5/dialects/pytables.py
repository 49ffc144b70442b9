"""PyTables, whose attributes repeat facts about storage, and pandas' fixed format, which is built on it."""

from __future__ import annotations

import posixpath
import re

from tensorprep.engine.runtime.context import note
from tensorprep.io.hdf5.dataset import stored_node
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import require_aligned
from tensorprep.io.tree.dialects import Dialect
from tensorprep.model.attributes import read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.variable import Dims
from tensorprep.model.wording import format_list

_ABOUT_STORAGE = re.compile(r"CLASS|VERSION|NROWS|EXTDIM|FIELD_\d+_(NAME|FILL)")


def without_stale_attributes(bundle: Bundle) -> Bundle:
    """Drop what PyTables says of each changed dataset. It works that out if absent, and trusts it otherwise."""
    attrs = dict(bundle.attrs)
    for key, source in bundle.arrays.items():
        if "CLASS" in attrs.get(key, {}) and not stored_node(source):
            attrs[key] = {name: value for name, value in attrs[key].items() if not _ABOUT_STORAGE.fullmatch(name)}
    return bundle.replace(attrs=attrs)


def _store(bundle: Bundle, _: object) -> Bundle:
    stored = without_stale_attributes(bundle)
    if changed := [key for key, attrs in stored.attrs.items() if len(attrs) < len(bundle.attrs[key])]:
        note(f"PyTables' CLASS and like attributes no longer hold for {format_list(changed, 6)}, and are left out.")
    return stored


PYTABLES = Dialect(
    "PyTables", lambda bundle: "PYTABLES_FORMAT_VERSION" in bundle.attrs[""], store=_store, stores_labels=True
)


def _find_frames(bundle: Bundle) -> list[str]:
    """Return the groups that hold a frame or a series."""
    return [
        path for path, attrs in bundle.attrs.items() if read_text_attribute(attrs, "pandas_type") in ("frame", "series")
    ]


def _labels(name: str, prefix: str) -> Dims:
    if block := re.fullmatch(r"(block\d+)_values", name):
        return f"{prefix}rows", f"{prefix}{block[1]}"
    if block := re.fullmatch(r"(block\d+)_items(_label\d+)?", name):
        return (f"{prefix}{block[1]}",)
    return (f"{prefix}rows",) if re.fullmatch(r"(axis1|index)(_label\d+)?|values", name) else UNALIGNED


def _read_frames(bundle: Bundle) -> Bundle:
    frames = _find_frames(bundle)
    axes, names = {}, {}
    for key in [*bundle.arrays, *bundle.opaque]:
        group, name = posixpath.split(key)
        if group in frames:
            labels = _labels(name, f"{group}_" if len(frames) > 1 else "")
            axes[key] = labels[: bundle.arrays[key].spec.rank] if key in bundle.arrays else labels
            if labels and labels[0] and re.fullmatch(r"axis1|index|block\d+_items", name) and key in bundle.arrays:
                names[labels[0]] = key
    # A block's columns are also listed in axis0, so they stay as they are.
    columns = {key: bundle.arrays[key].shape for key in bundle.arrays if re.search(r"/block\d+_items[^/]*$", key)}
    return with_details(bundle.replace(axes=axes, names=names), frames=axes, columns=columns)


def _check_frames(bundle: Bundle) -> None:
    details = bundle.encoding.details
    for key, labels in details["frames"].items():
        if posixpath.dirname(key) not in bundle.attrs:
            continue
        if key not in bundle.arrays and key not in bundle.opaque:
            raise UsageError(f"the frame needs '{key}'.")
        if key in bundle.arrays and (bundle.axes.get(key, ()) != labels or bundle.arrays[key].spec.sparse):
            raise UsageError(f"'{key}' no longer has the axes or the layout that the frame needs.")
        if key in details["columns"] and bundle.arrays[key].spec.shape != details["columns"][key]:
            raise UsageError(f"the columns in '{key}' are no longer those of the frame.")
    require_aligned(bundle, {key: labels for key, labels in details["frames"].items() if labels})


def _store_frames(bundle: Bundle, output: Output) -> Bundle:
    """Drop the frequency that an index of dates states, which a selection may have broken."""
    changed = [key for key, source in bundle.arrays.items() if not stored_node(source)]
    attrs = {key: without_keys(bundle.attrs[key], ["freq"]) for key in changed if key in bundle.attrs}
    return without_stale_attributes(bundle.replace(attrs={**bundle.attrs, **attrs}))


PANDAS = Dialect(
    "pandas",
    lambda bundle: bool(_find_frames(bundle)),
    _read_frames,
    _store_frames,
    _check_frames,
    markers=("pandas_type",),
)
