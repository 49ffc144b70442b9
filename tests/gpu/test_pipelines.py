"""What crosses to the GPU and back, and how much stays on it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from npz_files import LAYOUTS, load, load_all, members, save

from tensorprep.backend import sorting
from tensorprep.engine.runtime.context import Runtime, Settings

SAMPLES = Path(__file__).parents[2] / "sample_data"
FIVE_STEPS = """
input: in.npz
steps:
  - reshape-sparse: {shape: [100, 600]}
  - to-csr: {}
  - map: log1p
  - normalize: {method: l2, axis: AXIS}
  - cast: float16
output: out.npz
"""
FLAG = 8
"""A count or a yes-or-no, which the host needs to go on, is at most this many bytes."""


def random_matrix(shape=(200, 300), share=0.2):
    rng = np.random.default_rng(0)
    return (rng.integers(1, 9, shape) * (rng.random(shape) < share)).astype(np.float32)


def five_steps(axis):
    values = random_matrix()
    stored = members(values, "coo", np.random.default_rng(0))
    save("in.npz", x=stored)
    Path("job.yaml").write_text(FIVE_STEPS.replace("AXIS", str(axis)))
    logs = np.log1p(values.reshape(100, 600).astype(np.float64))
    return stored, logs / np.linalg.norm(logs, axis=axis, keepdims=True)


@pytest.fixture(autouse=True)
def threads_from_the_start(monkeypatch):
    monkeypatch.setattr("tensorprep.engine.runtime.threads._SHORT_RUN_SECONDS", 0)


@pytest.mark.parametrize("memory", ["1G", "1M"])
@pytest.mark.parametrize("axis", [0, 1])
def test_five_steps(cli, gpu, axis, memory):
    _, expected = five_steps(axis)
    cli(f"run job.yaml --device {gpu} --memory {memory} --threads 2")
    np.testing.assert_allclose(load("out.npz").dense, expected, rtol=1e-3)


@pytest.mark.parametrize("memory", ["1G", "2M"])
@pytest.mark.parametrize("axis", [0, 1])
def test_five_steps_upload_once_from_pinned_memory_and_download_once(cli, fake_gpu, axis, memory):
    stored, _ = five_steps(axis)
    cli(f"run job.yaml --device cuda --memory {memory} --threads 2")
    assert sum(fake_gpu.uploads) == fake_gpu.pinned_bytes == stored["data"].nbytes + stored["coords"].nbytes
    parts = load("out.npz").parts
    once = parts["data"].nbytes + parts["indices"].nbytes + 8 * len(parts["indptr"])
    assert once <= sum(size for size in fake_gpu.downloads if size > FLAG) < 1.05 * once


@pytest.mark.parametrize("memory", ["1G", "1M"])
@pytest.mark.parametrize("layout", ["dense", "csr", "coo"])
def test_a_compressed_input_that_is_read_several_times(cli, gpu, layout, memory):
    values = random_matrix()
    save("plain.npz", x=members(values, layout))
    cli("convert plain.npz --compress fast -o in.npz")
    steps = "- reduce: {method: sum, axis: 1, as: total}\n- normalize: {method: l2, axis: 0, key: x}"
    Path("job.yaml").write_text(f"input: in.npz\nsteps:\n{steps}\noutput: out.npz")
    cli(f"run job.yaml --device {gpu} --memory {memory} --threads 2")
    got = load_all("out.npz")
    np.testing.assert_array_equal(got["total"].dense, values.sum(axis=1))
    np.testing.assert_allclose(got["x"].dense, values / np.linalg.norm(values, axis=0), rtol=1e-6)


def test_two_passes_need_one_upload(cli, fake_gpu):
    values = random_matrix()
    save("in.npz", x=values)
    cli("normalize in.npz standardize -o out.npz --device cuda")
    assert sum(fake_gpu.uploads) == values.nbytes


@pytest.mark.parametrize(
    "line", ["slice in.npz 10:20", "take in.npz --index 5,3", "shuffle in.npz --seed 1", "convert in.npz"]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_selection_never_visits_the_gpu(cli, fake_gpu, line, layout):
    save("in.npz", x=members(random_matrix(), layout))
    cli(f"{line} -o out.npz --device cuda")
    assert not fake_gpu.uploads


def test_only_the_selected_rows_are_uploaded_for_later_work(cli, fake_gpu):
    values = random_matrix()
    save("in.npz", x=values)
    Path("job.yaml").write_text("{input: in.npz, steps: [slice: '10:20', map: log1p], output: out.npz}")
    cli("run job.yaml --device cuda")
    assert sum(fake_gpu.uploads) == values[10:20].nbytes


def run_counting(cli, fake_gpu, line):
    """Return the launches and the waits of a command, without those that prove the GPU to work."""
    cli(f"{line} -o cpu.npz")
    cli(f"{line} -o out.npz --device cuda --threads 2")
    assert Path("out.npz").read_bytes() == Path("cpu.npz").read_bytes()
    return fake_gpu.launches[1:], fake_gpu.waits


def distinct_entries(count):
    rows, columns = np.divmod(np.random.default_rng(0).permutation(200 * 300)[:count].astype(np.int32), 300)
    return {"format": np.array(b"coo"), "shape": (200, 300), "row": rows, "col": columns, "data": np.ones(count, "f4")}


def test_reshape_sparse_is_one_launch(cli, fake_gpu):
    save("in.npz", x=distinct_entries(9000))
    assert run_counting(cli, fake_gpu, "reshape-sparse in.npz --shape 100,6,-1") == (["reshape"], 0)


def test_to_csr_of_one_block_is_six_launches_and_two_waits(cli, fake_gpu):
    save("in.npz", x=distinct_entries(9000))
    launches = ["pack_keys", "argsort", "order_keys", "cumsum", "unpack_entries", "indptr_from_sorted"]
    assert run_counting(cli, fake_gpu, "to-csr in.npz") == (launches, 2)


@pytest.mark.parametrize("layout", ["coo", "dense"])
def test_what_fits_the_gpu_is_sorted_once_however_little_the_host_has(cli, fake_gpu, monkeypatch, layout):
    monkeypatch.setattr("tempfile.TemporaryFile", None)
    entries = distinct_entries(50_000)
    save("in.npz", x=entries if layout == "coo" else random_matrix(share=0.9))
    cli("to-csc in.npz -o cpu.npz")
    cli("to-csc in.npz -o out.npz --device cuda --threads 2 --memory 2M")
    assert Path("out.npz").read_bytes() == Path("cpu.npz").read_bytes()
    blocks = fake_gpu.launches.count("pack_keys")
    assert blocks > 10
    assert fake_gpu.launches.count("argsort") == 1
    assert fake_gpu.kernels <= 15 * blocks
    assert fake_gpu.waits <= 4 * blocks
    assert max(fake_gpu.downloads) <= 4 * 4096


def test_entries_on_the_host_are_not_sorted_under_the_gpus_budget(cli, fake_gpu, monkeypatch):
    sizes, sort = [], sorting.sort_entries

    def measure(buckets, *arguments, **options):
        sizes.append(buckets.run_sizes.sum())
        return sort(buckets, *arguments, **options)

    monkeypatch.setattr(sorting, "sort_entries", measure)
    save("in.npz", x=distinct_entries(50_000))
    cli("convert in.npz -o out.h5ad --device cuda --threads 2 --memory 2M")
    assert not sum(fake_gpu.uploads)
    assert max(sizes) <= 4096


def test_two_sorted_operands_come_down_in_blocks(cli, fake_gpu):
    save("in.npz", a=distinct_entries(50_000), b=distinct_entries(40_000))
    cli("compute in.npz 'a = a + b' -o out.npz --device cuda --threads 2 --memory 2M")
    assert max(fake_gpu.downloads) <= 2 * 8 * 4096


def test_pinned_buffers_count_against_the_hosts_budget(fake_gpu):
    with Runtime(Settings(device="cuda", memory=1 << 20)).active() as run:
        for _ in range(3):  # the pool gives the same buffer again
            run.device.staging(np.zeros(200_000, np.uint8))
        assert not run.budget.try_hold((1 << 18) + 1)
        assert run.budget.try_hold(1 << 18)
        assert run.budget.try_hold(1 << 30, on_gpu=True)


@pytest.mark.parametrize(
    ("line", "layout"),
    [
        ("take in.npz --axis 1 --index ids.npz", "dense"),
        ("take in.npz --axis 1 --index ids.npz", "csr"),
        ("retain in.npz --rows ids.npz", "coo"),
        ("index-copy in.npz --axis 1 --index ids.npz --new new.npz", "dense"),
        ("index-copy in.npz --axis 1 --index ids.npz --new new.npz", "coo"),
    ],
)
def test_an_index_is_not_uploaded_for_each_block(cli, fake_gpu, uploading, line, layout):
    ids = np.arange(157)[::-1].astype(np.float64)
    save("in.npz", x=members(random_matrix().astype(np.float64), layout))
    save("ids.npz", x=ids)
    save("new.npz", x=np.ones((200, len(ids))))
    cli(f"{line} -o out.npz --device cuda --memory 1M --threads 2")
    cli(f"{line} -o cpu.npz")
    assert Path("out.npz").read_bytes() == Path("cpu.npz").read_bytes()
    assert len(fake_gpu.uploads) > 10
    column_table_bytes = 4 * 300
    assert 1 <= fake_gpu.uploads.count(ids.nbytes) + fake_gpu.uploads.count(column_table_bytes) <= 2


@pytest.mark.parametrize("op", ["to-csc", "transpose", "shuffle --seed 1", "normalize standardize --keep-mean"])
@pytest.mark.parametrize("layout", ["dense", "coo", "csr"])
def test_data_larger_than_the_free_memory_streams_through(cli, fake_gpu, uploading, op, layout):
    values = random_matrix((300, 400), share=0.9)
    save("in.npz", x=members(values, layout, np.random.default_rng(0)))
    fake_gpu.taken_by_others = fake_gpu.capacity - values.nbytes // 2
    name, _, options = op.partition(" ")
    cli(f"{name} in.npz {options} -o out.npz --device cuda --threads 1")
    cli(f"{name} in.npz {options} -o cpu.npz")
    np.testing.assert_allclose(load("out.npz").dense, load("cpu.npz").dense, rtol=1e-6)
    assert 0 < fake_gpu.peak <= values.nbytes // 2


def test_text_stays_on_the_host(cli, fake_gpu, uploading):
    names, numbers = np.array([f"row {i}" for i in range(5)]), np.arange(5.0)
    save("in.npz", names=names, numbers=numbers, days=np.arange(5).astype("M8[D]"))
    assert not cli("slice in.npz 1:4 -o out.npz --device cuda").err
    assert fake_gpu.uploads == [numbers[1:4].nbytes]
    assert load_all("out.npz")["names"].dense.tolist() == names[1:4].tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_operands_meet_on_the_device_wherever_they_come_from(cli, gpu, layout):
    values = random_matrix((6, 4), share=0.6)
    save("in.npz", x=members(values, layout), made=np.ones((1, 4)), row=np.array([2.0]))
    save("other.npz", x=values[:2] + 1)
    cli("convert other.npz -o other.h5")
    Path("job.yaml").write_text("""
    input: in.npz
    steps:
      - cast: {key: made, dtype: float32}
      - cast: {key: row, dtype: int8}
      - index-copy: {key: x, index: ":row", new: ":made"}
      - index-copy: {key: x, index: [5, 0], new: other.h5}
      - index-copy: {key: x, index: [1], new: "[[1,2,3,4]]"}
      - keep: x
      - concat: {with: [other.h5]}
      - check: {finite: true, range: [0, 9]}
    output: out.npz
    """)
    cli(f"run job.yaml --device {gpu}")
    expected = np.vstack([values, values[:2] + 1])
    expected[[2, 5, 0, 1]] = [np.ones(4), *(values[:2] + 1), [1, 2, 3, 4]]
    np.testing.assert_array_equal(load("out.npz").dense, expected)


@pytest.mark.parametrize("extension", ["npz", "h5", "h5ad", "mtx", "tns"])
@pytest.mark.parametrize("op", ["to-coo", "to-csc", "to-dense", "convert"])
def test_every_writer_takes_blocks_from_either_side(cli, gpu, op, extension):
    values = random_matrix((12, 9))
    values[8:] = 0
    save("in.npz", x=members(values, "row_sparse"))
    cli(f"{op} in.npz -o cpu.{extension} --memory 4K --threads 2")
    cli(f"{op} in.npz -o gpu.{extension} --memory 4K --threads 2 --device {gpu}")
    cli(f"diff cpu.{extension} gpu.{extension}")


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.glob("*.yaml")))
def test_the_sample_jobs(cli, gpu, name):
    for folder, device in (("cpu", "cpu"), ("gpu", gpu)):
        shutil.copytree(SAMPLES, folder, ignore=shutil.ignore_patterns("out"))
        cli(f"run {folder}/{name} --device {device}")
    outputs = [path.relative_to("cpu") for path in Path("cpu/out").rglob("[!.]*.*") if path.is_file()]
    assert outputs
    for path in outputs:
        cli(f"diff cpu/{path} gpu/{path} --rtol 1e-5 --atol 1e-6")


@pytest.mark.parametrize(
    "line",
    [
        "slice cells.h5ad '::-2, [5, 1, 3]'",
        "shuffle cells.h5ad --seed 1",
        "concat few.h5ad cells.h5ad --join outer --label sample",
        "reduce cells.h5ad sum --axis genes --as obs/total",
        "to-coo cells.h5ad",
    ],
)
def test_aligned_arrays_of_every_kind_follow(cli, gpu, uploading, line):
    shutil.copy(SAMPLES / "cells.h5ad", ".")
    cli("slice cells.h5ad ':4, 2:7' -o few.h5ad")
    cli(f"{line} -o cpu.h5ad")
    cli(f"{line} -o gpu.h5ad --device {gpu} --memory 64K --threads 2")
    cli("diff cpu.h5ad gpu.h5ad")
