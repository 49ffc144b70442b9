"""Choosing a device, and what is said when there is none or it fails."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from gpu.stand_in.fake_gpu import CUDADriverError, CUDARuntimeError, OutOfMemoryError
from npz_files import load, save

NO_DRIVER = CUDARuntimeError(
    "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version"
)
NO_DEVICE = CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
FAULTS = [
    ("driver_error", NO_DRIVER, "driver is missing or too old"),
    ("driver_error", NO_DEVICE, "the driver sees no GPU"),
    ("kernel_error", OSError("libnvrtc.so.12: cannot open shared object file"), "cannot run a kernel (libnvrtc"),
]
VALUES = np.arange(600.0).reshape(20, 30)


@pytest.fixture(autouse=True)
def an_input(cli):
    save("in.npz", x=VALUES)


@pytest.fixture
def worth_a_gpu(monkeypatch):
    monkeypatch.setattr("tensorprep.backend.devices.WORTH_A_GPU", VALUES.nbytes)


def test_devices_lists_the_cpu_and_the_gpu(cli, gpu):
    cpu, first, *_ = json.loads(cli("devices --json").out)["devices"]
    assert (cpu["name"], first["name"], first["usable"]) == ("cpu", "cuda:0", True)
    assert 0 < first["free"] <= first["memory"]
    lines = cli("devices").out.splitlines()
    assert "thread" in lines[0]
    assert lines[1].startswith(f"cuda:0  {first['model']}")


def test_a_bad_number(cli, gpu):
    assert "there is no cuda:99: this machine has" in cli.refuses("to-csc in.npz -o out.npz --device cuda:99")


@pytest.mark.parametrize(("fault", "error", "words"), FAULTS)
def test_a_gpu_that_does_not_work(cli, fake_gpu, worth_a_gpu, fault, error, words):
    setattr(fake_gpu, fault, error)
    message = cli.refuses("to-csc in.npz -o out.npz --device cuda")
    assert words in message
    assert "--device cpu" in message
    assert words in cli("devices").out
    said = cli("to-csc in.npz -o out.npz --device auto --verbose").err
    assert "auto chose cpu" in said
    assert words in said
    np.testing.assert_array_equal(load("out.npz").dense, VALUES)


def test_without_cupy(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "CuPy, which is not installed" in cli.refuses("to-csc in.npz -o out.npz --device cuda")
    assert "extra cuda12 or cuda13" in cli("devices").out


def test_a_cupy_that_does_not_load(cli, monkeypatch, tmp_path):
    Path("cupy.py").write_text("raise ImportError('\\n====\\nFailed') from OSError('libcudart.so.12: not found')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert "does not load (libcudart.so.12: not found)" in cli.refuses("to-csc in.npz -o out.npz --device cuda")


@pytest.mark.parametrize("device", ["cuda", "auto"])
@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OutOfMemoryError("Out of memory allocating 512 bytes."), "cuda:0 is out of memory"),
        (MemoryError("std::bad_alloc"), "cuda:0 is out of memory (std::bad_alloc)"),
        (CUDADriverError("CUDA_ERROR_LAUNCH_FAILED"), "cuda:0 failed (CUDA_ERROR_LAUNCH_FAILED)"),
    ],
)
def test_a_failure_half_way_keeps_the_old_output(cli, fake_gpu, monkeypatch, worth_a_gpu, device, error, words):
    def fail(*_):
        raise error

    monkeypatch.setattr(sys.modules["cupy"], "flatnonzero", fail)
    Path("out.npz").write_text("old")
    assert words in cli.refuses(f"to-csc in.npz -o out.npz --device {device}")
    assert Path("out.npz").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["in.npz", "out.npz"]


def test_a_row_too_large_for_the_gpu_is_refused_before_any_work(cli, fake_gpu):
    save("in.npz", x={"format": np.array(b"coo"), "shape": (2, 1 << 25), "coords": [[0], [0]], "data": [1.0]})
    fake_gpu.capacity = 64 << 20
    assert "cuda:0 has no more to give" in cli.refuses("to-row-sparse in.npz -o out.npz --device cuda --memory 8G")
    assert not fake_gpu.uploads


def test_auto_takes_the_gpu_for_a_large_job(cli, gpu, worth_a_gpu):
    said = cli("to-csc in.npz -o out.npz --device auto --verbose").err
    assert "auto chose cuda:0: the job sorts or multiplies 4.7 KiB" in said
    assert "s on cuda:0" in said
    np.testing.assert_array_equal(load("out.npz").dense, VALUES)
    assert not cli("to-csc in.npz -o other.npz --device auto").err


@pytest.mark.parametrize(
    "line",
    [
        "to-csc in.npz --key small",
        "slice in.npz 0:19 --key x",
        "shuffle in.npz --key x --seed 0",
        "to-csr in.npz --key x",
        "map in.npz log1p --key x",
    ],
)
def test_auto_does_not_import_cupy_for_small_or_light_work(cli, monkeypatch, worth_a_gpu, line):
    save("in.npz", x=VALUES, small=VALUES[:3])
    monkeypatch.setattr("tensorprep.backend.cuda.import_cupy", lambda: pytest.fail("CuPy was imported"))
    assert "auto chose cpu" in cli(f"{line} -o out.npz --device auto --verbose").err


@pytest.mark.parametrize(
    "steps", ["matmul: {right: right.npz}", "to-csr, transpose", "to-coo, transpose, to-csr: {as: y}"]
)
def test_auto_counts_products_and_sorts_of_any_step(cli, fake_gpu, worth_a_gpu, steps):
    save("right.npz", x=VALUES.T)
    Path("job.yaml").write_text(f"{{input: in.npz, steps: [{steps}], output: out.npz}}")
    assert "auto chose cuda:0" in cli("run job.yaml --device auto --verbose").err


def test_auto_counts_a_large_factor_and_not_a_small_slice(cli, fake_gpu, worth_a_gpu):
    save("small.npz", x=VALUES[:1, :20])
    assert "auto chose cuda:0" in cli("matmul small.npz --right in.npz -o out.npz --device auto --verbose").err
    Path("job.yaml").write_text("{input: in.npz, steps: [to-csr, slice: '0:2', to-csc], output: out.npz}")
    assert "auto chose cpu" in cli("run job.yaml --device auto --verbose").err


def test_auto_leaves_a_full_gpu_alone(cli, fake_gpu, worth_a_gpu):
    fake_gpu.taken_by_others = fake_gpu.capacity - 1000
    assert "too little memory free" in cli("to-csc in.npz -o out.npz --device auto --verbose").err
