"""Every dataset as a dense array, with every attribute and link. One unreadable member never hides the others."""

from __future__ import annotations

import os
import posixpath
from typing import Any, NamedTuple

import h5py

from tensorprep.engine.runtime.context import runtime
from tensorprep.io.hdf5.attributes import attributes_of, name_text
from tensorprep.io.hdf5.chunks import filters_of
from tensorprep.io.hdf5.dataset import HDF5_ERRORS, Hdf5Array, TextRecords, has_only_text_objects
from tensorprep.io.hdf5.guards import count_surplus_bytes, require_sound_heaps, require_sound_type
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.storage.tracking import record_unread
from tensorprep.model.bundle import Bundle, Conventions, Opaque
from tensorprep.model.source import Access, Source
from tensorprep.model.spec import MAX_RANK

_DEEPEST = 64
_MAX_RELISTED = 2_000
"""Groups that each link twice to the next have more names than could ever be listed."""
_ALIGNED_GROUPS = ({"obs", "var"}, {"row_attrs", "col_attrs"})
"""AnnData and loom, whose readers take a link for an array in its own right."""
_NEEDS_FLAG = "which needs --follow-external"


class GroupAlias(NamedTuple):
    """A second hard link to a group."""

    path: str


def link_target(key: str, path: str) -> str:
    """The key that the link at `key` names. Its path may be relative."""
    return posixpath.normpath(posixpath.join("/", posixpath.dirname(key), path)).strip("/")


def address_of(item: h5py.HLObject) -> object:
    """The same for every name of one object."""
    status = h5py.h5g.get_objinfo(item.id)
    return status.fileno, status.objno


def scan(root: h5py.File, file: InputFile) -> Bundle:
    require_sound_heaps(root, file)
    if surplus := count_surplus_bytes(root, file):
        record_unread(file, f"{surplus:,} bytes after the end of its HDF5 data")
    found = _Scan(root, file)
    if any(groups <= found.attrs.keys() for groups in _ALIGNED_GROUPS):
        found.follow_soft_links()
    details = {
        "paths": found.paths,
        "relisted": found.relisted,
        "user_block": file.bytes_at(0, root.userblock_size),
        "track_order": bool(root["/"].id.get_create_plist().get_link_creation_order()),
    }
    compressed = any(source.access is Access.SKIP for source in found.arrays.values())
    return Bundle(
        found.arrays,
        found.opaque,
        attrs=found.attrs,
        conventions=Conventions("h5", compressed, details),
        origin=file.name,
    )


