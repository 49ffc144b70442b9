"""BIOM 2: one table of observations x samples, stored both as CSR and as CSC."""

from __future__ import annotations

from functools import partial

import numpy as np

from tensorprep.engine.cache import rereadable
from tensorprep.engine.cast import cast
from tensorprep.engine.layouts import restored
from tensorprep.engine.runtime import runtime
from tensorprep.engine.stored import StoredSparse
from tensorprep.io.format import Output
from tensorprep.io.hdf5.axes import labelled, require_aligned, require_keys
from tensorprep.io.hdf5.dialect import Dialect, is_whole
from tensorprep.io.hdf5.sparse_groups import PartFinder, address, compressed, join_parts, shape_from, split_parts
from tensorprep.io.hdf5.views import dense_parts
from tensorprep.model.attributes import attribute
from tensorprep.model.bundle import Bundle, Places
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Layout

_NAME = "BIOM"
_BY_ROW, _BY_COLUMN = "observation/matrix", "sample/matrix"
_LAYOUTS: dict[str, Layout] = {_BY_ROW: "csr", _BY_COLUMN: "csc"}
_NAMES = {"observations": "observation/ids", "samples": "sample/ids"}
_PLACES: Places = {
    **dict.fromkeys(_LAYOUTS, ("observations", "samples")),
    **dict.fromkeys(("observation/ids", "observation/metadata"), ("observations",)),
    **dict.fromkeys(("sample/ids", "sample/metadata"), ("samples",)),
}


def _recognises(bundle: Bundle) -> bool:
    return "shape" in bundle.attrs[""] and all(f"{key}/indptr" in bundle.arrays for key in _LAYOUTS)


def _read(bundle: Bundle) -> Bundle:
    def build(key: str, part: PartFinder) -> Source:
        return compressed(address(bundle, key), shape_from(attribute(bundle.attrs[""], "shape")), part, _LAYOUTS[key])

    for key in _LAYOUTS:
        bundle = join_parts(bundle, key, partial(build, key))
    return labelled(bundle, _PLACES, _NAMES, _BY_ROW)


def _check(bundle: Bundle) -> None:
    if not is_whole(bundle, _NAME):
        raise UsageError("only a whole BIOM file can be written as one.")
    require_keys(bundle, [_BY_ROW, *_NAMES.values()])
    require_aligned(bundle, _PLACES)


def _store(bundle: Bundle, output: Output) -> Bundle:
    tables = {key: bundle.arrays[key] for key in _LAYOUTS if key in bundle.arrays}
    changed = [key for key in tables if not _untouched(bundle, key)]
    if changed or len(tables) < 2:
        lead = changed[0] if changed else _BY_ROW
        runtime().note(f"BIOM stores its table twice. Both copies are written from '{lead}', as float64.")
        table = rereadable(cast(tables[lead], np.dtype(np.float64), remedy="BIOM has no wider type."))
        tables = {key: restored(table, layout) for key, layout in _LAYOUTS.items()}
    for key, table in tables.items():
        bundle = split_parts(bundle, key, dense_parts(table, output.options.index_dtype))
    facts = {"shape": np.array(table.shape, np.int64), "nnz": np.int64(bundle.arrays[f"{_BY_ROW}/data"].shape[0])}
    return bundle.but(attrs={**bundle.attrs, "": {**bundle.attrs[""], **facts}}) if changed else bundle


def _untouched(bundle: Bundle, key: str) -> bool:
    source = bundle.arrays[key]
    return isinstance(source, StoredSparse) and source.parts["data"] is bundle.members[f"{key}/data"].source


DIALECT = Dialect(
    _NAME, _recognises, _read, _store, _check, (".biom",), ("format-url", "format-version", "nnz", "shape")
)
