"""Puts back the stored form of the arrays whose values no step has changed."""

from __future__ import annotations

from typing import Any

from tensorprep.engine.sources.basic import host_blocks
from tensorprep.io.cf.attributes import DEFAULT_FILLS, FILL_VALUE, Packing, find_bounded
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_float
from tensorprep.model.source import Source
from tensorprep.model.variable import Variable


def restore_variables(bundle: Bundle, *, is_netcdf: bool) -> dict[str, Variable]:
    """Return the variables that still have their stored form, in it, with what the new file would not imply."""
    owners, restored = find_bounded(bundle), {}
    for key, variable in bundle.variables.items():
        packing = packing_of(variable)
        if not (packing and variable.packed):
            continue
        attrs = _merge_attributes(variable, variable.packed, packing)
        if not is_netcdf and _needs_fill_value(variable.packed.source, packing):
            attrs[FILL_VALUE] = DEFAULT_FILLS[packing.stored]
        owner = packing_of(bundle.variables[owners[key]]) if owners.get(key) in bundle.arrays else None
        if not owner or owner.time != packing.time:
            attrs.update(packing.inherited)
        restored[key] = variable.replace(data=variable.packed.data, attrs=attrs, packed=None)
    return restored


def packing_of(variable: Variable) -> Packing | None:
    encoding = variable.packed and variable.packed.encoding
    return encoding if isinstance(encoding, Packing) else None


def _merge_attributes(variable: Variable, packed: Variable, packing: Packing) -> dict[str, Any]:
    """Return the variable's attributes and those that unpack it, in the order in which they were stored."""
    attrs = {**variable.attrs, **{name: packed.attrs[name] for name in packing.attribute_names if name in packed.attrs}}
    return {name: attrs[name] for name in (*packed.attrs, *attrs) if name in attrs}


def _needs_fill_value(stored: Source, packing: Packing) -> bool:
    """Return whether netCDF's default must be declared outside netCDF.

    A needless one makes xarray show integers as floats, or warn of two fill values, so those arrays are searched.
    """
    if not packing.has_default_fill:
        return False
    if is_float(packing.scaled_dtype) and not packing.fills:
        return True
    return any(DEFAULT_FILLS[packing.stored] in block.data for block in host_blocks(stored.flat() or stored))