class _Scan:
    def __init__(self, root: h5py.File, file: InputFile) -> None:
        self.arrays: dict[str, Source] = {}
        self.opaque: dict[str, Opaque] = {}
        self.attrs: dict[str, dict[str, Any]] = {}
        self.paths: dict[object, str] = {}
        """The first key of each object, by its address."""
        self.relisted: dict[str, GroupAlias | h5py.SoftLink] = {}
        """The links that are listed as what they lead to, so that an op can change one name and not the other."""
        self._open_groups: list[object] = []
        self._repeats = 0
        self._root, self._file = root, file
        # The path may have been replaced since it was first opened, so bytes come from HDF5's own descriptor.
        if file.path:
            own = runtime().resources.enter_context(open(os.dup(root.id.get_vfd_handle()), "rb", buffering=0))  # noqa: SIM115
            self._file = InputFile(own, file.name)
        self._item(root["/"], "")

    def follow_soft_links(self) -> None:
        """List what they lead to. Only keys are followed, so no link leaves the file."""
        while links := self._followable_links():
            for key, link in links.items():
                del self.opaque[key]
                self._item(self._root[link_target(key, link.path)], key)
                self.relisted[key] = link

    def _followable_links(self) -> dict[str, h5py.SoftLink]:
        links = {key: each.handle for key, each in self.opaque.items() if isinstance(each.handle, h5py.SoftLink)}
        return {key: link for key, link in links.items() if self._can_follow(key, link)}

    def _can_follow(self, key: str, link: h5py.SoftLink) -> bool:
        if self._repeats > _MAX_RELISTED:
            return False
        target = link_target(key, link.path)
        is_circle = not target or key.startswith(f"{target}/")
        return target in self.attrs and target not in self.opaque and not is_circle

    def _member(self, group: h5py.Group, name: bytes, key: str) -> None:
        links = group.id.links
        kind = links.get_info(name).type
        if kind == h5py.h5l.TYPE_SOFT:
            link = h5py.SoftLink(name_text(links.get_val(name)))
            self.opaque[key] = Opaque(f"a link to {link.path}", link)
        elif kind == h5py.h5l.TYPE_EXTERNAL:
            link = h5py.ExternalLink(*map(name_text, links.get_val(name)))
            self._external(group, name, key, link)
        else:
            self._item(group[name], key)

    def _external(self, group: h5py.Group, name: bytes, key: str, link: h5py.ExternalLink) -> None:
        follow = runtime().settings.follow_external
        item = group.get(name) if follow else None
        if item is None:
            problem = "which cannot be opened" if follow else _NEEDS_FLAG
            self.opaque[key] = Opaque(f"a link to {link.filename}:{link.path}, {problem}", link)
        else:
            self._item(item, key)

    def _item(self, item: h5py.HLObject, key: str) -> None:
        address = address_of(item)
        first = self.paths.setdefault(address, key)
        self._repeats += first != key
        if isinstance(item, h5py.Group) and first != key:
            if address in self._open_groups or self._repeats > _MAX_RELISTED:
                self.opaque[key] = Opaque(f"a link to /{first}", GroupAlias(f"/{first}"))
                return
            self.relisted[key] = GroupAlias(f"/{first}")
        self.attrs[key] = attributes_of(item)
        if isinstance(item, h5py.Dataset):
            self._dataset(item, key)
        elif not isinstance(item, h5py.Group):
            self.opaque[key] = Opaque("a named type", item)
        elif key.count("/") >= _DEEPEST:
            self.opaque[key] = Opaque(f"a group more than {_DEEPEST} levels deep")
        else:
            self._group(item, key)

    def _group(self, group: h5py.Group, path: str) -> None:
        self._open_groups.append(address_of(group))
        for name in group.id:
            key = f"{path}/{name_text(name)}".lstrip("/")
            try:
                self._member(group, name, key)
            except HDF5_ERRORS as error:
                self.attrs.pop(key, None)
                self.opaque[key] = Opaque(f"damaged ({error})", damaged=True)
        self._open_groups.pop()

    def _dataset(self, dataset: h5py.Dataset, key: str) -> None:
        require_sound_type(dataset.id.get_type())
        # Even the shape of a virtual dataset may come from other files.
        if (dataset.is_virtual or dataset.external) and not runtime().settings.follow_external:
            self.opaque[key] = Opaque(f"stored in other files, {_NEEDS_FLAG}", dataset)
        elif reason := _why_unreadable(dataset):
            self.opaque[key] = Opaque(reason, dataset, dataset.shape)
        elif dataset.dtype.hasobject and dataset.dtype.kind != "O":
            self.arrays[key] = TextRecords(dataset, f"{self._file.name}:{key}")
        else:
            own_bytes = dataset.id.fileno == self._root.id.fileno
            self.arrays[key] = Hdf5Array(dataset, f"{self._file.name}:{key}", self._file if own_bytes else None)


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
    return _missing_source(dataset) if dataset.is_virtual else None


def _missing_source(dataset: h5py.Dataset) -> str | None:
    """HDF5 would read the part of a virtual dataset whose file is gone as fill values."""
    folder = os.path.dirname(dataset.file.filename)
    for name in (source.file_name for source in dataset.virtual_sources()):
        places = (name, os.path.join(folder, name), os.path.join(folder, os.path.basename(name)))
        if name != "." and "%" not in name and not any(map(os.path.exists, places)):
            return f"stored in {name}, which is missing"
    return None
