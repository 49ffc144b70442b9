"""The cores and memory that this process may use."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_BLOCK_BYTES, _MOST_REUSED_BYTES = 16 << 20, 256 << 20


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_read_settings(folder, "cpu.max") for folder in _cgroup_folders()]
    quotas += [_read_settings(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us") for folder in _cgroup_folders("cpu")]
    for words in quotas:
        if len(words) == 2 and words[0].isdigit():  # no limit is spelt "max" or -1
            cores = min(cores, max(1, round(int(words[0]) / int(words[1]))))
    return cores


def usable_memory() -> int:
    """Return the least of the limits. Beyond `memory.high` a process is not killed, but slowed to a crawl."""
    limits = [str(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))]
    for folder in _cgroup_folders():
        limits += _read_settings(folder, "memory.max", "memory.high")
    for folder in _cgroup_folders("memory"):
        limits += _read_settings(folder, "memory.limit_in_bytes")
    return min(int(limit) for limit in limits if limit.isdigit())


def default_budget() -> int:
    return usable_memory() // 2


def _cgroup_folders(controller: str = "") -> list[str]:
    """Return the folders of this process's cgroup and of each above it. Version 2 has no controller names."""
    folders = []
    for line in _read_words("/proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if controller in controllers.split(","):
            steps = path.rstrip("/").split("/")
            # Controllers that share a tree, as in "cpu,cpuacct", are mounted under either name.
            for mount in {controller, controllers}:
                root = f"/sys/fs/cgroup/{mount}".rstrip("/")
                folders += [root + "/".join(steps[: depth + 1]) for depth in range(len(steps))]
    return folders


def _read_settings(folder: str, *names: str) -> list[str]:
    return [word for name in names for word in _read_words(f"{folder}/{name}")]


def _read_words(path: str) -> list[str]:
    with suppress(OSError), open(path) as file:
        return file.read().split()
    return []


def keep_freed_memory(budget: int) -> None:
    """Have glibc reuse the memory of arrays that are small beside the budget.

    By default it maps and faults in each of them afresh. This is a setting of the whole process, so only the
    command line makes it.
    """
    library = ctypes.CDLL(None)
    if sys.platform == "linux" and hasattr(library, "mallopt"):
        largest = min(max(_BLOCK_BYTES, budget // 64), _MOST_REUSED_BYTES)
        if not library.mallopt(_M_MMAP_THRESHOLD, largest):  # an older glibc allows only 32 MiB
            library.mallopt(_M_MMAP_THRESHOLD, _BLOCK_BYTES)
        library.mallopt(_M_TRIM_THRESHOLD, 4 * largest)
        library.mallopt(_M_ARENA_MAX, 1)
