"""The memory budget, and the block sizes that follow from it."""

from __future__ import annotations

import threading

from tensorprep.backend.devices import Device
from tensorprep.model.errors import ResourceError
from tensorprep.model.wording import format_size

BYTES_PER_ITEM = 256
"""The budget for each value of a block, per thread: its coordinates and temporaries, in every stage of a chain."""
_ALLOWANCE = 32 << 20
"""What may be held beyond the budget, out of the 150 MiB that the process is allowed for itself."""
_BYTES_PER_THREAD = 16 << 20
_CACHE_ITEMS = 1 << 15
_BLOCKS_PER_BUCKET = 4
_BYTES_PER_SORTED_ITEM = 192
"""On a GPU: the entries before and after, their keys and order, and Thrust's buffers, in half of the budget."""


class MemoryBudget:
    """Divides `--memory`: half for what is held across blocks, and the rest for the blocks in flight.

    A GPU has a budget of its own, divided alike. Blocks pass through the host, so they must fit both.
    """

    def __init__(self, total: int, threads: int, device: Device) -> None:
        self._asked, self.device = total, device
        self.threads = min(threads, max(2, self.total // _BYTES_PER_THREAD))
        """As many of the threads asked for as the budget has room for."""
        self._held = {False: 0, True: 0}
        """On the host, and on the GPU."""
        self._lock = threading.RLock()  # a finalizer may release memory in the middle of `try_hold`

    @property
    def total(self) -> int:
        """The bytes for what must fit both the host and the device."""
        return min(self._asked, self.device.memory)

    @property
    def device_total(self) -> int:
        """The bytes for what stays on the device."""
        return self.device.memory if self.device.gpu else self._asked

    @property
    def free(self) -> int:
        """The bytes of `total` that are not held."""
        return max(self.total // 2, self.total - self._held[False])

    @property
    def row_items(self) -> int:
        """The most values in a row that is worked on in one piece. Executors cut longer rows."""
        return max(1, self.total // (BYTES_PER_ITEM * self.threads))

    @property
    def block_items(self) -> int:
        """The most values in a block, unless a single row or a sorted bucket has more."""
        return min(self.device.block_items, self.row_items)

    @property
    def cache_items(self) -> int:
        """The values in a task that makes several passes over them, and so should stay in the CPU's cache."""
        return self.block_items if self.device.gpu else min(self.block_items, _CACHE_ITEMS)

    @property
    def bucket_items(self) -> int:
        """The most entries in a bucket that one task sorts. Dividing a larger one among the threads is worth a pass."""
        return min(_BLOCKS_PER_BUCKET * self.device.block_items, self.row_items)

    @property
    def gpu_sort_items(self) -> int:
        """The most entries that a GPU sorts in one piece."""
        return max(self.block_items, self.device_total // _BYTES_PER_SORTED_ITEM)

    @property
    def run_items(self) -> int:
        """The most values in a run of an external sort, which are reordered in one piece."""
        return max(self.block_items, self.total // 128)

    def require(self, nbytes: int, what: str, *, on_device: bool = False) -> None:
        """Raise a ResourceError if `what` cannot be held in one piece, with room left for blocks."""
        needed, total = nbytes + nbytes // 3, self.device_total if on_device else self.total
        if needed > total + _ALLOWANCE:
            device_is_full = total == self.device.memory
            raise ResourceError(
                f"{what} needs about {format_size(needed)} of memory, and the budget is {format_size(total)}.",
                hint=f"{self.device.name} has no more to give. Use --device cpu."
                if device_is_full
                else "Raise --memory.",
            )

    def reserve(self, nbytes: int, what: str) -> None:
        """Set memory aside until the run ends, so that less is left for data that could spill."""
        self.require(nbytes, what)
        self.release(-nbytes)

    def has_room(self, nbytes: int, *, on_gpu: bool = False) -> bool:
        room = self.device.memory // 2 if on_gpu else self._asked // 2 - self.device.pinned_bytes
        return self._held[on_gpu] + nbytes <= room

    def try_hold(self, nbytes: int, *, on_gpu: bool = False) -> bool:
        """Return whether this much more may stay in memory. If so, it counts until it is released."""
        with self._lock:
            fits = self.has_room(nbytes, on_gpu=on_gpu)
            if fits:
                self._held[on_gpu] += nbytes
        return fits

    def release(self, nbytes: int, *, on_gpu: bool = False) -> None:
        with self._lock:
            self._held[on_gpu] -= nbytes
