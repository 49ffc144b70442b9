"""An HDF5 file as a bundle."""

from __future__ import annotations

import errno
import os
from typing import Any

import h5py

from tensorprep.engine.runtime import runtime
from tensorprep.io.hdf5.chunks import filters_of
from tensorprep.io.hdf5.dataset import HDF5_ERRORS, Hdf5Array
from tensorprep.io.hdf5.sparse_groups import join_sparse_groups
from tensorprep.io.input_file import InputFile
from tensorprep.model.bundle import Bundle, Conventions, Opaque
from tensorprep.model.errors import FileError
from tensorprep.model.source import Access, Source

_DEEPEST = 64


def read_hdf5(file: InputFile) -> Bundle:
    try:
        scan = _Scan(_open(file), file)
    except HDF5_ERRORS as error:
        raise FileError(f"HDF5 cannot open it: {error}.") from error
    compressed = any(source.access is Access.SKIP for source in scan.arrays.values())
    return join_sparse_groups(
        Bundle(scan.arrays, scan.opaque, attrs=scan.attrs, conventions=Conventions("h5", compressed)), file.name
    )


def _open(file: InputFile) -> h5py.File:
    try:
        opened = h5py.File(file.path or file.file, "r")
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        opened = h5py.File(file.path, "r", locking=False)
    return runtime().resources.enter_context(opened)


class _Scan:
    """Every dataset as a dense array, and every attribute. One unreadable member never hides the others."""

    def __init__(self, root: h5py.File, file: InputFile) -> None:
        self.arrays: dict[str, Source] = {}
        self.opaque: dict[str, Opaque] = {}
        self.attrs: dict[str, dict[str, Any]] = {}
        self._root, self._name = root, file.name
        # The path may have been replaced since it was first opened, so bytes come from HDF5's own descriptor.
        self._file = file
        if file.path:
            own = runtime().resources.enter_context(open(os.dup(root.id.get_vfd_handle()), "rb", buffering=0))  # noqa: SIM115
            self._file = InputFile(own, file.name)
        self._group(root, "", [])

    def _group(self, group: h5py.Group, path: str, above: list[h5py.Group]) -> None:
        self.attrs[path] = _attributes(group)
        for name in group:
            key = f"{path}/{name}".lstrip("/")
            try:
                self._member(group, name, key, [*above, group])
            except HDF5_ERRORS as error:
                self.opaque[key] = Opaque(f"unreadable to HDF5 ({error})")

    def _member(self, group: h5py.Group, name: str, key: str, above: list[h5py.Group]) -> None:
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.SoftLink):
            self.opaque[key] = Opaque(f"a link to {link.path}", link)
        elif isinstance(link, h5py.ExternalLink) and not runtime().settings.follow_external:
            self.opaque[key] = Opaque(f"a link to {link.filename}:{link.path}, which needs --follow-external", link)
        elif isinstance(item := group[name], h5py.Dataset):
            self._dataset(item, key)
        elif not isinstance(item, h5py.Group):
            self.opaque[key] = Opaque("a named type", item)
        elif item in above or len(above) > _DEEPEST:
            self.opaque[key] = Opaque("a group inside itself", h5py.SoftLink(item.name))
        else:
            self._group(item, key, above)

    def _dataset(self, dataset: h5py.Dataset, key: str) -> None:
        reason = _why_unreadable(dataset)
        if reason:
            self.opaque[key] = Opaque(reason, dataset, dataset.shape)
            return
        own_bytes = dataset.file == self._root
        self.arrays[key] = Hdf5Array(dataset, f"{self._name}:{key}", self._file if own_bytes else None)
        if attrs := _attributes(dataset):
            self.attrs[key] = attrs


def _why_unreadable(dataset: h5py.Dataset) -> str | None:
    if (dataset.is_virtual or dataset.external) and not runtime().settings.follow_external:
        return "stored in other files, which needs --follow-external"
    if dataset.shape is None:
        return "a dataset without a shape"
    if dataset.dtype.hasobject and not h5py.check_string_dtype(dataset.dtype):
        return "made of references or ragged lists"
    if not all(map(h5py.h5z.filter_avail, filters_of(dataset))):
        import hdf5plugin  # noqa: F401  # registers its filters
    missing = [code for code in filters_of(dataset) if not h5py.h5z.filter_avail(code)]
    return f"compressed by HDF5 filter {missing[0]}, for which there is no plugin" if missing else None


def _attributes(item: h5py.HLObject) -> dict[str, Any]:
    return dict(item.attrs)
