"""AnnData in HDF5. The `h5ad` format asks for it; a `.h5` output keeps it while the arrays still have their names."""

from __future__ import annotations

from tensorprep.io.anndata.dialect import ANNDATA
from tensorprep.model.bundle import Bundle


def _read(bundle: Bundle) -> Bundle:
    return ANNDATA.read(bundle.replace(encoding=bundle.encoding.replace(format="h5ad")))


DIALECT = ANNDATA._replace(read=_read)
