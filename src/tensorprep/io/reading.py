"""Turns addresses into bundles, opening each file once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache

from tensorprep.io.address import Address
from tensorprep.io.packing import unpack
from tensorprep.io.registry import read_input, read_table
from tensorprep.io.storage.input_file import open_input
from tensorprep.io.storage.paths import is_file, real_path
from tensorprep.io.storage.tracking import per_run, raise_failed_reads
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.table import TableOptions

_shared_spec = lru_cache(256)(Spec)
_tables: Callable[[], dict[tuple[tuple[str, ...], TableOptions], Bundle]] = per_run(dict)


class Reader:
    """Reads addresses, and keeps each file's bundle for the next address in it."""

    def __init__(self, known: dict[str, Bundle] | None = None) -> None:
        self.known = dict(known or {})
        """By real path. A pipeline also enters here what it will have saved by the time it is read."""

    def exists(self, path: str) -> bool:
        return is_file(path) or real_path(path) in self.known

    def bundle(self, address: Address) -> Bundle:
        whole = self.whole(address)
        with error_context(_describe(address)), raise_failed_reads():
            return whole if address.key is None else _read_at(whole, address.key)

    def whole(self, address: Address) -> Bundle:
        """Return the file at the address, or as much of it as the address's key needs."""
        path = real_path(address.path)
        if path not in self.known or self.known[path].encoding.only_key not in (None, address.key):
            with error_context(_describe(address)), raise_failed_reads():
                stored = read_input(open_input(address.path), None if path in self.known else address.key)
                self.known[path] = unpack(stored.replace(origin=address.path))
        return self.known[path]

    def table(self, addresses: Sequence[Address], options: TableOptions) -> Bundle:
        """Return the columns of the table that these files make. A key, which all must share, picks one column."""
        first = addresses[0]
        if other := next((each for each in addresses if each.key != first.key), None):
            raise UsageError(f"{first} and {other} name different columns.", hint="Choose them with --columns.")
        if first.key is not None:
            options = options._replace(columns=(first.key,))
        tables = _tables()
        key = tuple(real_path(each.path) for each in addresses), options
        if key not in tables:
            files = []
            for address in addresses:
                with error_context(_describe(address)):
                    files.append(open_input(address.path))
            with error_context(_describe(first)) if len(files) == 1 else nullcontext(), raise_failed_reads():
                tables[key] = read_table(files, options).replace(origin=first.path)
        return tables[key]


def _describe(address: Address) -> str:
    return "standard input" if address.path == "-" else address.path


def _read_at(whole: Bundle, key: str) -> Bundle:
    """Return what `key` addresses in a file: one of its views, a key within that, or else one of its own."""
    name = key
    while name and name not in whole.views:
        name = name.rpartition("/")[0]
    if not name or (name != key and whole.has(key)):
        return whole.at(key)
    view = unpack(whole.views[name]().replace(origin=whole.origin, view=name))
    return view if key == name else view.at(key.removeprefix(name))


def dense_spec(shape: Shape, dtype: DType) -> Spec:
    """Return the spec of a stored dense array. Those that are alike share one, since a file may have very many."""
    if dtype.metadata or dtype.names:  # dtypes that differ only in metadata are equal
        return Spec("dense", shape, dtype)
    return _shared_spec("dense", shape, dtype)
