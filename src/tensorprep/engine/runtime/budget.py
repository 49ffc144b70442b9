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


class MemoryBudget:
    """Divides `--memory`: half for what is held across blocks, and the rest for the blocks in flight."""

    def __init__(self, total: int, threads: int, device: Device) -> None:
        self._asked, self.device = total, device
        self.threads = min(threads, max(2, self.total // _BYTES_PER_THREAD))
        """As many of the threads asked for as the budget has room for."""
        self._held = 0
        self._lock = threading.RLock()  # a finalizer may release memory in the middle of `try_hold`

    @property
    def total(self) -> int:
        """In bytes. One budget covers the host and the GPU, so blocks and what is held fit both."""
        return min(self._asked, self.device.memory)

    @property
    def row_items(self) -> int:
        """The most values in a row that is worked on in one piece. Executors cut longer rows."""
        return max(1, self.total // (BYTES_PER_ITEM * self.threads))

    @property
    def block_items(self) -> int:
        """The most values in a block, unless a single row has more."""
        return min(self.device.block_items, self.row_items)

    @property
    def cache_items(self) -> int:
        """The values in a task that makes several passes over them, and so should stay in the CPU's cache."""
        return self.block_items if self.device.gpu else min(self.block_items, _CACHE_ITEMS)

    @property
    def run_items(self) -> int:
        """The most values in a run of an external sort, which are reordered in one piece."""
        return max(self.block_items, self.total // 128)

    def require(self, nbytes: int, what: str) -> None:
        """Raise a ResourceError if `what` cannot be held in one piece, with room left for blocks."""
        needed = nbytes + nbytes // 3
        if needed > self.total + _ALLOWANCE:
            device_is_full = self.total == self.device.memory
            raise ResourceError(
                f"{what} needs about {format_size(needed)} of memory, and the budget is {format_size(self.total)}.",
                hint=f"{self.device.name} has no more to give. Use --device cpu."
                if device_is_full
                else "Raise --memory.",
            )

    def reserve(self, nbytes: int, what: str) -> None:
        """Set memory aside until the run ends, so that less is left for data that could spill."""
        self.require(nbytes, what)
        self.release(-nbytes)

    def try_hold(self, nbytes: int) -> bool:
        """Return whether this much more may stay in memory. If so, it counts until it is released."""
        with self._lock:
            fits = self._held + nbytes <= self.total // 2
            if fits:
                self._held += nbytes
        return fits

    def release(self, nbytes: int) -> None:
        with self._lock:
            self._held -= nbytes
