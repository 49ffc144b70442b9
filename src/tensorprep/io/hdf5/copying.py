"""Copies a dataset to another file with its type, chunks, filters and fill value, and without recompressing it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import h5py
import numpy as np

from tensorprep.io.hdf5.attributes import Redirect, redirect_all
from tensorprep.io.hdf5.chunks import filters_of, lists_chunks_correctly
from tensorprep.io.hdf5.dataset_reader import read_text_blocks
from tensorprep.io.hdf5.dataset_writer import fill_dataset, regroup_strings
from tensorprep.io.hdf5.nodes import HDF5_ERRORS, Node
from tensorprep.io.hdf5.output_file import system_error, trim_cache
from tensorprep.io.tree.regions import (
    Region,
    block_shape,
    origin_of,
    shape_of,
    span_regions,
    split_region,
    whole_region,
)
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array

_BLOCK_BYTES = 1 << 22
_BLOCK_OBJECTS = 1 << 12


def copy_dataset(group: h5py.Group, name: str, dataset: h5py.Dataset) -> None:
    """Copy a dataset without its attributes."""
    if _copies_badly(dataset) and not dataset.is_virtual and not dataset.external:
        try:
            if _rebuild(group, name, dataset):
                return
        except HDF5_ERRORS as error:
            if system_error(error):
                raise
        group.pop(name, None)
    group.copy(dataset, name, without_attrs=True)


def copy_references(node: Node, copy: h5py.Dataset, redirect: Redirect) -> None:
    """Fill in the references of a copied dataset, which HDF5 leaves empty."""
    original = node.open()
    for region in _block_regions(original):
        values = original[*region, ...]
        redirect_all(values, node, redirect)
        copy[*region, ...] = values
        trim_cache(copy.file)


def holds_references(item: object) -> bool:
    return isinstance(item, h5py.Dataset) and item.id.get_type().detect_class(h5py.h5t.REFERENCE)


def _has_objects(dataset: h5py.Dataset) -> bool:
    """Return whether its stored bytes may point to other places in its file."""
    try:
        return bool(dataset.dtype.hasobject)
    except HDF5_ERRORS:  # a type that NumPy does not have
        return True


def _is_text(dataset: h5py.Dataset) -> bool:
    kind = dataset.id.get_type()
    return isinstance(kind, h5py.h5t.TypeStringID) and kind.is_variable_str()


def _copies_badly(dataset: h5py.Dataset) -> bool:
    """Return whether HDF5's own copy function cannot be used.

    It misplaces some chunks and crashes on others, leaves a fill value of text behind, holds all text in the cache,
    and records a time of change that would make two runs differ.
    """
    if dataset.chunks and not (_has_objects(dataset) and lists_chunks_correctly(dataset)):
        return True
    has_fill = dataset.id.get_create_plist().fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
    if _is_text(dataset) and (has_fill or (dataset.size or 0) > 1):
        return True
    return bool(h5py.h5g.get_objinfo(dataset.id).mtime)


def _rebuild(group: h5py.Group, name: str, dataset: h5py.Dataset) -> bool:
    """Create a dataset like the original and fill it. Return whether that gave an exact copy."""
    properties = dataset.id.get_create_plist()
    properties.set_obj_track_times(False)
    kind, space = dataset.id.get_type().copy(), dataset.id.get_space()
    copy = h5py.Dataset(h5py.h5d.create(group.id, name.encode(), kind, space, dcpl=properties))
    if _filter_settings(copy) != _filter_settings(dataset):  # some plugins rewrite their settings
        return False
    if holds_references(dataset) or not dataset.id.get_storage_size():
        return True
    if _is_text(dataset):
        _copy_text(dataset, copy)
    elif _has_objects(dataset):
        for region in _block_regions(dataset):
            copy[*region, ...] = dataset[*region, ...]
            trim_cache(copy.file)
    elif filters_of(dataset) or (dataset.chunks and math.prod(dataset.chunks) * kind.get_size() <= _BLOCK_BYTES):
        return _copy_chunks(dataset, copy) == dataset.id.get_num_chunks()
    else:
        _copy_unconverted(dataset, copy)
    return True


def _copy_text(dataset: h5py.Dataset, copy: h5py.Dataset) -> None:
    def read(start: int, stop: int) -> Array:
        return np.concatenate([dataset[*region, ...].ravel() for region in span_regions(start, stop, dataset.shape)])

    blocks = (values.tolist() for _, values in read_text_blocks(read, [(0, dataset.size)]))
    fill_dataset(copy, regroup_strings(blocks, dataset.dtype))


def _copy_chunks(dataset: h5py.Dataset, copy: h5py.Dataset) -> int:
    """Copy the stored chunks, and return how many there were."""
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
        return map(origin_of, split_region(whole_region(dataset.shape), dataset.chunks))
    origins: list[Shape] = []
    dataset.id.chunk_iter(lambda chunk: origins.append(chunk.chunk_offset))
    return origins


def _copy_unconverted(dataset: h5py.Dataset, copy: h5py.Dataset) -> None:
    """Copy the stored bytes. Through NumPy's types, text that fills a null-terminated type would lose a character."""
    kind, space = dataset.id.get_type(), dataset.id.get_space()
    for region in _block_regions(dataset):
        in_memory = space
        if region:
            space.select_hyperslab(origin_of(region), shape_of(region))
            in_memory = h5py.h5s.create_simple(shape_of(region))
        values = np.empty(shape_of(region), f"V{kind.get_size()}")
        dataset.id.read(in_memory, space, values, kind)
        copy.id.write(in_memory, space, values, kind)


def _filter_settings(dataset: h5py.Dataset) -> list[Any]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(number)[:3] for number in range(properties.get_nfilters())]


def _block_regions(dataset: h5py.Dataset) -> Iterable[Region]:
    if not dataset.size:
        return ()
    most = _BLOCK_OBJECTS if _has_objects(dataset) else _BLOCK_BYTES // dataset.dtype.itemsize
    return split_region(whole_region(dataset.shape), block_shape(dataset.shape, most))
