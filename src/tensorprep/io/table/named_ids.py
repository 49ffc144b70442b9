"""A table cannot tie positions to the rows that they mean, so it gets the names of those rows."""

from __future__ import annotations

from functools import partial

from tensorprep.engine.axes import is_id_matrix
from tensorprep.engine.axis_names import find_row_names
from tensorprep.engine.matching import has_repeats
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import load_values
from tensorprep.engine.sources.validation import validate_indices
from tensorprep.io.tree.views import map_on_host
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_masked, nullable_dtype
from tensorprep.model.missing import fill_missing, missing_mask, with_missing
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Variable


def name_ids(bundle: Bundle) -> Bundle:
    """Return the bundle with names in each matrix of positions among its own rows, or among those of a search."""
    named = {}
    for key in [key for key in bundle.arrays if is_id_matrix(bundle[key])]:
        ids = bundle[key]
        index = find_row_names(bundle, ids.refers_to or "")
        is_own = ids.refers_to == ids.dim()
        if index is None or not (is_own or bundle[index].auxiliary):
            continue
        names = load_values(bundle.find(index), f"'{index}'")
        if missing_mask(names).any() or has_repeats(bundle.find(index)):
            note(f"'{key}' holds positions, as the names in '{index}' do not tell all rows apart.")
            continue
        names, has_gaps = fill_missing(names), is_masked(ids.spec.dtype)
        dtype = nullable_dtype(names.dtype) if has_gaps else names.dtype
        source = map_on_host(ids.source, dtype, partial(_look_up, names, key)).with_spec(nullable=has_gaps)
        named[key] = Variable(source, ids.dims)
        if index in bundle.variables:
            named[index] = bundle[index].replace(listed=is_own)
    return bundle.with_variables(named)


def _look_up(names: Array, key: str, ids: Array) -> Array:
    found = names[validate_indices(fill_missing(ids), len(names), f"'{key}'")]
    return with_missing(found, missing_mask(ids)) if is_masked(ids.dtype) else found
