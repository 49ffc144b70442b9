"""Inputs of many blocks, under budgets that force every spill, against SciPy and NumPy."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from npz_files import load
from numpy.testing import assert_array_equal

from tensorprep.backend import native
from tensorprep.backend.devices import Device
from tensorprep.engine.runtime import machine, spool

SETTINGS = ["--memory 1M --threads 1", "--memory 2M --threads 2", "--memory 128M --threads 8", ""]


@pytest.fixture
def spilled(monkeypatch):
    """The sizes of the arrays that went to disk."""
    sizes, append = [], spool.SpillFile.append
    monkeypatch.setattr(
        spool.SpillFile, "append", lambda file, array: sizes.append(array.nbytes) or append(file, array)
    )
    return sizes


def same_under_all_settings(cli, line, spilled):
    os.mkdir("scratch")
    outputs = set()
    for settings in SETTINGS:
        cli(f"{line} {settings} --temp-dir scratch")
        outputs.add(Path(line.split()[-1]).read_bytes())
    assert len(outputs) == 1
    assert sum(spilled) > 0
    assert os.listdir("scratch") == []


@pytest.mark.parametrize("skew", [1, 12])
@pytest.mark.parametrize("kernels", [native.kernels, None], ids=["as built", "numpy"])
def test_to_csr_spills(cli, spilled, monkeypatch, skew, kernels):
    monkeypatch.setattr(native, "kernels", kernels)
    rng = np.random.default_rng(0)
    coords = (3000 * rng.random(90_000) ** skew).astype(np.int32), rng.integers(0, 700, 90_000)
    matrix = sp.coo_array((rng.integers(1, 9, 90_000).astype(np.float32), coords), shape=(3001, 700))
    sp.save_npz("in.npz", matrix)
    same_under_all_settings(cli, "to-csr in.npz -o out.npz", spilled)
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(sp.load_npz("out.npz"), part), getattr(matrix.tocsr(), part))


@pytest.mark.parametrize("layout", ["dense", "csr"])
@pytest.mark.parametrize("op", ["transpose", "shuffle --seed 5"])
def test_reordering_spills(cli, spilled, layout, op):
    values = np.random.default_rng(0).integers(0, 3, (1500, 200)).astype(np.float32)
    np.savez("in.npz", x=values) if layout == "dense" else sp.save_npz("in.npz", sp.csr_array(values), compressed=False)
    same_under_all_settings(cli, f"{op} in.npz -o out.npz", spilled)
    expected = values.T if op == "transpose" else values[np.random.RandomState(5).permutation(1500)]
    assert_array_equal(load("out.npz").dense, expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_shuffled_shards_need_room_for_one_copy(cli, spilled, monkeypatch, threads):
    monkeypatch.setattr(Device, "block_items", 1 << 11)
    matrix = sp.random_array((2000, 4000), density=0.15, format="csr", dtype=np.float32, rng=0)
    sp.save_npz("in.npz", matrix, compressed=False)
    Path("p.yaml").write_text("input: in.npz\nsteps: [shuffle: 5, shard: 4]\noutput: out-{i}.npz\n")
    cli(f"run p.yaml --memory 32M --threads {threads}")  # half of which holds the 10 MB once
    shards = sp.vstack([sp.load_npz(f"out-{i}.npz") for i in range(4)])
    assert (shards != matrix[np.random.RandomState(5).permutation(2000)]).nnz == 0
    assert not spilled


@pytest.mark.parametrize("seed", range(6))
def test_rows_with_gaps_and_repeats_come_from_many_runs(cli, monkeypatch, seed):
    monkeypatch.setattr(Device, "block_items", 1 << 6)
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 9, (300, 400)) * (rng.random((300, 400)) < rng.random((300, 1)) * 2 - 0.7)
    rows = (300 * rng.random(500) ** (1 + seed)).astype(np.int64)
    sp.save_npz("in.npz", sp.csr_array(values))
    np.save("rows.npy", rows)
    cli("take in.npz --index rows.npy -o out.npz")
    assert_array_equal(load("out.npz").dense, values[rows])


@pytest.mark.parametrize(
    "filters", [{}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}]
)
@pytest.mark.parametrize("chunks", [(7, 5), (3000, 1)])
def test_rows_of_chunked_hdf5_come_in_the_order_asked(cli, filters, chunks):
    rng = np.random.default_rng(0)
    values, rows = rng.integers(0, 99, (3000, 12)), np.concatenate([rng.integers(0, 3000, 500), [2999, 0, 0]])
    values[2000:] = 42
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("x", values.shape, ">i8", chunks=chunks, fillvalue=42, **filters)[:2000] = values[:2000]
    np.save("rows.npy", rows)
    for settings in SETTINGS:
        cli(f"take in.h5 --index rows.npy -o out.h5 {settings}")
        with h5py.File("out.h5") as file:
            assert_array_equal(file["x"][:], values[rows])


def test_a_chunk_whose_filter_was_skipped_is_read(cli):
    values = np.arange(8, dtype=np.int32)
    with h5py.File("in.h5", "w") as file:
        dataset = file.create_dataset("x", (8,), "i4", chunks=(4,), compression="gzip", shuffle=True)
        dataset.id.write_direct_chunk((0,), values[:4].view("u1").reshape(4, 4).T.tobytes(), filter_mask=2)
        dataset.id.write_direct_chunk((4,), values[4:].tobytes(), filter_mask=3)
    cli("convert in.h5 -o out.npy")
    assert_array_equal(np.load("out.npy"), values)


def test_a_slice_reads_only_its_rows(cli):
    with h5py.File("in.h5", "w") as file:
        dataset = file.create_dataset("x", data=np.arange(1 << 19), chunks=(1 << 15,), compression="gzip")
        dataset.id.write_direct_chunk((15 << 15,), b"not deflate")
    cli("slice in.h5 100:200 -o out.npy")
    assert np.load("out.npy").tolist() == list(range(100, 200))
    assert "damaged" in cli.refuses("slice in.h5 -5: -o out.npy")


def test_a_plan_that_cannot_fit_is_refused_with_the_step_and_both_amounts(cli):
    np.lib.format.open_memmap("in.npy", "w+", np.uint8, (10**8,))
    Path("p.yaml").write_text("input: in.npy\nsteps:\n  - save: first.npy\n  - shuffle: 0\noutput: out.npy\n")
    message = cli.refuses("run p.yaml --memory 64M")
    assert all(words in message for words in ("shuffle", "2.0 GiB", "64.0 MiB"))
    assert not os.path.exists("first.npy")


def test_ranking_within_groups_that_cannot_fit_is_refused_before_any_output(cli):
    np.savez("in.npz", time=np.zeros(10**6, np.uint8), user=np.zeros(10**6, np.uint8))
    steps = "  - save: first.npz\n  - take: {top: 1, on: time, per: user}\n"
    Path("p.yaml").write_text(f"input: in.npz\nsteps:\n{steps}output: out.npz\n")
    assert "take" in cli.refuses("run p.yaml --memory 64M")
    assert not os.path.exists("first.npz")


def test_verbose_gives_each_steps_time_and_device(cli):
    np.save("in.npy", np.eye(2))
    assert any(
        line.startswith("to-csr: ") and line.endswith(" s on cpu")
        for line in cli("to-csr in.npy -o o.npz -v").err.splitlines()
    )


def test_limits_come_from_the_cgroup_and_those_above_it(monkeypatch):
    files = {
        "/proc/self/cgroup": "0::/batch/job",
        "/sys/fs/cgroup/batch/memory.max": str(1 << 20),
        "/sys/fs/cgroup/batch/job/memory.max": "max",
        "/sys/fs/cgroup/batch/job/cpu.max": "100000 100000",
    }
    monkeypatch.setattr(machine, "_read_words", lambda path: files.get(os.path.normpath(path), "").split())
    assert (machine.usable_memory(), machine.usable_cores()) == (1 << 20, 1)


@pytest.mark.parametrize("repeats", [0, 1, 37, 16_000, 16_500, 60_000])
def test_indices_that_are_written_ahead_end_up_in_a_valid_archive(cli, repeats):
    cells = np.random.default_rng(0).permutation(500 * 400)[: 90_000 - repeats]
    coords = np.divmod(np.resize(cells, 90_000), 400)
    matrix = sp.coo_array((np.ones(90_000, np.float32), coords), shape=(500, 400))
    sp.save_npz("in.npz", matrix, compressed=False)
    cli("to-csr in.npz -o out.npz")
    assert_array_equal(sp.load_npz("out.npz").toarray(), matrix.toarray())
    assert os.path.getsize("out.npz") < 8 * len(cells) + 70_000
    cli("check out.npz --sorted")


def test_fast_compression_stores_noise_and_deflates_the_rest(cli):
    values = np.concatenate([np.random.default_rng(0).standard_normal(1 << 18), np.zeros(1 << 18)])
    np.save("in.npy", values)
    cli("convert in.npy --compress fast -o out.npz")
    assert_array_equal(np.load("out.npz")["x"], values)
    assert 0.5 < os.path.getsize("out.npz") / values.nbytes < 0.51
    cli("diff in.npy out.npz")
