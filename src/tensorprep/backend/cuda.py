"""A GPU, through CuPy: detection, uploads and error messages."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensorprep.backend.arrays import on_host
from tensorprep.backend.devices import Device
from tensorprep.model.dtypes import DType, is_numeric
from tensorprep.model.errors import ResourceError
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_count, format_size

_USABLE_SHARE = 0.9
"""Of the free memory. The rest is for kernels and for gaps between allocations."""
_SMALLEST_PINNED_BYTES = 512


class Cuda(Device):
    """Allocations are CuPy's plain, pooled ones. Only the thread inside `in_use` may touch its arrays."""

    gpu = True
    block_items = 1 << 24

    def __init__(self, number: int) -> None:
        self.name, self._number = f"cuda:{number}", number
        self._free_buffers: Counter[int] = Counter()
        """How many pinned buffers of each size CuPy's pool has kept."""
        count = count_gpus()
        if number >= count:
            raise ResourceError(
                f"there is no {self.name}: this machine has {format_count(count, 'GPU')}, counted from cuda:0.",
                hint="tensorprep devices lists them.",
            )
        self._cupy = cupy = import_cupy()
        try:
            with cupy.cuda.Device(number):
                self.model: str = cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
                free, self.total_memory = cupy.cuda.runtime.memGetInfo()
                self.free_memory: int = free + cupy.get_default_memory_pool().free_bytes()
                cupy.arange(1).get()  # CuPy compiles its kernels, so a driver alone proves little
        except Exception as error:  # a missing library, the compiler and the driver each have their own class
            raise ResourceError(
                f"{self.name} cannot run a kernel ({_first_line(error)}).",
                hint="Check that it is not full, and that the CUDA toolkit matches CuPy, or use --device cpu.",
            ) from error
        # A power of two, so that blocks are cut alike, and sums round alike, while the free memory wavers.
        self.memory = 1 << max(int(self.free_memory * _USABLE_SHARE).bit_length() - 1, 0)

    def supports_dtype(self, dtype: DType) -> bool:
        return is_numeric(dtype) and dtype.char not in "gG"

    def staging(self, array: Array) -> Array:
        import cupyx

        if not on_host(array) or not array.size:
            return array
        buffer = cupyx.empty_pinned(array.shape, array.dtype)
        size = max(_SMALLEST_PINNED_BYTES, 1 << (array.nbytes - 1).bit_length())  # as CuPy's pool rounds it
        if self._free_buffers[size]:
            self._free_buffers[size] -= 1
        else:
            self.pinned_bytes += size
        weakref.finalize(buffer, self._free_buffers.update, [size])
        return buffer

    def put(self, array: Array) -> Array:
        """Start an upload. CuPy keeps a pinned array alive until it is done, and copies any other into one."""
        return self._cupy.asarray(array, order="C") if on_host(array) else array

    @contextmanager
    def in_use(self) -> Iterator[None]:
        cupy = self._cupy
        try:
            with cupy.cuda.Device(self._number):
                yield
                cupy.cuda.get_current_stream().synchronize()  # the caller may now free or reuse an input
                cupy.get_default_memory_pool().free_all_blocks()  # or another library on the GPU would go short
        except MemoryError as error:
            # Thrust raises a plain MemoryError, and NumPy, for the host, a subclass of its own.
            if type(error) not in (cupy.cuda.memory.OutOfMemoryError, MemoryError):
                raise
            raise ResourceError(
                f"{self.name} is out of memory ({_first_line(error)}); "
                f"{format_size(self.free_memory)} was free at the start.",
                hint="See whether another process took memory meanwhile, or use --device cpu.",
            ) from error
        except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            raise ResourceError(
                f"{self.name} failed ({_first_line(error)}).", hint="Try again, or use --device cpu."
            ) from error
        finally:
            cupy.get_default_pinned_memory_pool().free_all_blocks()


def count_gpus() -> int:
    """Return the number of GPUs, or raise an error that says why there is none."""
    cupy = import_cupy()
    try:
        return cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        if "cudaErrorNoDevice" in str(error):
            raise ResourceError(
                "the driver sees no GPU.", hint="Check CUDA_VISIBLE_DEVICES, or use --device cpu."
            ) from error
        raise ResourceError(
            f"NVIDIA's driver is missing or too old ({_first_line(error)}).", hint="Install it, or use --device cpu."
        ) from error


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "is not installed" if missing else f"does not load ({_first_line(error.__cause__ or error)})"
        raise ResourceError(
            f"a GPU needs CuPy, which {problem}.",
            hint="Install tensorprep with the extra cuda12 or cuda13, or use --device cpu.",
        ) from error
    return cupy


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
