"""The CPU and CUDA devices."""

from __future__ import annotations

import re
from typing import Any

from tensorprep.backend.arrays import to_host
from tensorprep.model.errors import ResourceError, UsageError
from tensorprep.model.spec import DType
from tensorprep.model.tensors import Array


class Device:
    """The CPU."""

    name = "cpu"
    gpu = False
    block_items = 1 << 20
    """The most values in a block: enough to hide Python's overhead, few enough to stay in cache."""

    def holds(self, dtype: DType) -> bool:
        return True

    def put(self, array: Array) -> Array:
        return to_host(array)


class Cuda(Device):
    gpu = True
    block_items = 1 << 25

    def __init__(self, number: int) -> None:
        self.name = f"cuda:{number}"
        self._cupy = _import_cupy()
        try:
            count = self._cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise ResourceError(f"no GPU is usable ({error}). Install NVIDIA's driver, or use --device cpu.") from None
        if number >= count:
            raise ResourceError(f"there is no {self.name}; this machine has {count}, counted from cuda:0.")
        self._cupy.cuda.Device(number).use()

    def holds(self, dtype: DType) -> bool:
        return dtype.kind in "biufc" and dtype.char not in "gG"

    def put(self, array: Array) -> Array:
        return self._cupy.asarray(array)


def parse_device(text: str) -> str:
    if not re.fullmatch(r"cpu|auto|cuda(:[0-9]{1,4})?", text):
        raise UsageError(f"'{text}' is not a device. Use cpu, cuda, cuda:N or auto.")
    return text


def open_device(name: str) -> Device:
    return Cuda(int(name.partition(":")[2] or 0)) if name.startswith("cuda") else Device()


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError:
        raise ResourceError(
            "--device cuda needs CuPy. Install tensorprep with the extra cuda12 or cuda13, or use --device cpu."
        ) from None
    return cupy
