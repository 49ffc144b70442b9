"""NumPy's `//` and `%` on a GPU. For floats CuPy takes floor(x / y), by which 1.0 // 0.1 is 10 rather than 9."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorprep.model.dtypes import FLOAT32, is_float
from tensorprep.model.tensors import Array


def divide_on_gpu(xp: Any, function: str, dividend: Array, divisor: Array) -> Array:
    """Return NumPy's `floor_divide` or `remainder`. One operand may be a scalar on the host."""
    dtype = np.result_type(getattr(dividend, "dtype", dividend), getattr(divisor, "dtype", divisor))
    if not is_float(dtype):
        return getattr(xp, function)(dividend, divisor)
    wide = np.promote_types(dtype, FLOAT32)  # NumPy divides float16 as float32
    operands = [
        each.astype(wide, copy=False) if isinstance(each, xp.ndarray) else xp.full((), dtype.type(each), wide)
        for each in (dividend, divisor)
    ]
    divide = _floor_divide if function == "floor_divide" else _remainder
    return divide(xp, *operands).astype(dtype, copy=False)


def _remainder(xp: Any, dividend: Array, divisor: Array) -> Array:
    rest = xp.fmod(dividend, divisor)
    return xp.copysign(xp.where(_signs_differ(rest, divisor), rest + divisor, rest), divisor)


def _floor_divide(xp: Any, dividend: Array, divisor: Array) -> Array:
    rest, ratio = xp.fmod(dividend, divisor), dividend / divisor
    # `fmod` is exact, so this is within rounding of a whole number.
    quotient = (dividend - rest) / divisor
    quotient = xp.where(_signs_differ(rest, divisor), quotient - 1, quotient)
    whole = xp.floor(quotient)
    whole = xp.where(quotient - whole > 0.5, whole + 1, whole)
    return xp.where(divisor == 0, ratio, xp.copysign(whole, ratio))


def _signs_differ(rest: Array, divisor: Array) -> Array:
    return (rest != 0) & ((rest < 0) != (divisor < 0))
