"""Rows that are read from their places in a file, against NumPy's and SciPy's indexing."""

import os

import anndata
import h5py
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from pyarrow import feather

import tensorprep as tp
from tensorprep.backend import files, native
from tensorprep.engine.executors import reorder, row_readers
from tensorprep.engine.runtime import budget
from tensorprep.io.hdf5 import nodes
from tensorprep.io.storage import input_file
from tensorprep.io.storage.input_file import InputFile

ROWS = 900


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def gathered(monkeypatch):
    """The bytes of each call for many ranges."""
    sizes, read = [], InputFile.read_ranges
    monkeypatch.setattr(
        InputFile, "read_ranges", lambda file, array, *ranges: sizes.append(array.nbytes) or read(file, array, *ranges)
    )
    return sizes


@pytest.fixture
def spilled(monkeypatch):
    specs, spill = [], row_readers.spill
    monkeypatch.setattr(row_readers, "spill", lambda source: specs.append(source.spec) or spill(source))
    return specs


def draw_matrix(seed=0):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 999, (ROWS, 700)).astype(np.float32)
    return values * (rng.random(values.shape) < rng.choice([0, 0.5, 0.9], (ROWS, 1)))


def save(form, values):
    """Return the address."""
    matrix = sp.csr_array(values)
    if form == "npy":
        np.save("a.npy", values.astype(">f4"))
    elif form.endswith("npz"):
        sp.save_npz(f"a.{form}", matrix, compressed=form == "deflated.npz")
    elif form == "chunks.h5":
        with h5py.File(f"a.{form}", "w") as file:
            dataset = file.create_dataset("x", values.shape, values.dtype, chunks=(7, values.shape[1]))
            for start in np.random.default_rng(0).permutation(range(0, ROWS, 7)):
                dataset[start : start + 7] = values[start : start + 7]
    elif form == "sparse.h5":
        with h5py.File(f"a.{form}", "w") as file:
            group = file.create_group("x")
            group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": matrix.shape})
            for name in ("data", "indices", "indptr"):
                group.create_dataset(name, data=getattr(matrix, name), chunks=(50,))
    else:
        tp.save({"x": values}, f"a.{form}")
    return f"a.{form}"


def as_dense(value):
    value = next(iter(value.values())) if isinstance(value, dict) else value
    return value.toarray() if sp.issparse(value) else value


def epoch_rows(**options):
    np.save("rows.npy", np.arange(ROWS))
    return np.concatenate([as_dense(batch) for batch in tp.open("rows.npy").batches(50, **options)])


