"""netCDF-4: variables as stored, neither masked nor scaled. Their dimensions are their axis labels."""

from __future__ import annotations

import posixpath
from functools import partial
from typing import Any

import h5py
import numpy as np

from tensorprep.engine.executors.concat import concat
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import from_array
from tensorprep.io.hdf5.attributes import StoredAttribute
from tensorprep.io.hdf5.dataset import stored_node
from tensorprep.io.hdf5.nodes import HDF5_ERRORS, Node
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import is_whole, require_aligned
from tensorprep.io.tree.dialects import Dialect
from tensorprep.model.attributes import Attributes, read_attribute, read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, DType, is_integer_or_float, to_native_order
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.text import to_text
from tensorprep.model.variable import Opaque
from tensorprep.model.wording import format_list

_NAME = "netCDF"
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_DIMENSION_ID, _DIMENSION_IDS = "_Netcdf4Dimid", "_Netcdf4Coordinates"
_OWN = ("_NCProperties", "_nc3_strict", _DIMENSION_ID, _DIMENSION_IDS)
_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")
_MARKERS = (*_OWN, *_LINKS, "CLASS", "NAME")
_TYPES = "fdSU" + np.typecodes["AllInteger"]
_Dimensions = tuple[str, ...]


def _recognises(bundle: Bundle) -> bool:
    return any(name in attrs for attrs in bundle.attrs.values() for name in _OWN)


def _read(bundle: Bundle) -> Bundle:
    bare = {
        key: Opaque("a netCDF dimension without values", stored_node(source))
        for key, source in bundle.arrays.items()
        if stored_node(source) and _is_bare(bundle.attrs[key])
    }
    arrays = {key: source for key, source in bundle.arrays.items() if key not in bare}
    dimensions = {key: _stored_dimensions(bundle, key) for key in [*bundle.arrays, *bundle.opaque]}
    axes = {key: dimensions[key] for key in arrays if dimensions[key]}
    names = {key: key for key, labels in axes.items() if labels == (key,)}
    dtypes = {key: source.spec.dtype for key, source in arrays.items()}
    bundle = bundle.replace(arrays=_pad_records(arrays, axes), opaque={**bundle.opaque, **bare}, axes=axes, names=names)
    return with_details(bundle, dimensions=dimensions, dtypes=dtypes, attrs=bundle.attrs)


def _pad_records(arrays: dict[str, Source], axes: dict[str, _Dimensions]) -> dict[str, Source]:
    """Return the variables at the full length of each unlimited dimension, padded with their fill values."""
    lengths: dict[str, int] = {}
    for key, labels in axes.items():
        for label, length in zip(labels, arrays[key].shape, strict=False):
            lengths[label] = max(length, lengths.get(label, 0))
    result = dict(arrays)
    for key, labels in axes.items():
        if not (node := stored_node(arrays[key])):
            continue
        for axis, (label, most) in enumerate(zip(labels, node.open().maxshape, strict=False)):
            if most is None and arrays[key].shape[axis] < lengths[label]:
                result[key] = _pad_axis(result[key], axis, lengths[label], node.open().fillvalue)
    return result


def _pad_axis(source: Source, axis: int, length: int, fill: Any) -> Source:
    shape = (*source.shape[:axis], length - source.shape[axis], *source.shape[axis + 1 :])
    value = to_text(np.array(fill)) if source.spec.dtype == TEXT else np.array(fill, source.spec.dtype)
    return concat([source, from_array(np.broadcast_to(value, shape))], axis)


def _is_scale(attrs: Attributes) -> bool:
    return read_text_attribute(attrs, "CLASS") == "DIMENSION_SCALE"


def _is_bare(attrs: Attributes) -> bool:
    return (read_text_attribute(attrs, "NAME") or "").startswith(_BARE_DIMENSION)


