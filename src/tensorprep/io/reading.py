"""Turns addresses into bundles, opening each file once."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import lru_cache

from tensorprep.io.address import Address, is_file
from tensorprep.io.registry import covers_key, read_input, read_table
from tensorprep.io.storage.input_file import open_input
from tensorprep.io.storage.tracking import per_run
from tensorprep.model.bundle import Bundle, with_details
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import error_context
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.table import TableOptions

_shared_spec = lru_cache(256)(Spec)
_tables: Callable[[], dict[tuple[str, TableOptions], Bundle]] = per_run(dict)


class Reader:
    """Reads addresses, and keeps each file's bundle for the next address in it."""

    def __init__(self, known: dict[str, Bundle] | None = None) -> None:
        self.known = dict(known or {})
        """By real path. A pipeline also enters here what it will have saved by the time it is read."""

    def exists(self, path: str) -> bool:
        return is_file(path) or real_path(path) in self.known

    def bundle(self, address: Address) -> Bundle:
        with error_context("standard input" if address.path == "-" else address.path):
            path = real_path(address.path)
            if path not in self.known:
                self.known[path] = read_input(open_input(address.path), address.key).replace(origin=address.path)
            elif not covers_key(self.known[path], address.key):
                self.known[path] = read_input(open_input(address.path)).replace(origin=address.path)
            return self.known[path] if address.key is None else _read_at(self.known[path], address.key)

    def table(self, address: Address, options: TableOptions) -> Bundle:
        """Return a table's columns. The address's key, if it has one, picks one of them."""
        if address.key is not None:
            options = options._replace(columns=(address.key,))
        tables = _tables()
        key = real_path(address.path), options
        if key not in tables:
            with error_context("standard input" if address.path == "-" else address.path):
                tables[key] = read_table(open_input(address.path), options).replace(origin=address.path)
        return tables[key]


def _read_at(whole: Bundle, key: str) -> Bundle:
    """Return what `key` addresses in a file: one of its views, a key within that, or else one of its own."""
    for name, read_view in whole.views.items():
        if key == name or (key.startswith(f"{name}/") and not whole.has(key)):
            view = with_details(read_view(), view=name).replace(origin=whole.origin)
            return view if key == name else view.at(key.removeprefix(name))
    return whole.at(key)


def real_path(path: str) -> str:
    """Return the same text for every spelling of a path."""
    return path if path == "-" else os.path.realpath(path)


def dense_spec(shape: Shape, dtype: DType) -> Spec:
    """Return the spec of a stored dense array. Those that are alike share one, since a file may have very many."""
    if dtype.metadata or dtype.names:  # dtypes that differ only in metadata are equal
        return Spec("dense", shape, dtype)
    return _shared_spec("dense", shape, dtype)
