"""netCDF-4. A variable's dimensions are its dims, and the attributes that tie it to them are made anew on writing."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import h5py
import numpy as np

from tensorprep.engine.executors.concat import concat
from tensorprep.engine.runtime.context import detail
from tensorprep.engine.sources.basic import from_array
from tensorprep.io.cf.coordinates import show_coordinates
from tensorprep.io.hdf5.attributes import StoredAttribute
from tensorprep.io.hdf5.dataset import stored_node
from tensorprep.io.hdf5.encoding import Hdf5Encoding
from tensorprep.io.hdf5.nodes import HDF5_ERRORS, Node
from tensorprep.io.packing import NETCDF
from tensorprep.io.registry import Output
from tensorprep.io.tree.conventions import is_whole, require_aligned
from tensorprep.io.tree.dialects import Dialect
from tensorprep.io.tree.encoding import find_record, with_record
from tensorprep.model.attributes import Attributes, read_attribute, read_text_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, DType, is_bool, is_integer_or_float, to_native_order, value_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.text import to_text
from tensorprep.model.variable import Opaque, Variable
from tensorprep.model.wording import format_list

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_DIMENSION_ID, _DIMENSION_IDS = "_Netcdf4Dimid", "_Netcdf4Coordinates"
_PROPERTIES, _CLASSIC_MODEL = "_NCProperties", "_nc3_strict"
_SCALE = "DIMENSION_SCALE"
_OWN = (_PROPERTIES, _CLASSIC_MODEL, _DIMENSION_ID, _DIMENSION_IDS)
_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")
_MARKERS = (*_OWN, *_LINKS, "CLASS", "NAME")
_TYPES = "fdSU?Mm" + np.typecodes["AllInteger"]
"""Booleans and times are stored as integers."""
_CLASSIC_TYPES = "bhifdS"
_Dimensions: TypeAlias = tuple[str, ...]


class NetcdfVariable(NamedTuple):
    """How a variable was defined."""

    dimensions: _Dimensions
    dtype: DType | None
    """It may be one of the file's own types."""
    scale_attrs: Attributes
    """The attributes that made it a coordinate, if it was one."""


class NetcdfFile(NamedTuple):
    variables: Mapping[str, NetcdfVariable]
    """By key. An array that is written over a variable takes over its definition."""


def _recognises(bundle: Bundle) -> bool:
    return any(name in attrs for attrs in bundle.attrs.values() for name in _OWN)


def _read(bundle: Bundle) -> Bundle:
    variables = {key: _read_variable(bundle, key) for key in bundle.variables}
    definitions = {key: each.encoding for key, each in variables.items() if isinstance(each.encoding, NetcdfVariable)}
    bundle = _pad_records(bundle.replace(items=variables, defines_axes=True))
    return with_record(bundle, NetcdfFile(definitions))


def _read_variable(bundle: Bundle, key: str) -> Variable:
    variable, dimensions = bundle.variables[key], _read_dimensions(bundle, key)
    attrs, data = variable.attrs, variable.data
    if isinstance(data, Source) and stored_node(data) and _is_bare(attrs):
        data = Opaque("a netCDF dimension without values", stored_node(data), holds_values=False)
    if isinstance(data, Opaque):
        return variable.replace(data=data, encoding=NetcdfVariable(dimensions, None, {}))
    scale_attrs = {name: attrs[name] for name in _MARKERS if name in attrs} if _is_scale(attrs) else {}
    return variable.replace(
        dims=dimensions,
        index_of=key if dimensions == (key,) else None,
        encoding=NetcdfVariable(dimensions, data.spec.dtype, scale_attrs),
    )


def _read_dimensions(bundle: Bundle, key: str) -> _Dimensions:
    attrs, keys = bundle.variables[key].attrs, Hdf5Encoding.of(bundle).keys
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


