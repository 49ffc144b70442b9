"""Attributes. They are read only when a dialect asks, and copied in their own HDF5 types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import h5py
import numpy as np

from tensorprep.io.hdf5.guards import require_sound_type
from tensorprep.io.hdf5.nodes import HDF5_ERRORS, Node, decode_name
from tensorprep.model.attributes import Attributes
from tensorprep.model.tensors import Array

Redirect = Callable[[Node, h5py.Reference], h5py.Reference]
"""Turns a reference that a node of an input holds into one within the output, or raises KeyError."""
_NO_ATTRIBUTES: Attributes = {}


class StoredAttribute(NamedTuple):
    owner: Node
    name: str | bytes

    @property
    def nbytes(self) -> int:
        attribute = self.owner.open().attrs.get_id(self.name)
        return attribute.get_space().get_simple_extent_npoints() * max(attribute.get_type().get_size(), 16)

    def read(self) -> Any:
        try:
            return self.owner.open().attrs[self.name]
        except HDF5_ERRORS:
            return None

    def __repr__(self) -> str:
        return repr(self.read())

    def copy(self, target: h5py.HLObject, name: str, redirect: Redirect) -> None:
        original = self.owner.open().attrs.get_id(self.name)
        kind, values = original.get_type().copy(), None
        in_memory = kind
        if original.shape is not None and kind.detect_class(h5py.h5t.REFERENCE):
            values, in_memory = np.zeros(original.shape, original.dtype), h5py.h5t.py_create(original.dtype)
            original.read(values, mtype=in_memory)
            redirect_all(values, self.owner, redirect)
        elif original.shape is not None:  # unconverted, so that even a type that NumPy lacks survives
            values = np.zeros(original.shape, f"V{kind.get_size()}")
            original.read(values, mtype=kind)
        copy = h5py.h5a.create(target.id, name.encode(), kind, original.get_space())
        if values is not None:
            copy.write(values, mtype=in_memory)


def list_attributes(node: Node, item: h5py.HLObject) -> Attributes:
    """Return the attributes of a node, which is open as `item`."""
    if not h5py.h5a.get_num_attrs(item.id):
        return _NO_ATTRIBUTES
    attrs, found = item.attrs, {}
    for name in attrs:
        require_sound_type(attrs.get_id(name).get_type())
        found[decode_name(name)] = StoredAttribute(node, name)
    return found


def redirect_all(values: Array, owner: Node, redirect: Redirect) -> None:
    """Replace the references in `values`, however deep in records and ragged lists they are."""
    for field in values.dtype.names or ():
        redirect_all(values[field], owner, redirect)
    if values.dtype.kind != "O":
        return
    for index in np.ndindex(values.shape):
        item = values[index]
        if isinstance(item, np.ndarray):
            redirect_all(item, owner, redirect)
        elif isinstance(item, h5py.Reference) and item:
            values[index] = redirect(owner, item)
