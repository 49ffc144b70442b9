"""BIOM 2: one table of observations x samples, stored both as CSR and as CSC."""

from __future__ import annotations

import posixpath
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.entries import DuplicateMerger, eliminate_zeros, to_canonical, to_coo
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.runtime.context import detail
from tensorprep.engine.sources.basic import host_blocks, load_values
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import apply_default_dims, dims_at, is_whole, require_aligned, require_keys
from tensorprep.io.tree.dialects import Dialect
from tensorprep.io.tree.encoding import find_record, with_record
from tensorprep.io.tree.sparse_groups import PartFinder, address, build_compressed, join_parts, parse_shape, split_parts
from tensorprep.io.tree.views import dense_parts
from tensorprep.io.writing import stored_parts
from tensorprep.model.attributes import read_attribute
from tensorprep.model.bundle import Bundle, DefaultDims
from tensorprep.model.dtypes import is_str
from tensorprep.model.errors import UsageError
from tensorprep.model.source import SPARSE_PARTS, Source, all_as
from tensorprep.model.spec import Layout
from tensorprep.model.tensors import Coo
from tensorprep.model.text import decode_if_bytes

_NAME = "BIOM"
_BY_ROW, _BY_COLUMN = "observation/matrix", "sample/matrix"
_LAYOUTS: dict[str, Layout] = {_BY_ROW: "csr", _BY_COLUMN: "csc"}
_INDEXES = {"observations": "observation/ids", "samples": "sample/ids"}
_DEFAULT_DIMS: DefaultDims = {
    **dict.fromkeys(_LAYOUTS, ("observations", "samples")),
    **dict.fromkeys(("observation/ids", "observation/metadata"), ("observations",)),
    **dict.fromkeys(("sample/ids", "sample/metadata"), ("samples",)),
}
_GROUPS = [f"{axis}/{name}" for axis in ("observation", "sample") for name in ("metadata", "group-metadata")]
"""biom-format needs them, even if they are empty."""


class _StoredTables(NamedTuple):
    values: dict[str, Source | None]
    """The `data` of each copy of the table as read, to tell it from a table that a step has put at its key."""


def _recognises(bundle: Bundle) -> bool:
    return "shape" in bundle.groups[""] and all(f"{key}/indptr" in bundle.arrays for key in _LAYOUTS)


def _read(bundle: Bundle) -> Bundle:
    def build(key: str, part: PartFinder) -> Source:
        return build_compressed(
            address(bundle, key), parse_shape(read_attribute(bundle.groups[""], "shape")), part, _LAYOUTS[key]
        )

    bundle = join_parts(bundle, {key: partial(build, key) for key in _LAYOUTS})
    bundle = with_record(bundle, _StoredTables({key: bundle.variables[key].hidden.get("data") for key in _LAYOUTS}))
    return apply_default_dims(bundle, _DEFAULT_DIMS, _INDEXES, _BY_ROW)


def _check(bundle: Bundle) -> None:
    if not is_whole(bundle, _NAME):
        raise UsageError("only a whole BIOM file can be written as one.")
    require_keys(bundle, [_BY_ROW, *_INDEXES.values()])
    require_aligned(bundle, _DEFAULT_DIMS)
    for key, source in bundle.arrays.items():
        group = posixpath.dirname(key)
        if key in _INDEXES.values() and source.spec.rank > 1:
            raise UsageError(f"'{key}' must be a list, and is {source.spec}.")
        if len(dims_at(group, _DEFAULT_DIMS)) == 1 and (group not in _GROUPS or source.spec.sparse):
            raise UsageError(f"'{key}' must be dense, and directly within its group of metadata.")


def _store(bundle: Bundle, output: Output) -> Bundle:
    for key in _INDEXES.values():
        _require_ids(key, bundle.arrays[key], output)
    bundle = bundle.replace(groups={group: {} for group in _GROUPS} | dict(bundle.groups))
    tables = {key: bundle.arrays[key] for key in _LAYOUTS if key in bundle.arrays}
    changed = [key for key in tables if not _is_untouched(bundle, key)]
    is_rewritten = bool(changed) or len(tables) < 2
    if is_rewritten:
        lead = _choose_copy(bundle, changed or [_BY_ROW], output)
        detail(f"BIOM stores its table twice. Both copies are written from '{lead}', as float64.")
        table = cache_unless_rereadable(cast(tables[lead], np.dtype(np.float64), remedy="BIOM has no wider type."))
        # biom-format takes each stored value for an observation, and `nnz` counts them.
        tables = {key: eliminate_zeros(restore_layout(table, layout)) for key, layout in _LAYOUTS.items()}
    parts = {key: dense_parts(table, output.options.index_dtype) for key, table in tables.items()}
    bundle = split_parts(bundle.with_arrays(tables), parts)
    facts = {"shape": np.array(tables[_BY_ROW].shape, np.int64), "nnz": np.int64(parts[_BY_ROW]["data"].shape[0])}
    return bundle.with_attrs({"": {**bundle.groups[""], **facts}}) if is_rewritten else bundle


def _require_ids(key: str, source: Source, output: Output) -> None:
    ids, counts = np.unique(decode_if_bytes(load_values(source)), return_counts=True)
    if ids.size and not is_str(ids.dtype):
        raise UsageError(f"{output.name} would be invalid as BIOM: '{key}' must be text, and is {source.spec}.")
    if (counts > 1).any():
        raise UsageError(
            f"{output.name} would be invalid as BIOM: '{key}' has '{ids[counts.argmax()]}' more than once.",
            hint="Write .h5ad or .npz, in which names may repeat.",
        )


def _choose_copy(bundle: Bundle, changed: list[str], output: Output) -> str:
    """Return the key of the copy that has been through every step. Only a selection reaches both."""
    computed = [key for key in changed if bundle.variables[key].computed]
    if len(computed) == 2 and _digest(bundle.arrays[_BY_ROW]) != _digest(bundle.arrays[_BY_COLUMN]):
        raise UsageError(
            f"{output.name} holds one table, but steps have made '{_BY_ROW}' and '{_BY_COLUMN}' differ.",
            hint="Apply every step to the same one.",
        )
    return (computed or changed)[0]


def _digest(table: Source) -> list[bytes]:
    """Return hashes of the positions and values other than zero, whatever the layout and dtype."""
    import hashlib  # every HDF5 command loads this module

    hashes = [hashlib.sha256() for _ in range(3)]
    for block in all_as(Coo, host_blocks(to_canonical(to_coo(table), DuplicateMerger()))):
        entries = block.entries(block.data != 0)
        for each, column in zip(hashes, (*entries.coords, entries.data), strict=True):
            each.update(column.astype(np.complex128).tobytes())
    return [each.digest() for each in hashes]


def _is_untouched(bundle: Bundle, key: str) -> bool:
    """Return whether it is the table that was read at this key, and not one from elsewhere."""
    stored = find_record(bundle, _StoredTables)
    return stored is not None and stored_parts(bundle.arrays[key], SPARSE_PARTS).get("data") is stored.values[key]


DIALECT = Dialect(
    _NAME,
    _recognises,
    _read,
    _store,
    _check,
    (".biom",),
    ("format-url", "format-version", "nnz", "shape"),
    typical_members=("observation",),
)
