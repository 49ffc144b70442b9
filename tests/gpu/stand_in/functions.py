"""The functions of `cupy`. Each takes only arguments that CuPy 14 documents; `test_stand_in.py` compares them."""

import numpy as np

from . import rules
from .array import kernel, ndarray, operand, ufunc, unwrap, wrap
from .fake_gpu import Hazard, current_gpu

abs, add, divide = ufunc(np.abs), ufunc(np.add), ufunc(np.divide)
minimum, maximum = ufunc(np.minimum), ufunc(np.maximum)
isfinite, isinf, isnan = ufunc(np.isfinite), ufunc(np.isinf), ufunc(np.isnan)
log1p, sqrt, trunc = ufunc(np.log1p), ufunc(np.sqrt), ufunc(np.trunc)
subtract, multiply, negative, power = map(ufunc, (np.subtract, np.multiply, np.negative, np.power))
floor_divide, remainder = ufunc(rules.floor_divide), ufunc(rules.remainder)
fmod, sign, copysign = map(ufunc, (np.fmod, np.sign, np.copysign))
equal, not_equal, less, less_equal = map(ufunc, (np.equal, np.not_equal, np.less, np.less_equal))
greater, greater_equal = map(ufunc, (np.greater, np.greater_equal))
logical_and, logical_or, logical_not = map(ufunc, (np.logical_and, np.logical_or, np.logical_not))
log, log2, log10, exp, expm1 = map(ufunc, (np.log, np.log2, np.log10, np.exp, np.expm1))
floor, ceil, rint, sin, cos, tanh = map(ufunc, (np.floor, np.ceil, np.rint, np.sin, np.cos, np.tanh))


def clip(a, a_min, a_max):
    return minimum(maximum(a, a_min), a_max)


def asarray(a, *, order=None):
    if isinstance(a, ndarray):
        return a
    if not isinstance(a, np.ndarray | np.generic):
        raise TypeError(f"Unsupported type {type(a)}")
    array = wrap(np.array(a, order=order or "K"))
    current_gpu().uploads.append(array.nbytes)
    current_gpu().pinned_bytes += array.nbytes * (current_gpu().pinned.get(id(a)) is a)
    return array


def from_dlpack(array):
    if array.__dlpack_device__() != (2, current_gpu().device()):
        raise Hazard("the producer would be given a stream of another device")
    return array.__dlpack__(stream=1)  # here, the capsule is the array itself


def ascontiguousarray(a):
    return kernel(np.ascontiguousarray, unwrap(a))


def empty(shape, dtype=float):
    """Not zeros, so that reading it before writing it shows."""
    return wrap(np.full(shape, 93).astype(dtype))


def zeros(shape, dtype=float):
    return kernel(np.zeros, shape, dtype)


def zeros_like(a):
    return kernel(np.zeros_like, unwrap(a))


def ones(shape, dtype=float):
    return kernel(np.ones, shape, dtype)


def full(shape, fill_value, dtype=None):
    return kernel(np.full, shape, operand(fill_value), dtype)


def arange(start, stop=None, *, dtype=None):
    bounds = (start,) if stop is None else (start, stop)
    for bound in bounds:
        rules.check_scalar(bound)
    return kernel(np.arange, *bounds, dtype=dtype)


def concatenate(tup, axis=0):
    return kernel(np.concatenate, [unwrap(array) for array in tup], axis)


def stack(tup):
    return kernel(np.stack, [unwrap(array) for array in tup])


def expand_dims(a, axis):
    return wrap(np.expand_dims(unwrap(a), axis))


def where(condition, x, y):
    x, y = operand(x), operand(y)
    dtype = np.result_type(x, y)
    # NumPy would wrap a Python int that the dtype cannot hold. CuPy refuses it, as `np.array` does.
    return kernel(np.where, unwrap(condition), np.array(x, dtype), np.array(y, dtype))


def flatnonzero(a):
    current_gpu().waits += 1
    return kernel(np.flatnonzero, rules.flushed(unwrap(a)))


def cumsum(a, *, dtype=None):
    return kernel(np.cumsum, unwrap(a), dtype=dtype)


def bincount(x):
    return kernel(np.bincount, unwrap(x))


def sort(a, *, kind=None):
    return kernel(np.sort, unwrap(a), kind=_stable(kind))


def argsort(a, *, kind=None):
    return kernel(np.argsort, unwrap(a), kind=_stable(kind))


def lexsort(keys):
    if keys.ndim != 2:
        raise NotImplementedError("lexsort takes one array with a row for each key")
    return kernel(np.lexsort, unwrap(keys))


def searchsorted(a, v, side="left"):
    rules.check_comparable(unwrap(a), unwrap(v))
    return kernel(np.searchsorted, unwrap(a), unwrap(v), side)


def _stable(kind):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return "stable"
