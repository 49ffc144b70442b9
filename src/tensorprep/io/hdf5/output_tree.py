"""The groups and links of an HDF5 file being written. Two names stay one object only while they hold the same."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import Self

import h5py

from tensorprep.engine.runtime.context import note_each
from tensorprep.io.hdf5.attributes import StoredAttribute
from tensorprep.io.hdf5.dataset import stored_node
from tensorprep.io.hdf5.encoding import Hdf5Encoding
from tensorprep.io.hdf5.nodes import Node, ObjectId
from tensorprep.io.hdf5.output_file import abandon_file, create_file, finish_file, group_properties, trim_cache
from tensorprep.io.tree.conventions import SoftLink, link_target
from tensorprep.io.writing import stored_parts
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import SPARSE_PARTS, Source
from tensorprep.model.variable import Opaque, Variable

_LARGE_ATTRIBUTE = 60_000
"""The oldest file layout, which every reader opens, has no room for an attribute of 64 KiB."""
_MANY_MEMBERS = 10_000
"""That layout also keeps a group's names in one block, which would be written anew each time the cache is trimmed."""


class OutputTree:
    def __init__(self, path: str, bundle: Bundle) -> None:
        encoding = Hdf5Encoding.of(bundle)
        self._path, self._user_block = path, encoding.user_block
        self._track_order, self._input_keys = encoding.track_order, encoding.keys
        self._input_ids = {key: address for address, key in encoding.keys.items()}
        self._copies: dict[ObjectId, str] = {}
        self._moved_in: set[str] = set()
        """The keys at which another of the input's datasets is written."""
        self.written = {""}
        """The keys of groups and datasets, without those of links."""
        has_large_attribute = max(_attribute_sizes(bundle), default=0) > _LARGE_ATTRIBUTE
        newer_layout = has_large_attribute or len(bundle.arrays) > _MANY_MEMBERS
        self.file = create_file(path, len(self._user_block), self._track_order, newer_layout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            abandon_file(self.file)
            return
        finish_file(self.file)
        if self._user_block:
            with open(self._path, "r+b") as file:
                file.write(self._user_block)

    def group(self, path: str) -> h5py.Group:
        if path not in self.written:
            properties = group_properties(h5py.h5p.GROUP_CREATE, self._track_order)
            parent, name = self.place(path)
            h5py.h5g.create(parent.id, name.encode(), gcpl=properties)
            self.written.add(path)
        return h5py.Group(h5py.h5g.open(self.file.id, f"/{path}".encode()))

    def place(self, key: str) -> tuple[h5py.Group, str]:
        """Return the group that holds `key`, and its name there."""
        trim_cache(self.file)
        parent, name = posixpath.split(key)
        return self.group(parent), name

    def record_written(self, key: str, original: Node | None) -> None:
        self.written.add(key)
        if original is not None:
            self._copies.setdefault(original.id, key)
            if self._input_ids.get(key, original.id) != original.id:
                self._moved_in.add(key)

    def link(self, key: str, target: object) -> None:
        group, name = self.place(key)
        group[name] = target

    def link_to_copy(self, key: str, original: Node) -> bool:
        """Make `key` a hard link if `original` had several names and is written under another. Return whether so."""
        first = self._copies.get(original.id)
        if first is None or h5py.h5g.get_objinfo(original.open().id).nlink < 2:
            return False
        self.link(key, self.file[first])
        return True

    def retarget(self, key: str, link: SoftLink) -> str:
        """Return the path of what a soft link led to, which may have been renamed. Refuse if that is gone."""
        target = link_target(key, link.path)
        if target not in self._input_ids:
            return link.path
        copy = self._copies.get(self._input_ids[target])
        is_there = f"/{target}" in self.file
        if copy is not None and (not is_there or target in self._moved_in):
            return f"/{copy}"
        if not is_there:
            raise UsageError(
                f"'{key}' is a link to '{target}', which is gone.", hint=f"Leave it out too, with drop {key}."
            )
        return link.path

    def redirect(self, owner: Node, reference: h5py.Reference) -> h5py.Reference:
        """Return a reference to the copy of what was referred to, or else to what has taken its key."""
        file = owner.open().file
        address = owner.file.identify(file[reference])
        key = self._copies.get(address) or self._input_keys[address]
        if key not in self.written:
            raise KeyError(key)
        target = self.file[key or "/"]
        if not isinstance(reference, h5py.RegionReference):
            return target.ref
        if address not in self._copies:  # the region may mean other values now
            raise KeyError(key)
        return h5py.h5r.create(target.id, b".", h5py.h5r.DATASET_REGION, h5py.h5r.get_region(reference, file.id))


def _attribute_sizes(bundle: Bundle) -> Iterator[int]:
    for attrs in bundle.attrs.values():
        for value in attrs.values():
            if isinstance(value, StoredAttribute):
                yield value.nbytes
            elif isinstance(value, list):
                yield 16 * len(value)


def restore_links(bundle: Bundle) -> Bundle:
    """Return the bundle with a link again in the place of each second name, if both names are untouched."""
    restored = bundle
    for key, link in Hdf5Encoding.of(bundle).aliases.items():
        is_present = key in restored.arrays or key in restored.groups
        if is_present and _describe_contents(bundle, key) == _describe_contents(bundle, link_target(key, link.path)):
            member = Opaque(f"a link to {link.path}", link, holds_values=False)
            restored = restored.without(key).with_variables({key: Variable(member)})
    return restored


def note_changed_links(bundle: Bundle) -> None:
    for key, member in bundle.opaque.items():
        if isinstance(member.handle, SoftLink):
            target = bundle.arrays.get(link_target(key, member.handle.path))
            if target and _stored_at(target) is None:
                note_each("these links now lead to the new values: {}.", key)


def _describe_contents(bundle: Bundle, key: str) -> dict[tuple[str, str], object]:
    """Return what lies at and under `key`, in a form that is equal for two names of one untouched object."""
    inside = bundle.only(lambda name: name == key or name.startswith(f"{key}/"))
    contents: dict[tuple[str, str], object] = {}
    for name, source in inside.arrays.items():
        contents["array", name.removeprefix(key)] = _stored_at(source) or source
    for name, member in inside.opaque.items():
        contents["opaque", name.removeprefix(key)] = member.reason
    for name, attrs in inside.attrs.items():
        if name.startswith(key):  # the others are the groups above it
            contents["attrs", name.removeprefix(key)] = set(attrs)
    return contents


def _stored_at(source: Source) -> object:
    """Return where an untouched array lies in its file, or None for any other."""
    if node := stored_node(source):
        return node.id
    parts = [_stored_at(part) for part in stored_parts(source, SPARSE_PARTS).values()]
    return (source.spec.layout, source.shape, parts) if parts and all(parts) else None
