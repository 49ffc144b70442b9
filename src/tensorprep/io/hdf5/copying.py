"""Copies a dataset to another file with its type, chunks, filters and fill value, and without recompressing it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import h5py

from tensorprep.engine.streams import spans
from tensorprep.io.hdf5.attributes import Redirect, redirect_all
from tensorprep.io.hdf5.dataset import HDF5_ERRORS

_SLAB_BYTES = 1 << 22


def copy_dataset(group: h5py.Group, name: str, dataset: h5py.Dataset) -> None:
    """Its attributes stay behind."""
    if _copies_badly(dataset) and not dataset.is_virtual and not dataset.external:
        with suppress(*HDF5_ERRORS):
            if _rebuilt(group, name, dataset):
                return
        group.pop(name, None)
    group.copy(dataset, name, without_attrs=True)


def copy_references(original: h5py.Dataset, copy: h5py.Dataset, redirect: Redirect) -> None:
    """HDF5 empties the references of a dataset that it copies to another file."""
    for rows in _slabs(original):
        values = original[rows]
        redirect_all(values, original.file, redirect)
        copy[rows] = values


def holds_references(item: object) -> bool:
    return isinstance(item, h5py.Dataset) and item.id.get_type().detect_class(h5py.h5t.REFERENCE)


def _copies_badly(dataset: h5py.Dataset) -> bool:
    """HDF5's copy leaves a fill value of text behind, and its time of change would make two runs differ."""
    kind = dataset.id.get_type()
    is_text = isinstance(kind, h5py.h5t.TypeStringID) and kind.is_variable_str()
    has_fill = dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
    return (is_text and has_fill) or bool(h5py.h5g.get_objinfo(dataset.id).mtime)


def _rebuilt(group: h5py.Group, name: str, dataset: h5py.Dataset) -> bool:
    properties = dataset.id.get_create_plist()
    properties.set_obj_track_times(False)
    kind, space = dataset.id.get_type().copy(), dataset.id.get_space()
    copy = h5py.Dataset(h5py.h5d.create(group.id, name.encode(), kind, space, dcpl=properties))
    if _filters(copy) != _filters(dataset):  # some plugins rewrite their settings
        return False
    if holds_references(dataset) or not dataset.id.get_storage_size():
        return True
    if dataset.chunks and not dataset.dtype.hasobject:
        origins: list[Any] = []
        dataset.id.chunk_iter(lambda chunk: origins.append(chunk.chunk_offset))
        for origin in origins:
            skipped, data = dataset.id.read_direct_chunk(origin)
            copy.id.write_direct_chunk(origin, data, skipped)
    else:
        for rows in _slabs(dataset):
            copy[rows] = dataset[rows]
    return True


def _filters(dataset: h5py.Dataset) -> list[Any]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(number)[:3] for number in range(properties.get_nfilters())]


def _slabs(dataset: h5py.Dataset) -> Iterator[Any]:
    if dataset.shape == ():
        yield ...
    elif dataset.size:
        rows = max(1, _SLAB_BYTES // (math.prod(dataset.shape[1:]) * dataset.dtype.itemsize))
        yield from (slice(*span) for span in spans(dataset.shape[0], rows))
