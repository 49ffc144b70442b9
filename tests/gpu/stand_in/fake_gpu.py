"""The state of the pretended GPUs: their memory, each thread's device, and every transfer."""

import threading
import weakref
from dataclasses import dataclass, field


class Hazard(BaseException):
    """CuPy would go on here, with a wrong or undefined result or a hidden transfer. No handler may swallow it."""


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class CUDADriverError(RuntimeError):
    pass


class _Thread(threading.local):
    device = None


@dataclass
class FakeGpu:
    capacity: int = 16 << 30
    count: int = 2
    taken_by_others: int = 0
    driver_error: Exception | None = None
    kernel_error: Exception | None = None

    uploads: list = field(default_factory=list)
    """The bytes of each."""
    downloads: list = field(default_factory=list)
    pinned_bytes: int = 0
    """How much was uploaded straight from pinned arrays."""
    launches: list = field(default_factory=list)
    """The name of each kernel, ours or CuPy's."""
    waits: int = 0
    """How often the host waited for a number, as it does for the size of a result."""
    allocated: int = 0
    peak: int = 0
    devices_used: set = field(default_factory=set)

    thread: _Thread = field(default_factory=_Thread)
    pinned: weakref.WeakValueDictionary = field(default_factory=weakref.WeakValueDictionary)
    _owners: set = field(default_factory=set)

    @property
    def free(self):
        return self.capacity - self.taken_by_others - self.allocated

    @property
    def kernels(self):
        return len(self.launches)

    def device(self):
        if self.thread.device is None:
            raise Hazard("this thread has chosen no device, so CuPy would work on cuda:0")
        self.devices_used.add(self.thread.device)
        return self.thread.device

    def launch(self, name):
        self.device()
        if self.kernel_error:
            raise self.kernel_error
        self.launches.append(name)

    def allocate(self, values):
        """Counts the memory behind a NumPy array until its last view is gone."""
        owner = values if values.base is None else values.base
        if id(owner) in self._owners:
            return
        if owner.nbytes > self.free:
            raise OutOfMemoryError(
                f"Out of memory allocating {owner.nbytes:,} bytes (allocated so far: {self.allocated:,} bytes)."
            )
        self._owners.add(id(owner))
        self.allocated += owner.nbytes
        self.peak = max(self.peak, self.allocated)
        weakref.finalize(owner, self._release, id(owner), owner.nbytes)

    def _release(self, owner, nbytes):
        self._owners.remove(owner)
        self.allocated -= nbytes


_installed = [FakeGpu()]


def current_gpu():
    return _installed[0]


def new_fake_gpu():
    _installed[0] = FakeGpu()
    return current_gpu()
