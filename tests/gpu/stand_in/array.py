"""`cupy.ndarray`, with only the members that it documents and the source needs."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from . import rules
from .fake_gpu import Hazard, current_gpu


def wrap(values):
    """A result, which is an array even where NumPy gives a scalar."""
    values = np.asarray(values)
    rules.check_dtype(values.dtype)
    current_gpu().allocate(values)
    array = object.__new__(ndarray)
    array._values, array._device = values, current_gpu().device()
    return array


def unwrap(array):
    if not isinstance(array, ndarray):
        raise TypeError(f"Unsupported type {type(array)}")
    if array._device != current_gpu().device():
        raise Hazard(f"an array of cuda:{array._device} is used on cuda:{current_gpu().device()}")
    return array._values


def operand(value):
    if isinstance(value, ndarray):
        return unwrap(value)
    rules.check_scalar(value)
    return value


@contextmanager
def _launched(name):
    current_gpu().launch(name)
    try:
        with np.errstate(all="ignore"):
            yield
    except IndexError as error:
        raise Hazard(f"CuPy would wrap around: {error}") from error


def kernel(function, *operands, **options):
    with _launched(function.__name__):
        return wrap(function(*operands, **options))


def ufunc(function):
    def call(*operands, out=None, casting="same_kind"):
        if len(operands) != getattr(function, "nin", 2):
            raise TypeError(f"Wrong number of arguments for {function.__name__}")
        values = [rules.flushed(operand(each)) for each in operands]
        result = kernel(lambda: rules.flushed(function(*values)))
        if out is None:
            return result
        if out.shape != result.shape:
            raise ValueError("Out shape is mismatched")
        if not np.can_cast(result.dtype, out.dtype, casting):
            raise TypeError(f"Cannot cast output operand from {result.dtype} to {out.dtype}")
        unwrap(out)[...] = rules.converted(result._values, out.dtype)
        return out

    return call


def _index(index):
    items = index if isinstance(index, tuple) else (index,)
    if any(isinstance(item, np.ndarray | list | range) for item in items):
        raise Hazard("a host array is used as an index, which CuPy would upload each time")
    return tuple(unwrap(item) if isinstance(item, ndarray) else item for item in items)


def _reduction(function):
    def reduce(self, axis=None):
        rules.check_axis(axis)
        return kernel(function, rules.flushed(unwrap(self)), axis=axis)

    return reduce


def _sum(values, axis):
    """A GPU adds in another order than NumPy, so this does too."""
    return np.sum(np.ascontiguousarray(np.flip(values, axis)) if values.ndim else values, axis)


class ndarray:
    __slots__ = ("_device", "_values")
    __array_ufunc__ = None
    __hash__ = None

    shape = property(lambda self: self._values.shape)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    itemsize = property(lambda self: self._values.itemsize)
    nbytes = property(lambda self: self._values.nbytes)
    flags = property(
        lambda self: SimpleNamespace(c_contiguous=self._values.flags.c_contiguous, owndata=self._values.flags.owndata)
    )
    __cuda_array_interface__ = property(lambda self: {"shape": self.shape, "typestr": self.dtype.str, "version": 3})
    real = property(lambda self: wrap(unwrap(self).real))
    imag = property(lambda self: wrap(unwrap(self).imag))

    data = property(lambda self: SimpleNamespace(ptr=self._values.ctypes.data))
    device = property(lambda self: SimpleNamespace(id=self._device))

    # There is no `any` or `all`, as CuPy takes seconds to compile each.
    argmax, min, max, sum = _reduction(np.argmax), _reduction(np.min), _reduction(np.max), _reduction(_sum)

    def __dlpack_device__(self):
        return 2, self._device

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_function__(self, function, *_):
        raise Hazard(f"numpy.{function.__name__} is given a device array")

    def get(self):
        current_gpu().downloads.append(self.nbytes)
        current_gpu().waits += not self.ndim
        return self._values.copy()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        raise Hazard("iterating over a device array makes an array of each value")

    def __getitem__(self, index):
        index = _index(index)
        arrays = [item for item in index if isinstance(item, np.ndarray)]
        current_gpu().waits += any(array.dtype == bool for array in arrays)
        return kernel(unwrap(self).__getitem__, index) if arrays else wrap(unwrap(self)[index])

    def __setitem__(self, index, new):
        index, new = _index(index), operand(new)
        if isinstance(new, np.ndarray):
            new = rules.converted(new, self.dtype)
        with _launched("__setitem__"):
            rules.check_scatter(self.shape, index, new)
            unwrap(self)[index] = new

    def astype(self, dtype, *, copy=True):
        if not copy and dtype == self.dtype:
            return self
        return kernel(rules.converted, unwrap(self), np.dtype(dtype))

    def copy(self):
        return kernel(unwrap(self).copy)

    def view(self, dtype):
        return wrap(unwrap(self).view(dtype))

    def ravel(self):
        return wrap(unwrap(self).ravel())

    def reshape(self, *shape):
        return wrap(unwrap(self).reshape(*shape))

    def transpose(self, *axes):
        return wrap(unwrap(self).transpose(*axes))

    def take(self, indices, axis=None):
        return kernel(unwrap(self).take, *_index(indices), axis=axis)

    def __matmul__(self, other):
        return kernel(np.matmul, unwrap(self), unwrap(other))

    def __neg__(self):
        return ufunc(np.negative)(self)

    def __abs__(self):
        return ufunc(np.abs)(self)

    def __invert__(self):
        return ufunc(np.invert)(self)


def _add_operators():
    comparisons = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
    comparisons |= {"gt": np.greater, "ge": np.greater_equal}
    arithmetic = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}
    arithmetic |= {"floordiv": rules.floor_divide, "mod": rules.remainder, "lshift": np.left_shift}
    arithmetic |= {"rshift": np.right_shift, "and": np.bitwise_and, "or": np.bitwise_or}
    for name, function in (comparisons | arithmetic).items():
        call = ufunc(function)
        setattr(ndarray, f"__{name}__", lambda self, other, call=call: call(self, other))
        if name in arithmetic:
            setattr(ndarray, f"__r{name}__", lambda self, other, call=call: call(other, self))
            setattr(ndarray, f"__i{name}__", lambda self, other, call=call: call(self, other, out=self))


_add_operators()
