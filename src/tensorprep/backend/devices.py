"""The devices that ops run on, and the choice between them."""

from __future__ import annotations

import re
import sys
from contextlib import AbstractContextManager, nullcontext

from tensorprep.backend.arrays import to_host
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import ResourceError, UsageError
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_size

WORTH_A_GPU = 1 << 30
"""The bytes that the CPU sorts in about the time that CuPy and CUDA take to start. An estimate."""


class Device:
    """The CPU."""

    name = "cpu"
    gpu = False
    block_items = 1 << 20
    """The most values in a block: enough to hide Python's overhead, few enough to stay in cache."""
    memory = sys.maxsize
    """The device's own memory budget."""
    pinned_bytes = 0
    """The host memory that its transfers have taken so far."""

    def supports_dtype(self, dtype: DType) -> bool:
        return True

    def staging(self, array: Array) -> Array:
        """Return a buffer to copy `array` into, on any thread, so that `put` is quick. Or `array`, if it needs none."""
        return array

    def put(self, array: Array) -> Array:
        return to_host(array)

    def in_use(self) -> AbstractContextManager[None]:
        """Make this the calling thread's device, and turn its failures into our errors."""
        return nullcontext()


def parse_device(text: str) -> str:
    if not re.fullmatch(r"cpu|auto|cuda(:[0-9]{1,4})?", text):
        raise UsageError(f"'{text}' is not a device.", hint="Use cpu, cuda, cuda:N or auto.")
    return text


def open_device(name: str) -> Device:
    """Return the named device. `auto` is the CPU until `choose_device` knows the job."""
    if not name.startswith("cuda"):
        return Device()
    from tensorprep.backend.cuda import Cuda

    return Cuda(int(name.partition(":")[2] or 0))


def choose_device(nbytes: int, held: int) -> tuple[Device, str]:
    """Return what `auto` means for a job that sorts or multiplies `nbytes` and holds `held` in one piece, and why."""
    if not nbytes:
        return Device(), "no step sorts or multiplies, and nothing else repays the transfer to a GPU."
    if nbytes < WORTH_A_GPU:
        return (
            Device(),
            f"the job sorts or multiplies {format_size(nbytes)}, and a GPU is started from {format_size(WORTH_A_GPU)}.",
        )
    try:
        device = open_device("cuda")
    except ResourceError as error:
        return Device(), str(error)
    if device.memory < max(WORTH_A_GPU, 2 * held):
        return Device(), f"{device.name} has too little memory free."
    return device, f"the job sorts or multiplies {format_size(nbytes)}."
