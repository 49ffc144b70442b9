"""Attributes. They are read only when a dialect asks, and copied in their own HDF5 types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import h5py
import numpy as np

from tensorprep.io.hdf5.dataset import HDF5_ERRORS
from tensorprep.io.hdf5.guards import require_sound_type
from tensorprep.model.tensors import Array

Redirect = Callable[[h5py.File, h5py.Reference], h5py.Reference]
"""Turns a reference within an input into one within the output, or raises KeyError."""


class StoredAttribute(NamedTuple):
    owner: h5py.HLObject
    name: str | bytes

    @property
    def nbytes(self) -> int:
        attribute = self.owner.attrs.get_id(self.name)
        return attribute.get_space().get_simple_extent_npoints() * max(attribute.get_type().get_size(), 16)

    def read(self) -> Any:
        try:
            return self.owner.attrs[self.name]
        except HDF5_ERRORS:
            return None

    def copy(self, target: h5py.HLObject, name: str, redirect: Redirect) -> None:
        original = self.owner.attrs.get_id(self.name)
        kind, values = original.get_type().copy(), None
        in_memory = kind
        if original.shape is not None and kind.detect_class(h5py.h5t.REFERENCE):
            values, in_memory = np.zeros(original.shape, original.dtype), h5py.h5t.py_create(original.dtype)
            original.read(values, mtype=in_memory)
            redirect_all(values, self.owner.file, redirect)
        elif original.shape is not None:  # unconverted, so that even a type that NumPy lacks survives
            values = np.zeros(original.shape, f"V{kind.get_size()}")
            original.read(values, mtype=kind)
        copy = h5py.h5a.create(target.id, name.encode(), kind, original.get_space())
        if values is not None:
            copy.write(values, mtype=in_memory)


def attributes_of(item: h5py.HLObject) -> dict[str, Any]:
    attrs, found = item.attrs, {}
    for name in attrs:
        require_sound_type(attrs.get_id(name).get_type())
        found[name_text(name)] = StoredAttribute(item, name)
    return found


def name_text(name: str | bytes) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def redirect_all(values: Array, file: h5py.File, redirect: Redirect) -> None:
    """Replace the references in `values`, however deep in records and ragged lists they are."""
    for field in values.dtype.names or ():
        redirect_all(values[field], file, redirect)
    for place in np.ndindex(values.shape) if values.dtype.kind == "O" else ():
        item = values[place]
        if isinstance(item, np.ndarray):
            redirect_all(item, file, redirect)
        elif isinstance(item, h5py.Reference) and item:
            values[place] = redirect(file, item)
