"""The cores and memory that this process may use."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for words in _cgroup_settings("cpu.max"):
        if words[0].isdigit():
            cores = min(cores, max(1, round(int(words[0]) / int(words[1]))))
    return cores


def usable_memory() -> int:
    limits = [*_cgroup_settings("memory.max"), *_cgroup_settings("memory.limit_in_bytes", controller="memory")]
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(int(words[0]) for words in limits if words[0].isdigit())])


def _cgroup_settings(name: str, controller: str = "") -> list[list[str]]:
    """The setting in this process's cgroup and in each above it. Version 2 has no controller names."""
    settings = []
    for line in _words("/proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        steps = path.rstrip("/").split("/") if controller in controllers.split(",") else []
        for depth in range(len(steps)):
            settings.append(_words(f"/sys/fs/cgroup/{controller}{'/'.join(steps[: depth + 1])}/{name}"))
    return [words for words in settings if words]


def _words(path: str) -> list[str]:
    with suppress(OSError), open(path) as file:
        return file.read().split()
    return []


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of blocks in one heap. By default it maps and faults in each of them afresh.

    This is a setting of the whole process, so only the command line makes it.
    """
    library = ctypes.CDLL(None)
    if sys.platform == "linux" and hasattr(library, "mallopt"):
        library.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        library.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        library.mallopt(_M_ARENA_MAX, 1)