@pytest.mark.parametrize("is_native", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_ranges_in_any_order_are_laid_end_to_end(seed, is_native, monkeypatch):
    if not is_native:
        monkeypatch.setattr(native, "kernels", None)
    rng = np.random.default_rng(seed)
    content = rng.integers(0, 256, 1 << 20, np.uint8)
    content.tofile("bytes")
    lengths = rng.choice([0, 1, 9, 300], 3000)
    offsets = np.cumsum(lengths + rng.choice([0, 0, 5, 3000], 3000, p=[0.4, 0.4, 0.2 - seed / 500, seed / 500]))
    offsets -= lengths
    order = rng.integers(0, 3000, 3000) if seed % 2 else rng.permutation(3000) if seed else np.arange(3000)
    offsets, lengths, found = offsets[order], lengths[order], np.empty(lengths[order].sum(), np.uint8)
    with open("bytes", "rb") as file:
        files.prefetch_ranges(file.fileno(), offsets, lengths)
        assert files.read_ranges(file.fileno(), found, offsets, lengths)
        assert_array_equal(found, np.concatenate([content[at:][:n] for at, n in zip(offsets, lengths, strict=True)]))
        os.truncate("bytes", (offsets + lengths)[lengths > 0].max() - 1)
        assert not files.read_ranges(file.fileno(), found, offsets, lengths)


@pytest.mark.parametrize("form", ["npy", "npz", "chunks.h5", "sparse.h5", "safetensors"])
def test_take_reads_only_scattered_rows(cli, form, gathered):
    values = draw_matrix()
    rows = np.array([0, 1, 2, 300, 41, 41, 613, 614, ROWS - 1])
    cli(f"take {save(form, values)} --index {','.join(map(str, rows))} -o out.npz")
    assert values[np.unique(rows)].nbytes // 4 < sum(gathered) < 2 * values[rows].nbytes
    assert_array_equal(as_dense(tp.load("out.npz")), values[rows])


def test_close_rows_are_read_through_their_gaps(cli, gathered):
    cli(f"slice {save('npy', draw_matrix())} ::2 -o out.npy")
    assert not gathered


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("form", ["npy", "npz", "deflated.npz", "chunks.h5", "sparse.h5"])
def test_an_epoch_has_the_rows_of_the_file(form, seed, spilled):
    values, options = draw_matrix(), {"seed": seed, "run": 5, "window": 120}
    batches = tp.open(save(form, values), memory="8M").batches(50, **options)
    assert_array_equal(np.concatenate(list(map(as_dense, batches))), values[epoch_rows(**options)])
    assert len(spilled) == (form == "deflated.npz")


@pytest.mark.parametrize("compress", ["none", "fast"])
def test_lists_and_missing_lists_come_in_their_rows(compress):
    rng = np.random.default_rng(0)
    lists = [None if row % 7 == 3 else rng.integers(0, 99, rng.integers(900)).tolist() for row in range(ROWS)]
    tp.save({"x": lists}, "a.npz", compress=compress)
    batches = tp.open("a.npz", memory="8M").batches(50, seed=1, window=120)
    found = [None if each is None else each.tolist() for batch in batches for each in batch["x"]]
    assert found == [lists[row] for row in epoch_rows(seed=1, window=120)]


def test_row_wise_results_are_computed_by_batch(spilled):
    values, rows = draw_matrix(), epoch_rows(seed=1, window=120)
    tp.save({"x": sp.csr_array(values), "y": values[::-1], "z": values[:, 0]}, "a.npz")
    data = tp.compute(tp.to_dense(tp.open("a.npz", memory="8M"), key="x"), "x = x - 2 * y")
    batches = tp.column_stack(data, key=["z", "x"], as_="both").batches(50, seed=1, window=120)
    expected = np.column_stack([values[:, 0], values - 2 * values[::-1]])
    assert_array_equal(np.concatenate([batch["both"] for batch in batches]), expected[rows])
    assert not spilled


@pytest.mark.parametrize(
    ("part", "place", "value"),
    [("indices", 150_010, 700), ("indptr", 501, 3), ("indptr", 0, 1), ("indptr", ROWS, 269_999)],
)
def test_damage_in_scattered_rows_is_named_as_in_a_full_read(part, place, value, gathered):
    values = np.zeros((ROWS, 700), np.float32)
    values[:, :300] = 1
    with h5py.File(save("sparse.h5", values), "r+") as file:
        file["x"][part][place] = value
    with pytest.raises(tp.TensorprepError) as whole:
        tp.load("a.sparse.h5")
    gathered.clear()
    with pytest.raises(tp.TensorprepError) as some:
        tp.open("a.sparse.h5")[[500, 0, ROWS - 1]]
    assert gathered
    assert some.value.detail.endswith(whole.value.detail.partition(": ")[2])


def test_an_epoch_in_order_verifies_the_checksum():
    np.savez("a.npz", x=draw_matrix())
    with open("a.npz", "r+b") as file:
        file.seek(1 << 20)
        file.write(b"damage")
    with pytest.raises(tp.TensorprepError, match="checksum"):
        list(tp.open("a.npz", memory="8M").batches(50))


def save_parts(form, values, cuts):
    """Return the glob."""
    for number, part in enumerate(np.split(values, cuts)):
        if form == "h5ad":
            anndata.AnnData(sp.csr_matrix(part)).write_h5ad(f"{number}.h5ad")
        else:
            os.rename(save(form, part), f"{number}.{form}")
    return f"*.{form}"


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("form", ["npy", "npz", "h5ad"])
def test_a_glob_is_read_as_one_file(form, seed, monkeypatch):
    values, options = draw_matrix(), {"seed": seed, "run": 5, "window": 120}
    rows = epoch_rows(**options)
    os.remove("rows.npy")
    monkeypatch.setattr(input_file, "_MAX_OPEN_INPUTS", 2)
    glob = save_parts(form, values, [7, 7, 300, 310, 650])
    batches = tp.open(glob, ["X"] if form == "h5ad" else (), memory="8M").batches(50, **options)
    assert_array_equal(np.concatenate(list(map(as_dense, batches))), values[rows])
    monkeypatch.setattr(nodes.Node, "open", None)
    monkeypatch.setattr(row_readers, "load", None)  # which would read each file by itself
    assert_array_equal(np.concatenate(list(map(as_dense, batches))), values[rows])


def test_files_that_are_stored_differently_make_one_dataset():
    values = draw_matrix()
    np.save("0.npy", values[:400].astype(">f4"))
    np.save("1.npy", values[400:].astype("<f4"))
    assert_array_equal(as_dense(tp.open("*.npy", memory="8M")[[899, 3, 400]]), values[[899, 3, 400]])


@pytest.mark.parametrize(("part", "value"), [("indices", 700), ("indptr", 10**6)])
def test_damage_in_a_glob_names_its_file(part, value):
    glob = save_parts("h5ad", np.ones((30, 700), np.float32), [10, 20])
    with h5py.File("1.h5ad", "r+") as file:
        file["X"][part][-1] = value
    with pytest.raises(tp.TensorprepError, match=f"1.h5ad.*{part} holds {value}"):
        tp.open(glob, ["X"])[[29, 19, 0]]


@pytest.mark.parametrize("form", ["npy", "chunks.h5", "sparse.h5", "npz"])
def test_a_shuffle_reads_wide_rows_one_by_one_unless_they_have_a_checksum(cli, form, monkeypatch):
    values, calls, plan = draw_matrix(), [], reorder.Reordered._plan_reads
    monkeypatch.setattr(reorder, "_WIDE_ROW_BYTES", 2000)
    monkeypatch.setattr(reorder.Reordered, "_plan_reads", lambda *given: calls.append(given) or plan(*given))
    np.save("rows.npy", rows := np.random.default_rng(0).integers(0, ROWS, ROWS))
    cli(f"take {save(form, values)} --index rows.npy -o out.npz --memory 16M")
    assert_array_equal(as_dense(tp.load("out.npz")), values[rows])
    assert bool(calls) == (form != "npz")


def test_lists_of_unrecorded_size_are_read_within_the_budget(monkeypatch):
    monkeypatch.setattr(budget, "_ALLOWANCE", 0)
    lengths = np.arange(ROWS) % 2 + 600
    lists = pa.LargeListArray.from_arrays(np.r_[0, np.cumsum(lengths)], np.ones(lengths.sum(), np.int64))
    feather.write_feather(pa.table({"x": lists}), "a.arrow", compression="uncompressed")
    batches = tp.open("a.arrow", memory="8M").batches(50)
    assert_array_equal([len(each) for batch in batches for each in batch["x"]], lengths)
