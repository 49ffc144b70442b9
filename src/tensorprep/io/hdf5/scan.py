"""Every dataset as a dense array, with every attribute and link. One unreadable member never hides the others."""

from __future__ import annotations

import os
import posixpath

import h5py

from tensorprep.engine.runtime.context import runtime
from tensorprep.io.hdf5.attributes import list_attributes
from tensorprep.io.hdf5.chunks import filters_of
from tensorprep.io.hdf5.dataset import has_only_text_objects, open_dataset
from tensorprep.io.hdf5.encoding import GroupAlias, Hdf5Encoding
from tensorprep.io.hdf5.guards import count_surplus_bytes, require_sound_heaps, require_sound_type
from tensorprep.io.hdf5.nodes import HDF5_ERRORS, Hdf5File, Node, ObjectId, decode_name
from tensorprep.io.storage.tracking import record_unread
from tensorprep.io.tree.conventions import SoftLink, link_target
from tensorprep.model.attributes import Attributes
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import FileError
from tensorprep.model.lazy import lazy
from tensorprep.model.source import Source
from tensorprep.model.spec import MAX_RANK
from tensorprep.model.text import ERRORS
from tensorprep.model.variable import Opaque, Variable

_MAX_DEPTH = 64
_MAX_ALIASES = 2_000
"""Groups that each link twice to the next have more names than could ever be listed."""
_ALIGNED_GROUPS = ({"obs", "var"}, {"row_attrs", "col_attrs"})
"""AnnData and loom, whose readers take a link for an array in its own right."""
_EARLY_INDEXES, _LARGE_BYTES = 4, 8 << 20
"""Of a remote file's first large datasets, the indexes of chunks are fetched in the hope that they will be read."""
_NEEDS_FLAG = "which needs --follow-external"


def scan(file: Hdf5File, key: str = "") -> Bundle:
    """Return the file as it is stored. Given a `key`, list only what lies at or under it, and the groups above."""
    root = file.open()
    require_sound_heaps(root, file.input)
    if surplus := count_surplus_bytes(root, file.input):
        record_unread(file.input, f"{surplus:,} bytes after the end of its HDF5 data")
    found = _Scan(file, key)
    if any(groups <= found.groups.keys() | found.variables.keys() for groups in _ALIGNED_GROUPS):
        found.follow_soft_links()
    encoding = Hdf5Encoding(
        "h5",
        found.is_compressed,
        group_handles=found.group_nodes,
        user_block=file.input.bytes_at(0, root.userblock_size),
        keys=found.keys,
        aliases=found.aliases,
        track_order=bool(root["/"].id.get_create_plist().get_link_creation_order()),
    )
    return Bundle(found.variables, found.groups, encoding=encoding, origin=file.input.name)


