"""Copies a dataset to another file with its type, chunks, filters and fill value, and without recompressing it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import h5py
import numpy as np

from tensorprep.engine.sources.streams import block_spans
from tensorprep.io.hdf5.attributes import Redirect, redirect_all
from tensorprep.io.hdf5.chunks import lists_chunks_correctly, tiles
from tensorprep.io.hdf5.dataset import HDF5_ERRORS
from tensorprep.io.hdf5.output_file import system_error, trim_cache
from tensorprep.model.spec import Shape

_SLAB_BYTES = 1 << 22
_SLAB_OBJECTS = 1 << 14


def copy_dataset(group: h5py.Group, name: str, dataset: h5py.Dataset) -> None:
    """Its attributes stay behind."""
    if _copies_badly(dataset) and not dataset.is_virtual and not dataset.external:
        try:
            if _rebuilt(group, name, dataset):
                return
        except HDF5_ERRORS as error:
            if system_error(error):
                raise
        group.pop(name, None)
    group.copy(dataset, name, without_attrs=True)


def copy_references(original: h5py.Dataset, copy: h5py.Dataset, redirect: Redirect) -> None:
    """HDF5 empties the references of a dataset that it copies to another file."""
    for rows in _slabs(original):
        values = original[rows]
        redirect_all(values, original.file, redirect)
        copy[rows] = values
        trim_cache(copy.file)


def holds_references(item: object) -> bool:
    return isinstance(item, h5py.Dataset) and item.id.get_type().detect_class(h5py.h5t.REFERENCE)


def _has_objects(dataset: h5py.Dataset) -> bool:
    """Whether its stored bytes may point to other places in its file."""
    try:
        return bool(dataset.dtype.hasobject)
    except HDF5_ERRORS:  # a type that NumPy does not have
        return True


def _copies_badly(dataset: h5py.Dataset) -> bool:
    """Whether HDF5's own copy is unfit.

    It misplaces some chunks and crashes on others, leaves a fill value of text behind, holds all text in the cache,
    and records a time of change that would make two runs differ.
    """
    if dataset.chunks and not (_has_objects(dataset) and lists_chunks_correctly(dataset)):
        return True
    kind = dataset.id.get_type()
    is_text = isinstance(kind, h5py.h5t.TypeStringID) and kind.is_variable_str()
    has_fill = dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
    if is_text and (has_fill or (dataset.size or 0) > _SLAB_OBJECTS):
        return True
    return bool(h5py.h5g.get_objinfo(dataset.id).mtime)


def _rebuilt(group: h5py.Group, name: str, dataset: h5py.Dataset) -> bool:
    properties = dataset.id.get_create_plist()
    properties.set_obj_track_times(False)
    kind, space = dataset.id.get_type().copy(), dataset.id.get_space()
    copy = h5py.Dataset(h5py.h5d.create(group.id, name.encode(), kind, space, dcpl=properties))
    if _filters(copy) != _filters(dataset):  # some plugins rewrite their settings
        return False
    if holds_references(dataset) or not dataset.id.get_storage_size():
        return True
    if _has_objects(dataset):
        for rows in _slabs(dataset):
            copy[rows] = dataset[rows]
            trim_cache(copy.file)
    elif dataset.chunks:
        return _copy_chunks(dataset, copy) == dataset.id.get_num_chunks()
    else:
        _copy_unconverted(dataset, copy)
    return True


def _copy_chunks(dataset: h5py.Dataset, copy: h5py.Dataset) -> int:
    """Returns how many chunks were copied."""
    count, file = 0, copy.file
    for origin in _possible_origins(dataset):
        try:
            skipped, data = dataset.id.read_direct_chunk(origin)
        except HDF5_ERRORS:  # it was never written, or else the count shows it
            continue
        copy.id.write_direct_chunk(origin, data, skipped)
        trim_cache(file)
        count += 1
    return count


def _possible_origins(dataset: h5py.Dataset) -> Iterable[Shape]:
    if not lists_chunks_correctly(dataset):
        return (origin for origin, _ in tiles(dataset.shape, dataset.chunks))
    origins: list[Shape] = []
    dataset.id.chunk_iter(lambda chunk: origins.append(chunk.chunk_offset))
    return origins


def _copy_unconverted(dataset: h5py.Dataset, copy: h5py.Dataset) -> None:
    """A trip through NumPy's types may change values: text that fills a null-terminated type loses a character."""
    kind, space = dataset.id.get_type(), dataset.id.get_space()
    for rows in _slabs(dataset):
        shape, in_memory = dataset.shape, space
        if shape:
            shape = (rows.stop - rows.start, *shape[1:])
            space.select_hyperslab((rows.start, *(0 for _ in shape[1:])), shape)
            in_memory = h5py.h5s.create_simple(shape)
        values = np.empty(shape, f"V{kind.get_size()}")
        dataset.id.read(in_memory, space, values, kind)
        copy.id.write(in_memory, space, values, kind)


def _filters(dataset: h5py.Dataset) -> list[Any]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(number)[:3] for number in range(properties.get_nfilters())]


def _slabs(dataset: h5py.Dataset) -> Iterator[Any]:
    if dataset.shape == ():
        yield ...
    elif dataset.size:
        items = _SLAB_OBJECTS if _has_objects(dataset) else _SLAB_BYTES // dataset.dtype.itemsize
        rows = max(1, items // math.prod(dataset.shape[1:]))
        yield from (slice(*span) for span in block_spans(dataset.shape[0], rows))
