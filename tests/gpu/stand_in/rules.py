"""Where CuPy 14 differs from NumPy, on plain NumPy values."""

import numpy as np

from .fake_gpu import Hazard

DTYPES = "?bBhHiIlLqQefdFD"


def check_dtype(dtype):
    if (dtype.char not in DTYPES and dtype.name != "bfloat16") or not dtype.isnative:
        raise ValueError(f"Unsupported dtype {dtype}")


def check_scalar(value):
    if isinstance(value, np.generic):
        check_dtype(value.dtype)
    elif not isinstance(value, int | float | complex):
        raise TypeError(f"Unsupported type {type(value)}")
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise OverflowError("Python int too large to convert to C long")


def flushed(values):
    """Kernels are compiled with -ftz=true, so they read and write a subnormal float32 as zero."""
    if not isinstance(values, np.ndarray | np.generic) or values.dtype.char not in "fF":
        return values
    values = np.array(values)
    for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
        part[np.abs(part) < np.finfo(np.float32).tiny] *= 0
    return values


def converted(values, dtype):
    check_dtype(dtype)
    if dtype == values.dtype:
        return values.copy("K")
    if values.dtype.kind == "c" and dtype.kind not in "cb":
        raise Hazard("the imaginary part would be dropped")
    if values.dtype.kind == "f" and dtype.kind in "iu":
        whole, limits = np.trunc(values.astype(np.float64)), np.iinfo(dtype)
        if not ((whole >= float(limits.min)) & (whole < float(limits.max + 1))).all():
            raise Hazard(f"a float outside {dtype} is cast, which CUDA and NumPy do differently")
    with np.errstate(all="ignore"):
        return flushed(flushed(values).astype(dtype))


def floor_divide(x, y):
    """CuPy floors the rounded quotient of floats (`_floor_divide` in its carray.cuh), so 1.0 // 0.1 is 10."""
    return np.floor(np.divide(x, y)) if np.result_type(x, y).kind == "f" else np.floor_divide(x, y)


def remainder(x, y):
    return x - floor_divide(x, y) * y if np.result_type(x, y).kind == "f" else np.remainder(x, y)


def check_axis(axis):
    if axis == ():
        raise Hazard("CuPy does not document a reduction over no axes")


def check_comparable(first, second):
    """`searchsorted` compares in C, where a negative int32 is above any uint32."""
    if first.dtype.kind != second.dtype.kind:
        raise Hazard(f"{first.dtype} and {second.dtype} would be compared by the rules of C")


def check_scatter(shape, index, values):
    """Where an index repeats, any of its values may win."""
    if np.ndim(values) and any(isinstance(item, np.ndarray) and item.dtype != bool for item in index):
        cells = np.arange(np.prod(shape, dtype=np.int64)).reshape(shape)[index]
        if len(np.unique(cells)) < cells.size:
            raise Hazard("a repeated index is assigned to")
