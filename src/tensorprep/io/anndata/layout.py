"""Where AnnData keeps what."""

from __future__ import annotations

from collections.abc import Mapping

from tensorprep.io.tree.conventions import CELLS, GENES
from tensorprep.model.attributes import Attributes, read_text_list_attribute
from tensorprep.model.bundle import Bundle, DefaultDims

NAME = "AnnData"
RAW_GENES = "raw genes"
DEFAULT_DIMS: DefaultDims = {
    "X": (CELLS, GENES),
    "layers": (CELLS, GENES),
    "obs": (CELLS,),
    "obsm": (CELLS,),
    "obsp": (CELLS, CELLS),
    "var": (GENES,),
    "varm": (GENES,),
    "varp": (GENES, GENES),
    "raw/X": (CELLS, RAW_GENES),
    "raw/var": (RAW_GENES,),
    "raw/varm": (RAW_GENES,),
}
MATRICES = ("X", "raw/X")
TABLES = {CELLS: "obs", GENES: "var", RAW_GENES: "raw/var"}
"""The data frame whose index names each axis."""
ENCODING = ("encoding-type", "encoding-version")
NULL = "null"
"""The encoding of None."""
NULLABLE = "tensorprep-nullable"
"""Our attribute on floats in which NaN is a missing value. AnnData has no encoding that says so."""
REFERS_TO = "tensorprep-refers-to"
"""Our attribute on a matrix of positions, which names their axis."""
TABLE_ATTRIBUTES = ("_index", "column-order")
_SCANPY_KEYS = {
    "barcodes": "obs/_index",
    "features/name": "var/_index",
    "features/id": "var/gene_ids",
    "features/feature_type": "var/feature_types",
    "gene_names": "var/_index",
    "genes": "var/gene_ids",
}
_SCANPY_PROBE_KEYS = {**_SCANPY_KEYS, "features/gene_id": "var/gene_ids", "features/id": "var/probe_ids"}


class OldVersion:
    """The record of a file in an encoding from before AnnData 0.8."""


def scanpy_keys(bundle: Bundle) -> dict[str, str]:
    """Return the keys that scanpy gives to the columns of a 10x matrix, or nothing for other bundles."""
    if not any(key.partition("/")[2] in _SCANPY_KEYS for key in bundle.indexes.values()):
        return {}
    columns = {key: key.partition("/")[2] for key in bundle.arrays}
    known = _SCANPY_PROBE_KEYS if "features/gene_id" in columns.values() else _SCANPY_KEYS
    return {key: known[name] for key, name in columns.items() if name in known}


def declared_columns(attrs: Attributes) -> list[str]:
    """Return the index and the columns that a data frame lists. A name may have slashes in it."""
    return [name for each in TABLE_ATTRIBUTES for name in read_text_list_attribute(attrs, each)]


def table_of(key: str, attrs: Mapping[str, Attributes]) -> str | None:
    """Return the path of the data frame that lists `key` as a column whose name has a slash."""
    steps = key.split("/")
    for depth in range(1, len(steps) - 1):
        table = "/".join(steps[:depth])
        if "/".join(steps[depth:]) in declared_columns(attrs.get(table, {})):
            return table
    return None


def is_anndata_key(key: str) -> bool:
    """Return whether AnnData can have an array at this key."""
    groups = ("uns", *(path for path in DEFAULT_DIMS if path not in MATRICES))
    return key in MATRICES or key.startswith(tuple(f"{group}/" for group in groups))
