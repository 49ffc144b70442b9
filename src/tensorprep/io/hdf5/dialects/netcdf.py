"""netCDF-4: variables as stored, neither masked nor scaled. Their dimensions are their axis labels."""

from __future__ import annotations

import numpy as np

from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import held
from tensorprep.io.format import Output
from tensorprep.io.hdf5.axes import require_aligned
from tensorprep.io.hdf5.dataset import HDF5_ERRORS, Hdf5Array
from tensorprep.io.hdf5.dialect import Dialect, is_whole
from tensorprep.io.hdf5.scan import address_of
from tensorprep.model.attributes import Attributes, attribute, text_attribute
from tensorprep.model.bundle import AxisLabels, Bundle, Opaque
from tensorprep.model.errors import UsageError
from tensorprep.model.spec import native
from tensorprep.model.wording import listed

_NAME = "netCDF"
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
_OWN = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates")
_PACKING = ("_FillValue", "_Unsigned", "scale_factor", "add_offset")
_MARKERS = (*_OWN, "DIMENSION_LIST", "REFERENCE_LIST", "CLASS", "NAME")


def _recognises(bundle: Bundle) -> bool:
    return any(name in attrs for attrs in bundle.attrs.values() for name in _OWN)


def _read(bundle: Bundle) -> Bundle:
    bare = {
        key: Opaque("a netCDF dimension without values", source.dataset)
        for key, source in bundle.arrays.items()
        if isinstance(source, Hdf5Array) and _is_bare(bundle.attrs[key])
    }
    arrays = {key: source for key, source in bundle.arrays.items() if key not in bare}
    axes = {key: labels for key in arrays if any(labels := _dimensions(bundle, key))}
    return bundle.but(arrays=arrays, opaque={**bundle.opaque, **bare}, axes=axes)


def _is_bare(attrs: Attributes) -> bool:
    return (text_attribute(attrs, "NAME") or "").startswith(_BARE_DIMENSION)


def _dimensions(bundle: Bundle, key: str) -> AxisLabels:
    attrs, paths = bundle.attrs.get(key, {}), bundle.conventions.details["paths"]
    if text_attribute(attrs, "CLASS") == "DIMENSION_SCALE":
        return (key,)
    try:
        file = attrs["DIMENSION_LIST"].owner.file
        return tuple(paths[address_of(file[each[0]])] for each in attribute(attrs, "DIMENSION_LIST"))
    except (*HDF5_ERRORS, IndexError):
        return ()


def _lengths(bundle: Bundle) -> dict[str, int]:
    """Of the dimensions, by the variables that run over them."""
    places = {key: labels for key in bundle.arrays if (labels := _dimensions(bundle, key))}
    for key, labels in places.items():
        if bundle.axes.get(key, labels) != labels:
            raise UsageError(f"'{key}' no longer runs over {' x '.join(map(str, labels))}.")
        for label in labels:
            if label not in bundle.arrays and label not in bundle.opaque:
                raise UsageError(f"'{key}' needs its dimension '{label}'.")
    return require_aligned(bundle, places)


def _check(bundle: Bundle) -> None:
    if not is_whole(bundle, _NAME):
        raise UsageError("only a whole netCDF file can be written as one.")
    for key, source in bundle.arrays.items():
        if source.spec.sparse:
            raise UsageError(f"'{key}' must be dense.")
    _lengths(bundle)


def _store(bundle: Bundle, _: Output) -> Bundle:
    """A dimension without values takes the length that its variables now have."""
    arrays, opaque, attrs = dict(bundle.arrays), dict(bundle.opaque), dict(bundle.attrs)
    for key, length in _lengths(bundle).items():
        dataset = opaque[key].handle if key in opaque and _is_bare(attrs[key]) else None
        if dataset is not None and getattr(dataset, "maxshape", None) not in ((length,), (None,)):
            del opaque[key]
            arrays[key] = held(np.broadcast_to(np.float32(0), length))
            attrs[key] = {**attrs[key], "NAME": np.bytes_(f"{_BARE_DIMENSION}{length:10}")}
    _note_changes(bundle)
    return bundle.but(arrays=arrays, opaque=opaque, attrs=attrs)


def _note_changes(bundle: Bundle) -> None:
    for key, source in bundle.arrays.items():
        attrs = bundle.attrs.get(key, {})
        marker = attrs.get("DIMENSION_LIST") or attrs.get("CLASS")
        if marker is None or isinstance(source, Hdf5Array):
            continue
        if None in marker.owner.maxshape:
            runtime().note(f"'{key}' is written anew, and may no longer grow along an unlimited dimension.")
        packing = [name for name in _PACKING if name in attrs]
        if packing and source.spec.dtype != native(marker.owner.dtype):
            runtime().note(f"'{key}' is now {source.spec.dtype}, but keeps its {listed(packing)} as they were.")


DIALECT = Dialect(_NAME, _recognises, _read, _store, _check, (".nc", ".nc4"), _MARKERS)
