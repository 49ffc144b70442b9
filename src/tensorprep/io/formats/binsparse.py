"""Binsparse in HDF5. It is read as a dialect of HDF5."""

from __future__ import annotations

from tensorprep.io.format import Format, Output
from tensorprep.model.bundle import Bundle


def _check(bundle: Bundle) -> None:
    from tensorprep.io.hdf5.dialects.binsparse import DIALECT

    DIALECT.check(bundle)


def _write(bundle: Bundle, output: Output) -> None:
    from tensorprep.io.hdf5.dialects.binsparse import DIALECT
    from tensorprep.io.hdf5.writer import write_hdf5

    write_hdf5(bundle, output, DIALECT)


FORMAT = Format("binsparse", (".bsp.h5",), write=_write, check=_check, named=False)
