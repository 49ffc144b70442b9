"""Any bundle as the elements of a current AnnData file."""

from __future__ import annotations

import posixpath

import h5py
import numpy as np

from tensorprep.engine.layouts import restored
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import held
from tensorprep.engine.transpose import transpose
from tensorprep.io.format import Output
from tensorprep.io.hdf5.anndata.elements import Elements
from tensorprep.io.hdf5.anndata.placement import check_anndata, place
from tensorprep.io.hdf5.anndata.places import NAME, PLACES, TABLES, has_place
from tensorprep.io.hdf5.axes import CELLS, GENES, labels_at
from tensorprep.io.hdf5.dataset import Hdf5Array
from tensorprep.io.hdf5.dialect import is_whole
from tensorprep.io.hdf5.scan import link_target
from tensorprep.io.hdf5.views import View
from tensorprep.model.attributes import text_attribute
from tensorprep.model.bundle import Bundle, Opaque
from tensorprep.model.source import Source
from tensorprep.model.wording import listed


def store_anndata(bundle: Bundle, _: Output) -> Bundle:
    bundle = bundle.with_names_shown()
    lengths = check_anndata(bundle)
    if is_whole(bundle, NAME) and bundle.conventions.details["old"]:
        runtime().note("the input is in an encoding of AnnData before 0.8, and the output in the current one.")
    placed = _without_orphans(_placed(bundle))
    placed, indexes = _with_indexes(placed, lengths)
    opaque = {key: _carried(bundle, key, member) for key, member in bundle.opaque.items()}
    return Elements(placed.but(opaque=opaque), indexes).encoded()


def _placed(bundle: Bundle) -> Bundle:
    keys, flipped, axes = place(bundle)
    arrays = {}
    for old, source in bundle.arrays.items():
        source = transpose(source, (1, 0)) if old in flipped else source
        if source.spec.layout in ("coo", "row_sparse"):
            runtime().note(f"AnnData has no {source.spec.layout} layout, so '{keys[old]}' is written as csr.")
            source = restored(source, "csr")
        arrays[keys[old]] = source
    if flipped:
        runtime().note(f"transposed {listed(flipped)} to cells x genes, as AnnData has them.")
    if moved := [f"{old} as {new}" for old, new in keys.items() if old != new and len(keys) > 1]:
        runtime().note(f"stored {listed(moved)}.")
    attrs = {keys.get(path, path.replace("raw.", "raw/", 1)): values for path, values in bundle.attrs.items()}
    kept = {path: values for path, values in attrs.items() if path in ("", "raw", "uns", *PLACES) or has_place(path)}
    if lost := [path for path, values in attrs.items() if values and path not in kept]:
        runtime().note(f"AnnData has no place for the attributes of {listed(lost, 6)}.")
    names = {label: keys[key] for label, key in bundle.names.items() if key in keys}
    return bundle.but(arrays=arrays, attrs=kept, axes=axes, names=names)


def _without_orphans(bundle: Bundle) -> Bundle:
    if "raw/X" in bundle.arrays:
        return bundle
    if orphans := [key for key in bundle.arrays if key.startswith("raw/")]:
        runtime().note(f"left out, as there is no raw/X for them to describe: {listed(orphans, 6)}.")
    return bundle.without("raw")


def _with_indexes(bundle: Bundle, lengths: dict[str, int]) -> tuple[Bundle, dict[str, str]]:
    """The bundle with an index in every aligned data frame, and the key of each by its frame."""
    indexes = {}
    for label, table in TABLES.items():
        if table != "raw/var" or "raw/X" in bundle.arrays:
            key = indexes[table] = _index_key(bundle, table, bundle.names.get(label, ""))
            if key not in bundle.arrays:
                bundle = bundle.with_arrays({key: _default_index(bundle, label, lengths.get(label, 0), indexes)})
    for key in list(bundle.arrays):
        for group in ("obsm/", "varm/", "raw/varm/"):
            if key.startswith(group) and "/" in key.removeprefix(group):
                frame = group + key.removeprefix(group).partition("/")[0]
                indexes[frame] = _index_key(bundle, frame, "")
                # anndata refuses a frame whose index is not that of its axis.
                own, shared = indexes[frame], indexes[group.removesuffix("m/")]
                attrs = {**bundle.attrs, own: bundle.attrs.get(shared, {})}
                bundle = bundle.with_arrays({own: bundle.arrays[shared]}).but(attrs=attrs)
    return bundle, indexes


def _index_key(bundle: Bundle, table: str, names: str) -> str:
    declared = f"{table}/{text_attribute(bundle.attrs.get(table, {}), '_index')}"
    found = (key for key in (f"{table}/_index", names, declared) if key in bundle.arrays)
    return next((key for key in found if key == declared or posixpath.dirname(key) == table), f"{table}/_index")


def _default_index(bundle: Bundle, label: str, length: int, indexes: dict[str, str]) -> Source:
    if label not in (CELLS, GENES) and bundle.axes.get("raw/X") == (CELLS, GENES):
        return bundle.arrays[indexes["var"]]
    if any(key.startswith(f"{TABLES[label]}/") for key in bundle.arrays):
        runtime().note(f"there is no {TABLES[label]}/_index, so the {label} are named by their numbers.")
    return held(np.arange(length).astype(f"U{len(str(length))}"))


def _carried(bundle: Bundle, key: str, member: Opaque) -> Opaque:
    """Without its handle, so that it is left out with a note, if anndata would not open it or it is out of step."""
    if not is_whole(bundle, NAME) or not has_place(key):
        return member._replace(handle=None)
    if isinstance(member.handle, h5py.SoftLink):
        target = link_target(key, member.handle.path)
        return member if target in bundle.arrays or target in bundle.attrs else member._replace(handle=None)
    indexes = (bundle.arrays.get(bundle.names.get(label or "", "")) for label in labels_at(key, PLACES))
    return member if all(isinstance(index, Hdf5Array | View) for index in indexes) else member._replace(handle=None)