def _stored_dimensions(bundle: Bundle, key: str) -> _Dimensions:
    attrs, keys = bundle.attrs.get(key, {}), bundle.encoding.details["keys"]
    try:
        if not _is_scale(attrs):
            node = attrs["DIMENSION_LIST"].owner
            targets = (node.open().file[each[0]] for each in read_attribute(attrs, "DIMENSION_LIST"))
            return tuple(keys[node.file.identify(target)] for target in targets)
        if _DIMENSION_IDS not in attrs or attrs["CLASS"].owner.open().ndim == 1:
            return (key,)
        # HDF5 attaches nothing to a scale, so a coordinate with several dimensions lists their numbers.
        scales = {path: each for path, each in bundle.attrs.items() if _is_scale(each) and _DIMENSION_ID in each}
        numbered = {np.ravel(read_attribute(each, _DIMENSION_ID))[0]: path for path, each in scales.items()}
        return tuple(numbered[number] for number in read_attribute(attrs, _DIMENSION_IDS))
    except (*HDF5_ERRORS, IndexError):
        return ()


def _restore_coordinates(bundle: Bundle) -> Bundle:
    """Return the bundle with the marks of a dimension on each array that has replaced a coordinate."""
    attrs = dict(bundle.attrs)
    for key, old in bundle.encoding.details["attrs"].items():
        if key in bundle.arrays and _is_scale(old) and not _is_bare(old) and not _is_scale(attrs.get(key, {})):
            attrs[key] = {**attrs.get(key, {}), **{name: old[name] for name in _MARKERS if name in old}}
    return bundle.replace(attrs=attrs)


def _find_labels(bundle: Bundle, key: str) -> _Dimensions:
    """Return the labels of all of a variable's axes. One that replaced another without saying has the other's."""
    stored = bundle.encoding.details["dimensions"]
    if key not in bundle.arrays:
        return tuple(stored.get(key, ()))
    spec = bundle.arrays[key].spec
    labels = tuple(filter(None, bundle.axes.get(key, stored.get(key, ())))) if spec.rank else ()
    if len(labels) != spec.rank and (labels or stored.get(key) != ()):
        raise UsageError(f"'{key}' is {spec}, and not all of its axes are dimensions of the file.")
    return labels


def _find_scales(bundle: Bundle) -> dict[str, str]:
    """Return the key of the dataset that stands for each dimension. Renaming a coordinate renames its dimension."""
    scales: dict[str, str] = {}
    for key in [key for key, attrs in bundle.attrs.items() if _is_scale(attrs)]:
        labels = _find_labels(bundle, key)
        if labels and (labels[0] not in scales or labels[0] == key):
            scales[labels[0]] = key
    return scales


def _find_dimensions(bundle: Bundle) -> dict[str, _Dimensions]:
    """Return the keys of the dimensions of each variable."""
    scales, found = _find_scales(bundle), {}
    for key in [*bundle.arrays, *bundle.opaque]:
        labels = _find_labels(bundle, key)
        for label in labels:
            if label not in scales:
                raise UsageError(f"'{key}' needs its dimension '{label}'.")
            if not key.startswith(posixpath.join(posixpath.dirname(scales[label]), "")):
                raise UsageError(f"'{key}' is outside the group of its dimension '{scales[label]}'.")
        found[key] = tuple(scales[label] for label in labels)
    return found


def _dimension_lengths(bundle: Bundle) -> dict[str, int]:
    """Return the length of each dimension, by the variables that run over it."""
    return require_aligned(bundle.replace(axes={}), _find_dimensions(bundle))


def _check(bundle: Bundle) -> None:
    if not is_whole(bundle, _NAME):
        raise UsageError("only a whole netCDF file can be written as one.")
    defined = bundle.encoding.details["dtypes"].values()
    for key, source in bundle.arrays.items():
        dtype = source.spec.dtype
        if source.spec.sparse:
            raise UsageError(f"'{key}' must be dense.")
        if dtype.char not in _TYPES and dtype not in defined:
            raise UsageError(f"netCDF has no type for '{key}', which holds {dtype}.", hint="Cast it first.")
        _retype_fill_value(key, bundle.attrs.get(key, {}), dtype)
    _dimension_lengths(_restore_coordinates(bundle))


