"""Turns addresses into bundles, opening each file once."""

from __future__ import annotations

import os

from tensorprep.io.address import Address, is_file
from tensorprep.io.format import read_file
from tensorprep.io.input_file import open_input
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import about


class Reader:
    def __init__(self, known: dict[str, Bundle] | None = None) -> None:
        self.known = dict(known or {})
        """By real path. A pipeline also enters here what it will have saved by the time it is read."""

    def exists(self, path: str) -> bool:
        return is_file(path) or identity(path) in self.known

    def bundle(self, address: Address) -> Bundle:
        with about("standard input" if address.path == "-" else address.path):
            path = identity(address.path)
            if path not in self.known:
                self.known[path] = read_file(open_input(address.path)).but(origin=address.path)
            return self.known[path] if address.key is None else self.known[path].at(address.key)


def identity(path: str) -> str:
    """The same text for every spelling of a path."""
    return path if path == "-" else os.path.realpath(path)
