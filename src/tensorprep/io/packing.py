"""Between the values that ops see, and the numbers that a file stores with attributes such as `scale_factor`."""

from __future__ import annotations

from tensorprep.model.attributes import PACKING, Attributes, is_time_count
from tensorprep.model.bundle import Bundle

NETCDF = "netCDF"
"""The dialect in which each type has a default fill value."""


def unpack(bundle: Bundle) -> Bundle:
    """Return the bundle with packed numbers, fill values and CF times decoded. Each stored form becomes `packed`."""
    is_netcdf = bundle.encoding.dialect == NETCDF
    if not is_netcdf and not any(_may_be_packed(each.attrs) for each in bundle.variables.values() if each.attrs):
        return bundle
    from tensorprep.io.cf.decoding import decode_variables

    return bundle.with_variables(decode_variables(bundle, is_netcdf=is_netcdf))


def repack(bundle: Bundle, *, is_netcdf: bool = False) -> Bundle:
    """Return the bundle with each stored form that has survived in place of its values, for a writer of attributes."""
    if not any(each.packed for each in bundle.variables.values()):
        return bundle
    from tensorprep.io.cf.restoring import restore_variables

    return bundle.with_variables(restore_variables(bundle, is_netcdf=is_netcdf))


def _may_be_packed(attrs: Attributes) -> bool:
    return any(name in attrs for name in (*PACKING, "dtype")) or is_time_count(attrs)
