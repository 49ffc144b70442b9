"""pandas' fixed format: a frame is an index, its column names, and a block of values for each dtype."""

from __future__ import annotations

import posixpath
import re

from tensorprep.io.format import Output
from tensorprep.io.hdf5.axes import require_aligned
from tensorprep.io.hdf5.dataset import Hdf5Array
from tensorprep.io.hdf5.dialect import Dialect, with_details
from tensorprep.io.hdf5.dialects import pytables
from tensorprep.model.attributes import text_attribute, without
from tensorprep.model.bundle import UNALIGNED, AxisLabels, Bundle
from tensorprep.model.errors import UsageError


def _frames(bundle: Bundle) -> list[str]:
    """Return the groups that hold a frame or a series."""
    return [path for path, attrs in bundle.attrs.items() if text_attribute(attrs, "pandas_type") in ("frame", "series")]


def _labels(name: str, prefix: str) -> AxisLabels:
    if block := re.fullmatch(r"(block\d+)_values", name):
        return f"{prefix}rows", f"{prefix}{block[1]}"
    if block := re.fullmatch(r"(block\d+)_items(_label\d+)?", name):
        return (f"{prefix}{block[1]}",)
    return (f"{prefix}rows",) if re.fullmatch(r"(axis1|index)(_label\d+)?|values", name) else UNALIGNED


def _read(bundle: Bundle) -> Bundle:
    frames = _frames(bundle)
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
    return with_details(bundle.but(axes=axes, names=names), frames=axes, columns=columns)


def _check(bundle: Bundle) -> None:
    details = bundle.conventions.details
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


def _store(bundle: Bundle, output: Output) -> Bundle:
    """An index of dates states their frequency, which a selection may have broken."""
    changed = [key for key, source in bundle.arrays.items() if not isinstance(source, Hdf5Array)]
    attrs = {key: without(bundle.attrs[key], ["freq"]) for key in changed if key in bundle.attrs}
    return pytables.without_stale_attributes(bundle.but(attrs={**bundle.attrs, **attrs}))


DIALECT = Dialect("pandas", lambda bundle: bool(_frames(bundle)), _read, _store, _check, markers=("pandas_type",))