def _pad_records(bundle: Bundle) -> Bundle:
    """Return the variables at the full length of each unlimited dimension, padded with their fill values."""
    lengths: dict[str | None, int] = {}
    for key, source in bundle.arrays.items():
        for label, length in zip(bundle.variables[key].dims, source.shape, strict=False):
            lengths[label] = max(length, lengths.get(label, 0))
    padded: dict[str, Source] = {}
    for key, source in bundle.arrays.items():
        if not (node := stored_node(source)):
            continue
        for axis, (label, most) in enumerate(zip(bundle.variables[key].dims, node.open().maxshape, strict=False)):
            if most is None and source.shape[axis] < lengths[label]:
                padded[key] = _pad_axis(padded.get(key, source), axis, lengths[label], node.open().fillvalue)
    return bundle.with_fields(data=padded)


def _pad_axis(source: Source, axis: int, length: int, fill: Any) -> Source:
    shape = (*source.shape[:axis], length - source.shape[axis], *source.shape[axis + 1 :])
    value = to_text(np.array(fill)) if source.spec.dtype == TEXT else np.array(fill, source.spec.dtype)
    return concat([source, from_array(np.broadcast_to(value, shape))], axis)


def _is_scale(attrs: Attributes) -> bool:
    return read_text_attribute(attrs, "CLASS") == _SCALE


def _is_bare(attrs: Attributes) -> bool:
    return (read_text_attribute(attrs, "NAME") or "").startswith(_BARE_DIMENSION)


def _find_definitions(bundle: Bundle) -> Mapping[str, NetcdfVariable]:
    record = find_record(bundle, NetcdfFile)
    return record.variables if record else {}


def _with_dimensions(bundle: Bundle) -> Bundle:
    has_scales = is_whole(bundle, NETCDF) and find_record(bundle, NetcdfFile) is not None
    return _add_dimensions(_restore_coordinates(bundle)) if has_scales else _define_dimensions(bundle)


def _define_dimensions(bundle: Bundle) -> Bundle:
    """Return a bundle that was no netCDF-4 file with a dimension for each of its axes."""
    bundle = show_coordinates(bundle)
    bundle = bundle.with_attrs({path: _adapt_attributes(attrs) for path, attrs in bundle.attrs.items()})
    scales = _make_scales(bundle, {label: number for number, label in enumerate(bundle.sizes)})
    root = {**bundle.groups.get("", {}), _PROPERTIES: np.bytes_("version=2")}
    encoding = Hdf5Encoding.of(bundle).replace(track_order=True, record=None)
    return bundle.with_variables(scales).with_attrs({"": root}).replace(encoding=encoding)


def _add_dimensions(bundle: Bundle) -> Bundle:
    """Return a netCDF-4 file with a dimension for each axis that a step has made with its coordinate, as of groups."""
    scales = _find_scales(bundle)
    new = [label for label, key in bundle.indexes.items() if label not in scales and key in bundle.arrays]
    if not new:
        return bundle
    taken = [read_attribute(attrs, _DIMENSION_ID) for attrs in bundle.attrs.values() if _DIMENSION_ID in attrs]
    first = 1 + max((int(np.max(number)) for number in taken), default=-1)
    keys = [bundle.indexes[label] for label in new]
    bundle = bundle.with_attrs({key: _adapt_attributes(bundle[key].attrs) for key in keys})
    return bundle.with_variables(_make_scales(bundle, {label: number for number, label in enumerate(new, first)}))


def _make_scales(bundle: Bundle, numbers: Mapping[str, int]) -> dict[str, Variable]:
    """Return the variable that stands for each of these axes, which get these numbers."""
    scales = {}
    for label in numbers:
        key = bundle.indexes.get(label, label)
        if posixpath.dirname(key) != posixpath.dirname(label):
            key = label
        if key not in bundle.arrays:
            scale = _make_bare_dimension(bundle.sizes[label] or 0, {}).replace(dims=(label,))
        elif bundle.variables[key].dims[:1] == (label,):
            scale = bundle.variables[key]
        else:
            raise UsageError(f"'{key}' has the name of a dimension, and is not its coordinate.", hint="Rename it.")
        attrs = {
            "CLASS": np.array(_SCALE, "S16"),
            "NAME": np.bytes_(posixpath.basename(key).encode()),
            _DIMENSION_ID: np.int32(numbers[label]),
        }
        if len(scale.dims) > 1:  # such as names, stored as characters
            attrs[_DIMENSION_IDS] = np.array([numbers[each] for each in scale.dims if each], np.int32)
        scales[key] = scale.replace(attrs={**attrs, **scale.attrs})
    return scales


