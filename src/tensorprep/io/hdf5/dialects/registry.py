"""The dialects of HDF5, and which one an output gets."""

from __future__ import annotations

from functools import cache

from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import is_whole
from tensorprep.io.tree.dialects import Dialect, Dialects, check_dialect
from tensorprep.model.bundle import Bundle
from tensorprep.model.lazy import import_name

_DIALECTS = (
    "anndata:DIALECT",
    "binsparse:DIALECT",
    "biom:DIALECT",
    "loom:DIALECT",
    "matlab:DIALECT",
    "netcdf:DIALECT",
    "pytables:PANDAS",
    "tenx:DIALECT",
    "keras:DIALECT",
    "pytables:PYTABLES",
)


@cache
def dialects() -> Dialects:
    found: list[Dialect] = [import_name(f"io.hdf5.dialects.{reference}") for reference in _DIALECTS]
    return {dialect.name: dialect for dialect in found}


def dialect_of(bundle: Bundle) -> Dialect | None:
    """Return the dialect of the file that it was read from, if HDF5 has it."""
    return dialects().get(bundle.encoding.dialect or "")


def output_dialect(bundle: Bundle, output: Output) -> Dialect | None:
    """Return the dialect that the output's name asks for, or else the input's while the arrays still fit it."""
    own = dialect_of(bundle)
    if own and (not is_whole(bundle, own.name) or bundle.origin.lower().endswith(own.extensions)):
        own = None
    dialect = next((each for each in dialects().values() if output.name.lower().endswith(each.extensions)), own)
    return dialect and check_dialect(bundle, output, dialect, "HDF5")
