"""Arrays that are on a GPU already: CuPy's, and through DLPack those of PyTorch, JAX and others. None is copied."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tensorprep.backend.cuda import import_cupy
from tensorprep.engine.runtime.context import Settings
from tensorprep.model.errors import UsageError
from tensorprep.model.tensors import Array

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


def find_gpu(array: Any) -> int | None:
    """Return the number of the GPU that holds a dense array, or None for anything else."""
    if isinstance(array, type):  # such as np.float32, which has the methods of its instances
        return None
    if hasattr(array, "__dlpack_device__"):
        try:
            kind, number = array.__dlpack_device__()
        except (BufferError, RuntimeError, ValueError):  # a JAX array that is spread over devices, which NumPy gathers
            return None
        return int(number or 0) if kind in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED) else None
    return import_cupy().asarray(array).device.id if hasattr(array, "__cuda_array_interface__") else None


def to_cupy(array: Any) -> Array:
    """Return a view of an array on a GPU. DLPack makes our stream wait for the one that is filling it."""
    cupy = import_cupy()
    if isinstance(array, cupy.ndarray):
        return array
    try:
        with cupy.cuda.Device(find_gpu(array)):
            return cupy.from_dlpack(array) if hasattr(array, "__dlpack__") else cupy.asarray(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(
            f"CuPy cannot take this {type(array).__name__} ({str(error).rstrip('.')}).",
            hint="It must be dense, detached, and of a dtype that CuPy has.",
        ) from error


def with_input_gpu(settings: Settings, gpus: Collection[int]) -> Settings:
    """Return the settings with the device set to the GPU that holds a call's arrays. Two GPUs are refused."""
    asked = settings.device
    if not gpus or asked == "cpu":
        return settings
    names = [f"cuda:{number}" for number in sorted(gpus)]
    if len(names) > 1:
        raise UsageError(f"the arrays are on {' and '.join(names)}.", hint="Move them to one GPU.")
    if asked not in (None, "auto", "cuda", names[0]):
        raise UsageError(f"the arrays are on {names[0]}, not on {asked}.", hint="Move them, or leave out --device.")
    return settings._replace(device=names[0])
