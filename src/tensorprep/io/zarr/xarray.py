"""xarray's conventions for Zarr: each array names its dimensions, and one that is named like its own is a coordinate.

Within this package, every version's names are the attribute `_ARRAY_DIMENSIONS`, as in version 2.
"""

from __future__ import annotations

import posixpath
from typing import Any

import numpy as np

from tensorprep.io.cf.coordinates import show_coordinates
from tensorprep.io.packing import NETCDF
from tensorprep.io.registry import Output
from tensorprep.io.tree.dialects import Dialect
from tensorprep.io.zarr.attributes import JsonArray
from tensorprep.io.zarr.dimensions import Dimensions
from tensorprep.model.attributes import MEANING, Attributes, read_attribute, read_text_list_attribute, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError

DIMENSIONS = "_ARRAY_DIMENSIONS"


def _recognises(bundle: Bundle) -> bool:
    return any(DIMENSIONS in attrs for attrs in bundle.attrs.values())


def _read(bundle: Bundle) -> Bundle:
    names = {key: read_text_list_attribute(bundle.variables[key].attrs, DIMENSIONS) for key in bundle.arrays}
    dimensions = Dimensions(bundle, {key: own for key, own in names.items() if len(own) == bundle[key].spec.rank})
    indexes = dimensions.indexes()
    variables = {
        key: each.replace(
            dims=dimensions.dims(key), attrs=without_keys(each.attrs, [DIMENSIONS]), index_of=indexes.get(key)
        )
        for key, each in bundle.variables.items()
    }
    return bundle.replace(items=variables, defines_axes=True)


def _check(bundle: Bundle) -> None:
    for key, source in bundle.arrays.items():
        if source.spec.sparse:
            raise UsageError(f"'{key}' must be dense.")


def _store(bundle: Bundle, _: Output) -> Bundle:
    """Name every dimension, since xarray opens no store that lacks one."""
    from tensorprep.io.cf.encoding import encode

    bundle = encode(show_coordinates(_drop_bare_dimensions(bundle)), is_netcdf=False)
    attrs = {path: _unwrap_lone_values(own) for path, own in bundle.groups.items()}
    for key, source in bundle.arrays.items():
        labels = (bundle.label(key, axis) or f"{key}_dim_{axis}" for axis in range(source.spec.rank))
        names = [posixpath.basename(bundle.indexes.get(label, label)) for label in labels]
        attrs[key] = {**_unwrap_lone_values(bundle.variables[key].attrs), DIMENSIONS: names}
    return bundle.with_attrs(attrs)


def _drop_bare_dimensions(bundle: Bundle) -> Bundle:
    """netCDF has a member for each dimension without values. Here it is only a name on the arrays."""
    bare = bundle.opaque.keys() & bundle.sizes.keys() if bundle.encoding.dialect == NETCDF else ()
    return bundle.replace(items=without_keys(bundle.variables, bare))


def _unwrap_lone_values(attrs: Attributes) -> dict[str, Any]:
    """netCDF stores a scalar as a list of one, and xarray expects it bare."""
    result = dict(attrs)
    for name in attrs:
        value = read_attribute(attrs, name)
        is_meant_as_list = isinstance(value, JsonArray) and name not in MEANING
        if isinstance(value, np.ndarray) and value.shape == (1,) and not is_meant_as_list:
            result[name] = value[0]
    return result


XARRAY = Dialect("xarray", _recognises, _read, _store, _check, has_missing=True, has_times=True)
