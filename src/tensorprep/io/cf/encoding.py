"""Values as the numbers and attributes from which a reader of the CF conventions gets them back."""

from __future__ import annotations

from typing import Any

from tensorprep.io.cf.decoding import DEFAULT_FILLS, FILL_VALUE, Packing, find_bounded
from tensorprep.model.bundle import Bundle
from tensorprep.model.variable import Variable


def restore_variables(bundle: Bundle, *, is_netcdf: bool) -> dict[str, Variable]:
    """Return the variables that still have their stored form, in it. What the new file would not imply is spelled out."""
    owners, restored = find_bounded(bundle), {}
    for key, variable in bundle.variables.items():
        packing = _packing_of(variable)
        if not (packing and variable.packed):
            continue
        attrs = _merge_attributes(variable, variable.packed, packing)
        if packing.has_default_fill and not is_netcdf:
            attrs[FILL_VALUE] = DEFAULT_FILLS[packing.stored]
        owner = _packing_of(bundle.variables[owners[key]]) if key in owners else None
        if not owner or owner.time != packing.time:
            attrs.update(packing.inherited)
        restored[key] = variable.replace(data=variable.packed.data, attrs=attrs, packed=None)
    return restored


def _packing_of(variable: Variable) -> Packing | None:
    encoding = variable.packed and variable.packed.encoding
    return encoding if isinstance(encoding, Packing) else None


def _merge_attributes(variable: Variable, packed: Variable, packing: Packing) -> dict[str, Any]:
    """Return the variable's attributes and those that unpack it, in the order in which they were stored."""
    attrs = {**variable.attrs, **{name: packed.attrs[name] for name in packing.attribute_names if name in packed.attrs}}
    return {name: attrs[name] for name in (*packed.attrs, *attrs) if name in attrs}
