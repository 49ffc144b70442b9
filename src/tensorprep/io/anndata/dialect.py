"""AnnData as a dialect of any tree of arrays."""

from __future__ import annotations

from tensorprep.io.anndata.layout import ENCODING, NAME, TABLE_ATTRIBUTES, is_anndata_key
from tensorprep.io.anndata.placement import check_anndata
from tensorprep.io.anndata.reader import read_anndata, recognises
from tensorprep.io.anndata.writer import store_anndata
from tensorprep.io.tree.conventions import CELLS, GENES
from tensorprep.io.tree.dialects import Dialect, refuse_times
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError


def _check(bundle: Bundle) -> None:
    for label in (CELLS, GENES):
        if label not in bundle.indexes:
            raise UsageError(f"the {label} have no names.")
    for key, source in bundle.arrays.items():
        if source.spec.layout in ("coo", "row_sparse"):
            raise UsageError(f"'{key}' is {source.spec.layout}.")
        if not is_anndata_key(key.replace("raw.", "raw/", 1)):
            raise UsageError(f"'{key}' is outside its groups.")
    refuse_times(bundle, NAME)
    check_anndata(bundle)


ANNDATA = Dialect(
    NAME,
    recognises,
    read_anndata,
    store_anndata,
    _check,
    markers=(*ENCODING, *TABLE_ATTRIBUTES),
    typical_members=("obs",),
    has_missing=True,
    has_times=True,
)
