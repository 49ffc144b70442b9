"""A strict stand-in for CuPy 14, which computes with NumPy.

It offers only what CuPy documents, refuses what CuPy refuses, and raises `Hazard` where CuPy would carry on with a
wrong result or a hidden transfer. It shows that the calls are right. It says nothing about speed.
"""

from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numpy as np

from . import functions
from .array import ndarray
from .fake_gpu import CUDADriverError, CUDARuntimeError, OutOfMemoryError, current_gpu
from .raw_kernel import RawKernel

FUNCTIONS = {
    name: value
    for name, value in vars(functions).items()
    if not name.startswith("_")
    and (getattr(value, "__module__", "") == functions.__name__ or isinstance(getattr(np, name, None), np.ufunc))
}


def modules():
    """What to put in `sys.modules`."""
    runtime = SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        deviceSynchronize=lambda: None,
        getDeviceCount=_device_count,
        getDeviceProperties=lambda number: {"name": f"Stand-in {number}".encode()},
        memGetInfo=lambda: (current_gpu().free, current_gpu().capacity),
    )
    cupy, cupyx = ModuleType("cupy"), ModuleType("cupyx")
    vars(cupy).update(FUNCTIONS, ndarray=ndarray, RawKernel=RawKernel)
    cupy.get_default_pinned_memory_pool = lambda: SimpleNamespace(free_all_blocks=lambda: None)
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None)
    cupy.cuda = SimpleNamespace(
        Device=_device,
        get_current_stream=lambda: SimpleNamespace(synchronize=current_gpu().device),
        driver=SimpleNamespace(CUDADriverError=CUDADriverError),
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        runtime=runtime,
    )
    cupyx.empty_pinned = _empty_pinned
    return {"cupy": cupy, "cupyx": cupyx}


def _device_count():
    if current_gpu().driver_error:
        raise current_gpu().driver_error
    return current_gpu().count


@contextmanager
def _device(number):
    if number >= _device_count():
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    thread = current_gpu().thread
    before, thread.device = thread.device, number
    try:
        yield
    finally:
        thread.device = before


def _empty_pinned(shape, dtype=float):
    current_gpu().device()
    array = np.full(shape, 93).astype(dtype)
    current_gpu().pinned[id(array)] = array
    return array