def _retype_fill_value(key: str, attrs: Attributes, dtype: DType) -> dict[str, Any]:
    """Return the attribute `_FillValue` in the variable's type, if it has another."""
    old = np.ravel(read_attribute(attrs, "_FillValue"))
    if not is_integer_or_float(old.dtype) or not is_integer_or_float(dtype) or to_native_order(old.dtype) == dtype:
        return {}
    with np.errstate(all="ignore"):
        new = old.astype(dtype)
    if not np.array_equal(old, new, equal_nan=True):
        raise UsageError(f"'{key}' is {dtype}, which cannot hold its _FillValue of {old[0]}.")
    return {"_FillValue": new}


def _store(bundle: Bundle, _: Output) -> Bundle:
    bundle = _restore_coordinates(bundle)
    _note_fixed_lengths(bundle)
    lengths = _dimension_lengths(bundle)
    attrs = {**bundle.attrs, **_linked_attributes(bundle)}
    arrays, opaque = dict(bundle.arrays), dict(bundle.opaque)
    for key, source in bundle.arrays.items():
        attrs[key] = {**attrs[key], **_retype_fill_value(key, attrs[key], source.spec.dtype)}
    for key, length in lengths.items():
        if key in opaque and _is_bare(attrs[key]) and not _has_length(opaque[key].handle, length):
            del opaque[key]
            arrays[key] = from_array(np.broadcast_to(np.float32(0), length))
            attrs[key] = {**attrs[key], "NAME": np.bytes_(f"{_BARE_DIMENSION}{length:10}")}
    scales_first = sorted(attrs, key=lambda key: not _is_scale(attrs[key]))  # attaching needs their CLASS
    return bundle.replace(arrays=arrays, opaque=opaque, attrs={key: attrs[key] for key in scales_first})


def _has_length(dimension: object, length: int) -> bool:
    """Return whether a stored dimension fits variables of this length. An unlimited one grows to theirs."""
    if not isinstance(dimension, Node):
        return True
    dataset = dimension.open()
    return len(dataset) == length or (dataset.maxshape == (None,) and len(dataset) < length)


def _linked_attributes(bundle: Bundle) -> dict[str, dict[str, Any]]:
    """Return the attributes of each variable, with those that tie it to its dimensions made anew."""
    scales, result = set(_find_scales(bundle).values()), {}
    for key, dimensions in _find_dimensions(bundle).items():
        attrs = without_keys(bundle.attrs.get(key, {}), _LINKS)
        if key not in scales:
            unchanged = dimensions == bundle.encoding.details["dimensions"].get(key)
            if _is_scale(attrs):
                attrs = without_keys(attrs, _MARKERS)
            elif not unchanged:
                attrs = without_keys(attrs, _OWN)
            if dimensions:
                attrs["DIMENSION_LIST"] = partial(_attach_dimensions, dimensions)
        if key in bundle.arrays or key in bundle.attrs:
            result[key] = attrs
    return result


def _attach_dimensions(dimensions: _Dimensions, variable: h5py.Dataset, _: str) -> None:
    for axis, key in enumerate(dimensions):
        variable.dims[axis].attach_scale(variable.file[key])


def _note_fixed_lengths(bundle: Bundle) -> None:
    rewritten = []
    for key, source in bundle.arrays.items():
        attrs = bundle.attrs.get(key, {})
        marker = attrs.get("DIMENSION_LIST") or attrs.get("CLASS")
        if isinstance(marker, StoredAttribute) and not stored_node(source) and None in marker.owner.open().maxshape:
            rewritten.append(key)
    if rewritten:
        note(f"written anew, and no longer able to grow along an unlimited dimension: {format_list(rewritten, 6)}.")


DIALECT = Dialect(_NAME, _recognises, _read, _store, _check, (".nc", ".nc4"), _MARKERS)
