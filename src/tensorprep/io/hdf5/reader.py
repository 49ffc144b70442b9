"""An HDF5 file as a bundle: what is stored, then what its dialect means by it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import h5py

from tensorprep.io.hdf5.dialects.registry import dialect_of, dialects
from tensorprep.io.hdf5.encoding import GroupAlias, Hdf5Encoding
from tensorprep.io.hdf5.nodes import HDF5_ERRORS, Hdf5File
from tensorprep.io.hdf5.scan import scan
from tensorprep.io.labels import NAME as LABELS
from tensorprep.io.registry import MANY_MEMBERS
from tensorprep.io.storage.input_file import InputFile, open_file
from tensorprep.io.tree.conventions import SoftLink, link_target
from tensorprep.io.tree.dialects import interpret
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError
from tensorprep.model.variable import Opaque

_MAX_HOPS = 16
"""HDF5's own limit on a chain of links."""


def read_hdf5(file: InputFile) -> Bundle:
    with _open_errors():
        return _interpret(scan(_open(file)))


def read_hdf5_key(file: InputFile, key: str) -> Bundle | None:
    """Return only what lies at `key`, if the file has very many members and none gives another its meaning."""
    with _open_errors():
        opened = _open(file)
        if not _has_many_members(opened.open()):
            return None
        stored = scan(opened, key)
        if stored.opaque or not (key in stored.arrays or key in stored.groups) or _may_have_dialect(stored):
            return None
        bundle = _interpret(stored)
    return None if bundle.opaque or dialect_of(bundle) else bundle


def _has_many_members(root: h5py.File) -> bool:
    visited = count(1)
    try:
        return bool(root.id.links.visit(lambda _: next(visited) > MANY_MEMBERS or None))
    except HDF5_ERRORS:  # a full scan says what is damaged
        return False


def _may_have_dialect(part: Bundle) -> bool:
    """Return whether the groups and attributes of a part of a file suggest that the rest matters to it."""
    if any(LABELS in attrs or "DIMENSION_LIST" in attrs for attrs in part.attrs.values()):
        return True
    names = [name.encode() for dialect in dialects().values() for name in dialect.typical_members]
    groups = Hdf5Encoding.of(part).group_handles.values()
    return any(group.open().id.links.exists(name) for group in groups for name in names)


def _interpret(stored: Bundle) -> Bundle:
    bundle = interpret(stored, dialects())
    return bundle.with_fields(data=_resolve_all_links(bundle))


@contextmanager
def _open_errors() -> Iterator[None]:
    try:
        yield
    except HDF5_ERRORS as error:
        raise FileError(f"HDF5 cannot open it: {error}.") from error


def _open(file: InputFile) -> Hdf5File:
    try:
        return Hdf5File(file)
    except FileError:  # another job has just replaced it
        if not file.is_local:
            raise
        return Hdf5File(open_file(file.name))


def _resolve_all_links(bundle: Bundle) -> dict[str, Opaque]:
    """Return the links that lead to an array or a group, with its key. No link is followed out of the file."""
    links = {
        key: link_target(key, member.handle.path)
        for key, member in bundle.opaque.items()
        if isinstance(member.handle, SoftLink | GroupAlias)
    }
    targets = {key: _resolve_links(key, links) for key in links}
    found = {key: target for key, target in targets.items() if target in bundle.arrays or target in bundle.groups}
    return {key: bundle.opaque[key]._replace(link=target) for key, target in found.items()}


def _resolve_links(path: str, links: dict[str, str]) -> str:
    for _ in range(_MAX_HOPS):
        steps = path.split("/")
        starts = ("/".join(steps[:depth]) for depth in range(1, len(steps) + 1))
        link = next((start for start in starts if start in links), None)
        if link is None:
            break
        path = (links[link] + path.removeprefix(link)).lstrip("/")
    return path
