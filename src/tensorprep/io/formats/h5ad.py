"""AnnData's `.h5ad`. It is read as a dialect of HDF5."""

from __future__ import annotations

from tensorprep.io.format import Format, Output
from tensorprep.model.bundle import Bundle


def _check(bundle: Bundle) -> None:
    from tensorprep.io.hdf5.anndata.placement import check_anndata

    check_anndata(bundle)


def _write(bundle: Bundle, output: Output) -> None:
    from tensorprep.io.hdf5.dialects.anndata import DIALECT
    from tensorprep.io.hdf5.writer import write_hdf5

    write_hdf5(bundle, output, DIALECT)


FORMAT = Format("h5ad", (".h5ad",), write=_write, check=_check)
