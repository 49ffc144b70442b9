"""Slow functions of values that repeat, as counts do, computed by NumPy once for each run of repeats."""

from __future__ import annotations

from functools import cache

import numpy as np

from tensorprep.backend import native
from tensorprep.model.dtypes import DType
from tensorprep.model.tensors import Array

_TRANSCENDENTAL = ("log", "log1p", "log2", "log10", "exp", "expm1", "sin", "cos", "tanh")
_FEW_VALUES = 1 << 13


def try_apply_to_repeats(function: str, values: Array) -> Array | None:
    """Return NumPy's function of the values, bit for bit, or None if calling it on all of them is as quick."""
    is_worthwhile = function in _TRANSCENDENTAL and native.supports(values) and _FEW_VALUES < values.size < 2**31
    if not (is_worthwhile and values.dtype in (np.float32, np.float64) and _is_scalar_loop(function, values.dtype)):
        return None
    found = native.find_repeats(values)
    return None if found is None else native.gather(getattr(np, function)(found[0]), found[1])


@cache
def _is_scalar_loop(function: str, dtype: DType) -> bool:
    """Return whether NumPy has no vectorised version of the function for this processor."""
    from numpy.lib.introspect import opt_func_info

    loops = opt_func_info(f"^{function}$").get(function, {})
    return loops.get(2 * dtype.char, {}).get("current", "baseline").startswith("baseline")
