"""Predicts the specs of files that are yet to be written, so that the steps that read them can be checked early.

A prediction serves planning alone: values always come from the written file. It is made only for plain numbers in
formats that give them back as they were. Any other reader is checked once its file exists.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.io.registry import WriteOptions, output_format, plain_format
from tensorprep.io.storage.paths import file_size, real_path
from tensorprep.io.writing import update_keys
from tensorprep.model.bundle import UNNAMED, Bundle, Encoding
from tensorprep.model.source import Planned
from tensorprep.model.variable import Variable

_SPARSE_PARTS = {"indptr", "indices", "coords", "row", "col", "offsets", "format", "shape"}
"""Arrays with these names may be read back as the parts of a sparse one."""


class _Write(NamedTuple):
    address: Address
    bundle: Bundle
    options: WriteOptions


class PendingFiles:
    def __init__(self) -> None:
        self.writes: dict[str, list[_Write]] = {}
        """By real path, what is yet to be written there."""

    def add(self, address: Address, bundle: Bundle, options: WriteOptions) -> None:
        if address.path != "-":
            specs_only = bundle.with_fields(data={key: Planned(source.spec) for key, source in bundle.arrays.items()})
            self.writes.setdefault(real_path(address.path), []).append(_Write(address, specs_only, options))

    def copy(self, paths: Iterable[str]) -> PendingFiles:
        """Return a copy with only these real paths."""
        result = PendingFiles()
        result.writes = {path: list(self.writes[path]) for path in paths if path in self.writes}
        return result

    def predict(self, path: str, key: str | None) -> Bundle | None:
        """Return the specs of the whole file at the real `path`, or None if they, or those at `key`, are uncertain."""
        whole = None
        if self.writes[path][0].address.key is not None and file_size(path):
            whole = Reader().bundle(Address(path))
        for _, writes in groupby(self.writes[path], lambda write: (write.address.key is None, write.options)):
            whole = _apply_writes(whole, list(writes))
            if whole is None:
                return None
        assert whole
        if key not in (None, *whole.arrays) and any(source.spec.sparse for source in whole.arrays.values()):
            return None  # it may be a part of a sparse array
        return whole


def _apply_writes(existing: Bundle | None, writes: list[_Write]) -> Bundle | None:
    """Return the specs of a file after writes with the same options, all to keys or all to the whole file."""
    address, bundle, options = writes[-1]
    format = plain_format(address.path)
    chosen = options.format
    if address.key is not None:
        if existing:
            chosen = chosen or existing.encoding.format
        bundle = update_keys(existing, [(write.address, write.bundle) for write in writes])
    if format is None or output_format(address.path, chosen).name != format or not _is_plain(bundle):
        return None
    arrays = {key: Planned(source.spec) for key, source in bundle.arrays.items()}
    if format == "npy":
        return Bundle({UNNAMED: arrays[bundle.default_key()]}, encoding=Encoding(format))
    if format == "npz" and len(arrays) == 1 and UNNAMED not in arrays and arrays[bundle.default_key()].spec.sparse:
        return None  # SciPy's layout has no place for its key
    variables = {
        key: Variable(
            arrays[key], each.dims, refers_to=each.refers_to, entry_dim=each.entry_dim, standalone=each.standalone
        )
        for key, each in bundle.variables.items()
    }
    return Bundle(
        variables, default_dims=bundle.default_dims, defines_axes=bundle.defines_axes, encoding=Encoding(format)
    )


def _is_plain(bundle: Bundle) -> bool:
    """Return whether the bundle holds numbers, and nothing that a reader might interpret."""
    if len(bundle.arrays) < len(bundle.variables) or bundle.indexes or bundle.main or any(bundle.attrs.values()):
        return False
    if bundle.encoding.dialect or any(each.columns or each.packed for each in bundle.variables.values()):
        return False
    return all(
        source.spec.numeric and not source.spec.nullable and key.rpartition("/")[2] not in _SPARSE_PARTS
        for key, source in bundle.arrays.items()
    )
