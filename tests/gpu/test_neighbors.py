"""`neighbors` on the device: the CPU's bytes, with the rows uploaded once."""

from pathlib import Path

import numpy as np
import pytest
from gpu.stand_in.fake_gpu import current_gpu


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize(("scale", "spread"), [(1, 0), (1e-41, 0), (1, 1e6)])
def test_the_bytes_are_the_cpu_s(cli, gpu, metric, scale, spread):
    rng = np.random.default_rng(0)
    np.save("x.npy", (rng.normal(size=(120, 4)) * scale + spread * rng.integers(0, 2, (120, 1))).astype(np.float32))
    cli(f"neighbors x.npy --k 3 --metric {metric} -o cpu.npz")
    cli(f"neighbors x.npy --k 3 --metric {metric} -o gpu.npz --device {gpu} --memory 256K --threads 2")
    assert Path("gpu.npz").read_bytes() == Path("cpu.npz").read_bytes()


def test_the_rows_stay_on_the_device_and_only_a_shortlist_comes_back(cli, fake_gpu):
    rows = np.random.default_rng(0).normal(size=(1000, 64)).astype(np.float32)
    np.save("x.npy", rows)
    cli("neighbors x.npy --k 2 -o out.npz --device cuda --memory 8M --threads 1")
    assert 2 * rows.nbytes < sum(current_gpu().uploads) < 3 * rows.nbytes  # as rows, and as queries
    assert sum(current_gpu().downloads) < 4 * len(rows) ** 2 / 8


def test_auto_counts_each_pass_over_the_rows(cli, fake_gpu, monkeypatch):
    np.save("x.npy", np.random.default_rng(0).normal(size=(2048, 2)))
    monkeypatch.setattr("tensorprep.backend.devices.WORTH_A_GPU", 2 * 2048 * 2 * 8)
    assert "auto chose cuda" in cli("neighbors x.npy --k 1 -o out.npz --device auto --verbose").err
    assert "auto chose cpu" in cli("neighbors x.npy --k 1 --queries 0,0 -o out.npz --device auto --verbose").err
