"""The dry run's estimate is within a factor of two of the measured peak."""

import re
from pathlib import Path

import numpy as np
import pytest
from peak_memory import peak_mib


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, rng, count = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0), 6_000_000
    np.save(folder / "dense.npy", np.ones((250_000, 100), np.float32))
    row, col = rng.integers(0, 10**5, (2, count), np.int32)
    np.savez(folder / "coo.npz", format=b"coo", shape=(10**5, 10**5), row=row, col=col, data=np.ones(count))
    return folder


@pytest.mark.parametrize(
    ("name", "steps", "memory"),
    [
        ("dense.npy", "cast: int8", "2G"),
        ("dense.npy", "shuffle: 1", "2G"),
        ("coo.npz", "to-csr, map: log1p, to-csc", "2G"),
        ("coo.npz", "to-csr", "32M"),
    ],
)
def test_the_estimate_is_near_the_peak(cli, inputs, name, steps, memory):
    Path("p.yaml").write_text(f"input: {inputs / name}\nsteps: [{steps}]\noutput: o.npz")
    line = f"run p.yaml --no-record --threads 2 --memory {memory}"
    estimate = max(map(float, re.findall(r"about ([0-9.]+) MiB", cli(f"{line} --dry-run").out)))
    assert 0.5 < estimate / peak_mib(line) < 2