def _adapt_attributes(attrs: Attributes) -> Attributes:
    """Return them without netCDF's own, and with booleans, which it lacks, as bytes."""
    booleans = {name: value.astype(np.int8) for name, value in attrs.items() if _is_boolean(value)}
    return without_keys({**attrs, **booleans}, _MARKERS)


def _is_boolean(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and is_bool(value.dtype)


def _make_bare_dimension(length: int, attrs: Attributes) -> Variable:
    attrs = {**without_keys(attrs, _LINKS), "NAME": np.bytes_(f"{_BARE_DIMENSION}{length:10}")}
    return Variable(from_array(np.broadcast_to(np.float32(0), length)), attrs=attrs)


def _restore_coordinates(bundle: Bundle) -> Bundle:
    """Return the bundle with the attributes of a dimension on each array that has replaced a coordinate."""
    attrs = {
        key: {**bundle.variables[key].attrs, **old.scale_attrs}
        for key, old in _find_definitions(bundle).items()
        if old.scale_attrs and key in bundle.arrays and not _is_scale(bundle.variables[key].attrs)
    }
    return bundle.with_attrs(attrs)


def _find_labels(bundle: Bundle, key: str) -> _Dimensions:
    """Return the labels of all of a variable's axes. One without dims has those of the variable that it replaced."""
    variable = bundle.variables[key]
    if isinstance(variable.data, Opaque):
        return variable.encoding.dimensions if isinstance(variable.encoding, NetcdfVariable) else ()
    spec, old = variable.spec, _find_definitions(bundle).get(key)
    labels = tuple(filter(None, variable.dims))
    if old and spec.rank and not labels:
        labels = old.dimensions
    never_had_any = old is not None and not (old.dimensions or labels)
    if len(labels) != spec.rank and not never_had_any:
        raise UsageError(f"'{key}' is {spec}, and not all of its axes are dimensions of the file.")
    return labels


def _find_scales(bundle: Bundle) -> dict[str, str]:
    """Return the key of the dataset that stands for each dimension. Renaming a coordinate renames its dimension."""
    scales: dict[str, str] = {}
    for key in [*bundle.arrays, *bundle.opaque]:
        labels = _find_labels(bundle, key) if _is_scale(bundle.variables[key].attrs) else ()
        if labels and (labels[0] not in scales or labels[0] == key):
            scales[labels[0]] = key
    return {**{key: key for key in scales.values()}, **scales}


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


def _find_lengths(bundle: Bundle) -> dict[str, int]:
    """Return the length of each dimension, by the variables that run over it."""
    return require_aligned(Bundle(bundle.arrays), _find_dimensions(bundle))


def _check(bundle: Bundle) -> None:
    bundle = _with_dimensions(bundle)
    defined = {each.dtype for each in _find_definitions(bundle).values()}
    for key, source in bundle.arrays.items():
        variable, dtype = bundle.variables[key], value_dtype(source.spec.dtype)
        if source.spec.sparse:
            raise UsageError(f"'{key}' must be dense.")
        if dtype.char not in _TYPES and dtype != TEXT and dtype not in defined:
            raise UsageError(f"netCDF has no type for '{key}', which holds {dtype}.", hint="Cast it first.")
        _retype_fill_value(key, variable.packed or variable)
    _find_lengths(bundle)


def _retype_fill_value(key: str, variable: Variable) -> Attributes:
    """Return the variable's attributes, with a `_FillValue` of its own type, as netCDF requires."""
    attrs, dtype = variable.attrs, variable.spec.dtype
    old = np.ravel(read_attribute(attrs, "_FillValue"))
    if not is_integer_or_float(old.dtype) or not is_integer_or_float(dtype) or to_native_order(old.dtype) == dtype:
        return attrs
    with np.errstate(all="ignore"):
        new = old.astype(dtype)
    if not np.array_equal(old, new, equal_nan=True):
        raise UsageError(f"'{key}' is {dtype}, which cannot hold its _FillValue of {old[0]}.")
    return {**attrs, "_FillValue": new}


def _store(bundle: Bundle, _: Output) -> Bundle:
    from tensorprep.io.cf.encoding import encode

    bundle = encode(_with_dimensions(bundle), is_netcdf=True)
    _report_fixed_lengths(bundle)
    bundle = bundle.with_attrs({key: _retype_fill_value(key, bundle.variables[key]) for key in bundle.arrays})
    resized = _resize_bare_dimensions(bundle)
    bundle = bundle.with_attrs(_link_dimensions(bundle)).with_variables(resized)
    if any(source.spec.dtype.char not in _CLASSIC_TYPES for source in bundle.arrays.values()):
        bundle = bundle.with_attrs({"": without_keys(bundle.groups[""], [_CLASSIC_MODEL])})
    return bundle


def _resize_bare_dimensions(bundle: Bundle) -> dict[str, Variable]:
    """Return new datasets for the dimensions without values whose variables have changed in length."""
    resized = {}
    for key, length in _find_lengths(bundle).items():
        attrs = bundle.variables[key].attrs
        if key in bundle.opaque and _is_bare(attrs) and not _has_length(bundle.opaque[key].handle, length):
            resized[key] = _make_bare_dimension(length, attrs)
    return resized


def _has_length(dimension: object, length: int) -> bool:
    """Return whether a stored dimension fits variables of this length. An unlimited one grows to theirs."""
    if not isinstance(dimension, Node):
        return True
    dataset = dimension.open()
    return len(dataset) == length or (dataset.maxshape == (None,) and len(dataset) < length)


def _link_dimensions(bundle: Bundle) -> dict[str, Attributes]:
    """Return the attributes of each variable, with those that tie it to its dimensions made anew."""
    scales, definitions = set(_find_scales(bundle).values()), _find_definitions(bundle)
    result: dict[str, Attributes] = {}
    for key, dimensions in _find_dimensions(bundle).items():
        attrs = without_keys(bundle.variables[key].attrs, _LINKS)
        if key not in scales:
            if _is_scale(attrs):
                attrs = without_keys(attrs, _MARKERS)
            elif key not in definitions or definitions[key].dimensions != dimensions:
                attrs = without_keys(attrs, _OWN)
            if dimensions:
                attrs["DIMENSION_LIST"] = partial(_attach_dimensions, dimensions)
        elif not isinstance(attrs["CLASS"], StoredAttribute):
            attrs = {"CLASS": _make_scale, **without_keys(attrs, ["CLASS"])}
        result[key] = attrs
    return result


def _make_scale(dataset: h5py.Dataset, _: str) -> None:
    """HDF5 knows a scale only by a string that it has written itself."""
    dataset.make_scale()


def _attach_dimensions(dimensions: _Dimensions, variable: h5py.Dataset, _: str) -> None:
    for axis, key in enumerate(dimensions):
        variable.dims[axis].attach_scale(variable.file[key])


def _report_fixed_lengths(bundle: Bundle) -> None:
    rewritten = []
    for key, source in bundle.arrays.items():
        attrs = bundle.variables[key].attrs
        marker = attrs.get("DIMENSION_LIST") or attrs.get("CLASS")
        if isinstance(marker, StoredAttribute) and not stored_node(source) and None in marker.owner.open().maxshape:
            rewritten.append(key)
    if rewritten:
        detail(f"written anew, and no longer able to grow along an unlimited dimension: {format_list(rewritten, 6)}.")


DIALECT = Dialect(
    NETCDF, _recognises, _read, _store, _check, (".nc", ".nc4"), _MARKERS, has_missing=True, has_times=True
)