class _Scan:
    def __init__(self, file: Hdf5File, wanted_key: str) -> None:
        self.variables: dict[str, Variable] = {}
        self.groups: dict[str, Attributes] = {}
        self.group_nodes: dict[str, Node] = {}
        self.keys: dict[ObjectId, str] = {}
        self.aliases: dict[str, GroupAlias | SoftLink] = {}
        self._soft_links: dict[str, SoftLink] = {}
        self.is_compressed = False
        self._file, self._wanted_key = file, wanted_key
        self._follows_external = runtime().settings.follow_external and file.input.is_local
        self._why_not_followed = _NEEDS_FLAG if file.input.is_local else "which is never followed from a URL"
        self._early_indexes = _EARLY_INDEXES if file.input.stays_open and not file.input.is_local else 0
        self._open_groups: list[ObjectId] = []
        self._alias_count = 0
        self._add_item(file.open_member(b"/"), b"/", "")

    def follow_soft_links(self) -> None:
        """List what they lead to. Only keys are followed, so no link leaves the file."""
        while links := self._followable_links():
            for key, link in links.items():
                del self.variables[key], self._soft_links[key]
                path = f"/{link_target(key, link.path)}".encode()
                self._add_item(self._file.open_member(path), path, key)
                self.aliases[key] = link

    def _followable_links(self) -> dict[str, SoftLink]:
        return {key: link for key, link in self._soft_links.items() if self._can_follow(key, link)}

    def _can_follow(self, key: str, link: SoftLink) -> bool:
        if self._alias_count > _MAX_ALIASES:
            return False
        target = link_target(key, link.path)
        is_circle = not target or key.startswith(f"{target}/")
        is_array = target in self.variables and isinstance(self.variables[target].data, Source)
        return (is_array or target in self.groups) and not is_circle

    def _add_item(self, item: h5py.HLObject, path: bytes, key: str) -> None:
        node = Node(self._file, path, self._file.identify(item))
        first = self.keys.setdefault(node.id, key)
        self._alias_count += first != key
        if isinstance(item, h5py.Group) and first != key:
            if node.id in self._open_groups or self._alias_count > _MAX_ALIASES:
                alias = GroupAlias(f"/{first}")
                self.variables[key] = Variable(Opaque(f"a link to /{first}", alias, holds_values=False))
                return
            self.aliases[key] = GroupAlias(f"/{first}")
        attrs = list_attributes(node, item)
        if isinstance(item, h5py.Dataset):
            self.variables[key] = Variable(self._open_dataset(item, node), attrs=attrs)
        elif not isinstance(item, h5py.Group):
            self.variables[key] = Variable(Opaque("a named type", node, holds_values=False), attrs=attrs)
        elif key.count("/") >= _MAX_DEPTH:
            self.variables[key] = Variable(Opaque(f"a group more than {_MAX_DEPTH} levels deep"), attrs=attrs)
        else:
            self.groups[key], self.group_nodes[key] = attrs, node
            self._add_members(item, node, key)

    def _add_members(self, group: h5py.Group, node: Node, group_key: str) -> None:
        self._open_groups.append(node.id)
        for name in self._list_names(group, group_key):
            key = f"{group_key}/{decode_name(name)}".lstrip("/")
            try:
                self._add_link(group, name, posixpath.join(node.path, name), key)
            except (*HDF5_ERRORS, FileError) as error:
                self.groups.pop(key, None)
                self.variables[key] = Variable(Opaque(f"damaged ({error})", damaged=True))
        self._open_groups.pop()

    def _list_names(self, group: h5py.Group, group_key: str) -> list[bytes]:
        prefix = f"{group_key}/".lstrip("/")
        if self._wanted_key and self._wanted_key.startswith(prefix):
            return [self._wanted_key.removeprefix(prefix).partition("/")[0].encode(errors=ERRORS)]
        # Iterating over a group asks for each name by its number, which in some layouts takes quadratic time.
        names: list[bytes] = []
        is_ordered = group.id.get_create_plist().get_link_creation_order()
        group.id.links.iterate(names.append, idx_type=h5py.h5.INDEX_CRT_ORDER if is_ordered else h5py.h5.INDEX_NAME)
        return names

    def _add_link(self, group: h5py.Group, name: bytes, path: bytes, key: str) -> None:
        links = group.id.links
        kind = links.get_info(name).type
        if kind == h5py.h5l.TYPE_SOFT:
            link = self._soft_links[key] = SoftLink(decode_name(links.get_val(name)))
            self.variables[key] = Variable(Opaque(f"a link to {link.path}", link, holds_values=False))
            return
        if kind == h5py.h5l.TYPE_EXTERNAL and (not self._follows_external or group.get(name) is None):
            external = h5py.ExternalLink(*map(decode_name, links.get_val(name)))
            problem = "which cannot be opened" if self._follows_external else self._why_not_followed
            reason = f"a link to {external.filename}:{external.path}, {problem}"
            self.variables[key] = Variable(Opaque(reason, external))
            return
        self._add_item(self._file.open_member(name, group), path, key)

    def _open_dataset(self, dataset: h5py.Dataset, node: Node) -> Source | Opaque:
        require_sound_type(dataset.id.get_type())
        # Even the shape of a virtual dataset may come from other files.
        if is_stored_elsewhere(dataset) and not self._follows_external:
            return Opaque(f"stored in other files, {self._why_not_followed}", node)
        if reason := _why_unreadable(dataset):
            return Opaque(reason, node, dataset.shape, holds_values=dataset.shape is not None)
        self.is_compressed = self.is_compressed or bool(filters_of(dataset))
        if self._early_indexes and dataset.chunks and dataset.nbytes > _LARGE_BYTES:
            self._early_indexes -= 1
            lazy("io.hdf5.remote:fetch_chunk_index")(self._file.input, node.id[1])
        return open_dataset(node, dataset)


def is_stored_elsewhere(dataset: h5py.Dataset) -> bool:
    return bool(dataset.is_virtual or dataset.external)


def _why_unreadable(dataset: h5py.Dataset) -> str | None:
    if dataset.shape is None:
        return "a dataset without a shape"
    try:
        dtype = dataset.dtype
    except HDF5_ERRORS:
        return "of a type that NumPy does not have"
    if not has_only_text_objects(dtype):
        return "made of references or ragged lists"
    if len(dataset.shape + dtype.shape) > MAX_RANK:
        return f"an array of more than {MAX_RANK} axes"
    if not all(map(h5py.h5z.filter_avail, filters_of(dataset))):
        import hdf5plugin  # noqa: F401  # registers its filters
    missing = [code for code in filters_of(dataset) if not h5py.h5z.filter_avail(code)]
    if missing:
        return f"compressed by HDF5 filter {missing[0]}, for which there is no plugin"
    return _find_missing_source(dataset) if dataset.is_virtual else None


def _find_missing_source(dataset: h5py.Dataset) -> str | None:
    """Say which file of a virtual dataset is gone, if any. HDF5 would read its part as fill values."""
    folder = os.path.dirname(dataset.file.filename)
    for name in (source.file_name for source in dataset.virtual_sources()):
        candidates = (name, os.path.join(folder, name), os.path.join(folder, os.path.basename(name)))
        if name != "." and "%" not in name and not any(map(os.path.exists, candidates)):
            return f"stored in {name}, which is missing"
    return None
