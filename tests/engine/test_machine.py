"""Limits from made-up cgroup trees."""

import os

import pytest

from tensorprep.engine.runtime import machine


@pytest.fixture
def tree(monkeypatch):
    def install(membership, settings):
        files = {"/proc/self/cgroup": membership} | {f"/sys/fs/cgroup/{path}": text for path, text in settings.items()}
        monkeypatch.setattr(machine, "_read_words", lambda path: files.get(path, "").split())
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    return install


@pytest.mark.parametrize("folder", ["cpu/batch/job", "cpu,cpuacct/batch", "cpu"])
@pytest.mark.parametrize(("quota", "cores"), [("150000", 3), ("1000", 1), ("-1", 64)])
def test_a_version_1_cpu_quota(tree, folder, quota, cores):
    settings = {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "50000"}
    tree("5:cpuset:/\n4:cpu,cpuacct:/batch/job\n0::/", settings)
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(
    ("high", "most", "usable"), [("1000", "max", 1000), ("max", "2000", 2000), ("900", "800", 800)]
)
def test_the_least_of_memory_high_and_max(tree, high, most, usable):
    tree("0::/batch/job", {"batch/memory.high": high, "batch/job/memory.max": most})
    assert machine.usable_memory() == usable
