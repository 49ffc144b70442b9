"""Where AnnData keeps what."""

from __future__ import annotations

from tensorprep.io.hdf5.axes import CELLS, GENES
from tensorprep.model.bundle import Places

NAME = "AnnData"
RAW_GENES = "raw genes"
PLACES: Places = {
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
TABLE_ATTRIBUTES = ("_index", "column-order")


def has_place(key: str) -> bool:
    groups = ("uns", *(place for place in PLACES if place not in MATRICES))
    return key in MATRICES or key.startswith(tuple(f"{group}/" for group in groups))
