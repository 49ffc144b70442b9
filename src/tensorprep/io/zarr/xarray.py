"""xarray's conventions for Zarr: each array names its dimensions, and one that is named like its own is a coordinate.

Within this package, every version's names are the attribute `_ARRAY_DIMENSIONS`, as in version 2.
"""

from __future__ import annotations

import base64
import posixpath
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorprep.io.cf.coordinates import show_coordinates
from tensorprep.io.packing import NETCDF
from tensorprep.io.registry import Output
from tensorprep.io.tree.dialects import Dialect
from tensorprep.model.attributes import MEANING, read_attribute, read_text_list_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import DType, is_float, is_integer_or_float
from tensorprep.model.errors import UsageError
from tensorprep.model.variable import Dims

DIMENSIONS = "_ARRAY_DIMENSIONS"
FILL_VALUE = "_FillValue"


def _recognises(bundle: Bundle) -> bool:
    return any(DIMENSIONS in attrs for attrs in bundle.attrs.values())


def _read(bundle: Bundle) -> Bundle:
    """Label the axes. Where one name has several lengths, as in an image pyramid, each array gets its own label."""
    axes: dict[str, Dims] = {}
    lengths: dict[str | None, set[int]] = {}
    for key, source in bundle.arrays.items():
        names = read_text_list_attribute(bundle.attrs.get(key, {}), DIMENSIONS)
        if names and len(names) == source.spec.rank:
            axes[key] = tuple(_find_dimension(bundle, posixpath.dirname(key), name) for name in names)
            for label, size in zip(axes[key], source.shape, strict=True):
                lengths.setdefault(label, set()).add(size)
    variables = {}
    for key, variable in bundle.variables.items():
        dims = tuple(f"{key}/{label}" if label and len(lengths[label]) > 1 else label for label in axes.get(key, ()))
        attrs = without_keys(variable.attrs, [DIMENSIONS])
        variables[key] = variable.replace(dims=dims, attrs=attrs, index_of=key if dims == (key,) else None)
    return bundle.replace(items=variables, defines_axes=True)


def _find_dimension(bundle: Bundle, group: str, name: str) -> str | None:
    """Return the key of the nearest coordinate of that name, or else the name within the array's own group."""
    steps = group.split("/") if group else []
    keys = ["/".join([*steps[:depth], name]) for depth in range(len(steps), -1, -1)]
    return next((key for key in keys if key in bundle.arrays), keys[0]) if name else None


def _check(bundle: Bundle) -> None:
    for key, source in bundle.arrays.items():
        if source.spec.sparse:
            raise UsageError(f"'{key}' must be dense.")


def _store(bundle: Bundle, _: Output) -> Bundle:
    """Name every dimension, since xarray opens no store that lacks one."""
    from tensorprep.io.cf.encoding import encode

    bundle = encode(show_coordinates(_drop_bare_dimensions(bundle)), is_netcdf=False)
    attrs = {}
    for key, source in bundle.arrays.items():
        labels = (bundle.label(key, axis) or f"{key}_dim_{axis}" for axis in range(source.spec.rank))
        names = [posixpath.basename(bundle.indexes.get(label, label)) for label in labels]
        attrs[key] = {**_unwrap_lone_numbers(bundle.variables[key].attrs), DIMENSIONS: names}
    return bundle.with_attrs(attrs)


def _drop_bare_dimensions(bundle: Bundle) -> Bundle:
    """netCDF has a member for each dimension without values. Here it is only a name on the arrays."""
    bare = bundle.opaque.keys() & bundle.sizes.keys() if bundle.encoding.dialect == NETCDF else ()
    return bundle.replace(items=without_keys(bundle.variables, bare))


def _unwrap_lone_numbers(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """netCDF stores a number as a list of one, and xarray expects it bare."""
    values = {name: np.ravel(read_attribute(attrs, name)) for name in MEANING if name in attrs}
    return {**attrs, **{name: value[0] for name, value in values.items() if value.size == 1}}


def decode_fill_value(value: Any, dtype: DType) -> Any:
    """Return a `_FillValue` in the array's dtype. In version 3, xarray spells a float as its bytes in base64."""
    if isinstance(value, str) and is_float(dtype):
        (value,) = struct.unpack("<d", base64.standard_b64decode(value))
    return dtype.type(value) if is_integer_or_float(dtype) and isinstance(value, np.number | float) else value


def encode_fill_value(value: Any, dtype: DType) -> Any:
    if is_float(dtype) and isinstance(value, int | float):
        return base64.standard_b64encode(struct.pack("<d", value)).decode()
    return value


XARRAY = Dialect("xarray", _recognises, _read, _store, _check, has_missing=True, has_times=True)
