"""A dataset gives the rows that `load` does, in every format and layout."""

import shutil
from pathlib import Path

import anndata
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from dataset_checks import assert_same, check_dataset
from hdf5_files import counts, rich_anndata, write_anndata, write_loom, write_tenx
from scipy import sparse

import tensorprep as tp

pytestmark = pytest.mark.usefixtures("folder")
SAMPLES = Path(__file__).parents[2] / "sample_data"
MATRIX = counts(14, 6)
MATRIX[:, -1] = 1
LISTS = [list(range(row % 4)) for row in range(14)]
GAPS = np.arange(14) == 9
TABLE = {
    "id": np.arange(14),
    "count": np.ma.MaskedArray(np.arange(14), GAPS),
    "score": np.where(GAPS, np.nan, np.arange(14) / 4),
    "flag": np.arange(14) % 2 == 0,
    "name": np.ma.MaskedArray(["é" * (1 + row // 3) for row in range(14)], GAPS),
    "day": np.datetime64("2024-01-01") + np.arange(14),
}
CUBE = counts(14, 6, 1).reshape(14, 2, 3)
LAYOUTS = {
    "dense": CUBE.astype(np.uint8),
    "csr": sparse.csr_array(MATRIX),
    "csc": sparse.csc_array(MATRIX),
    "coo": sparse.coo_array(MATRIX),
    "coo1": sparse.coo_array(MATRIX[:, 0]),
    "coo3": sparse.coo_array(CUBE),
    "half": tp.cast(sparse.csr_array(MATRIX), dtype="float16"),
    "row_sparse": tp.RowSparse(CUBE[:3], np.array([1, 5, 12]), CUBE.shape),
    "lists": LISTS,
}


def as_dict(loaded):
    return loaded if isinstance(loaded, dict) else {"x": loaded}


@pytest.mark.parametrize(
    ("name", "value", "compress"),
    [
        *((f"a.{end}", {**LAYOUTS, **TABLE}, how) for end in ("npz", "h5") for how in ("none", "fast")),
        ("a.zarr", {key: LAYOUTS[key] for key in ("dense", "csr", "lists")} | {"name": TABLE["name"]}, None),
        ("a.zarr.zip", MATRIX, None),
        *((f"a.{end}", {**TABLE, "lists": LISTS, "x": MATRIX}, None) for end in ("parquet", "arrow", "jsonl")),
        *((f"a.{end}", TABLE, None) for end in ("csv", "tsv.gz")),
        *((f"a.{end}", MATRIX, None) for end in ("npy", "csv", "fvecs", "fbin")),
        *((f"a.{end}", LAYOUTS["coo"], None) for end in ("mtx", "tns")),
        ("a.safetensors", {"w": MATRIX.astype(ml_dtypes.bfloat16), "y": TABLE["id"]}, None),
        ("a.svm", {"x": LAYOUTS["csr"], "y": TABLE["id"]}, None),
        ("a.idx", [[1, *each] for each in LISTS], None),
        ("a.bin", np.arange(14, dtype=np.uint16), None),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_format(name, value, compress):
    tp.save(value, name, compress=compress)
    address = f"{name}:uint16" if name == "a.bin" else name
    loaded, data = tp.load(address), tp.open(address)
    check_dataset(data, loaded if isinstance(loaded, dict) else {data.keys()[0]: loaded})


def test_npy_in_fortran_order_and_another_byte_order():
    np.save("a.npy", np.asfortranarray(CUBE.astype(">f4")))
    check_dataset(tp.open("a.npy"), {"x": CUBE})


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_anndata(compression):
    write_anndata(rich_anndata(), "a.h5ad", compression=compression)
    starts = ("X", "obs", "layers", "raw/X")
    loaded = {key: tp.load(f"a.h5ad:{key}") for key in tp.open("a.h5ad").keys()}  # noqa: SIM118
    assert {"X", "obs/kind", "obsp/near", "raw/X"} <= loaded.keys() and all(key.startswith(starts) for key in loaded)
    check_dataset(tp.open("a.h5ad"), loaded)
    assert_same(tp.open("a.h5ad")["var/length"], tp.load("a.h5ad:var/length"))


@pytest.mark.parametrize("name", ["a.h5", "a.loom", "tenx"])
def test_the_rows_of_genes_by_cells_are_the_cells(name):
    write_tenx("a.h5", MATRIX, range(14))
    write_loom("a.loom", MATRIX)
    shutil.copytree(SAMPLES / "tenx", "tenx")
    matrix = tp.to_dense(tp.load(f"{name}:matrix")) if name != "a.loom" else MATRIX
    assert len(tp.open(name)) == matrix.shape[1]
    assert_same(tp.open(name)[[3, 1]]["matrix"], matrix.T[[3, 1]])
    assert_same(tp.open(name, axis="genes")[[3, 1]]["matrix"], matrix[[3, 1]])
    if name != "tenx":
        check_dataset(tp.open([name, name], "matrix"), {"matrix": np.vstack([matrix.T] * 2)})


def test_netcdf_files_along_time_or_another_axis():
    months = sorted((SAMPLES / "monthly").glob("2022-0[1-4].nc"))
    whole = tp.concat([tp.load(each) for each in months])
    check_dataset(tp.open(SAMPLES / "monthly/2022-0[1-4].nc"), {key: whole[key] for key in ("tas", "time")})
    assert_same(tp.open(months[0], axis="lon")[2]["tas"], whole["tas"][:3, :, 2])


def test_genes_in_another_order_are_matched():
    for number, order in enumerate([np.arange(6), np.arange(6)[::-1]]):
        obs = pd.DataFrame({"kind": pd.Categorical(["T" * (number + 1)] * 14)}, list(map(str, range(14))))
        genes = pd.DataFrame(index=[f"g{each}" for each in order])
        anndata.AnnData(sparse.csr_matrix(MATRIX[:, order]), obs, genes).write_h5ad(f"{number}.h5ad")
    whole = {"X": np.vstack([MATRIX] * 2), "obs/kind": np.repeat(["T", "TT"], 14), "file": np.repeat(["0", "1"], 14)}
    check_dataset(tp.open("*.h5ad", ["X", "obs/kind"], label="file"), whole)


def test_ids_with_different_maps_are_matched():
    for number, users in enumerate(["cab", "dca"]):
        tp.save(tp.remap_ids({"user": np.array(list(users))}, key="user"), f"{number}.npz")
    data = tp.open("*.npz", join="outer")
    assert data.keys() == ["user"]
    assert "".join(data["user_ids"][data[:]["user"]]) == "cabdca"


@pytest.mark.parametrize("end", ["csv", "npz", "h5", "parquet"])
def test_more_files_than_stay_open(end):
    table = {"id": np.arange(70), "name": np.array([f"n{row}" for row in range(70)])}
    for number in range(35):
        keys = ["id", "name"][:: 1 if number % 2 else -1]
        tp.save({key: table[key][2 * number :][:2] for key in keys}, f"{number}.{end}")
    check_dataset(tp.open(f"*.{end}", ["id", "name"]), table)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="it needs /proc")
@pytest.mark.parametrize("end", ["csv", "npz", "h5", "parquet", "zarr"])
def test_a_file_is_decoded_once_for_all_epochs_and_derived_datasets(end, monkeypatch):
    from tensorprep.io.storage.input_file import InputFile

    values = np.random.default_rng(0).random((3000, 12))
    tp.save(values, f"a.{end}", compress=None if end == "csv" else "fast")
    data = tp.open(f"a.{end}")
    assert len(list(data.batches(500))) == 6
    monkeypatch.setattr(InputFile, "array_at", None)
    parts = tp.split(data, [0.8, 0.2], seed=0)
    derived = [data, tp.map(data, "log1p"), tp.normalize(parts["train"], "l2"), parts["test"]]
    before = bytes_read()
    for epoch, each in enumerate(derived):
        assert sum(len(batch["x"]) for batch in each.batches(500, seed=0, epoch=epoch)) == len(each)
    assert bytes_read() - before < values.nbytes / 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.open("b.npz"), "b.npz: there is no such file"),
        (lambda: tp.open("*.h5"), "no input matches"),
        (lambda: tp.open([]), "no file is given"),
        (lambda: tp.open("a.npz", join="left"), "`join`"),
        (lambda: tp.open("a.npz", axis=1), "`axis` is a label"),
        (lambda: len(tp.open("a.npz")), "Pick the arrays with `keys`"),
        (lambda: len(tp.open("a.npz", "trian")), "Did you mean 'train'"),
        (lambda: len(tp.open("a.npz", "train", axis="cells")), "no axis called 'cells'"),
        (lambda: tp.open("a.npz", "train")[14], "14"),
        (lambda: tp.open("a.npz", "train")[1, 2], "is indexed by"),
        (lambda: tp.open("a.npz", "train")[[True, False]], "2"),
        (lambda: list(tp.open("a.npz", "train")), "data.batches"),
    ],
)
def test_mistakes(call, message):
    np.savez("a.npz", train=MATRIX, test=MATRIX[:3])
    with pytest.raises(tp.TensorprepError, match=message):
        call()


@pytest.mark.parametrize(("images", "labels"), [("im.npy", "lab.npy"), ("im_*.npy", "lab.csv"), ("im.csv", "lab.csv")])
def test_a_mapping_puts_files_side_by_side(images, labels):
    rows = np.arange(14)
    for name, some in {"im.npy": rows, "im_1.npy": rows[:5], "im_2.npy": rows[5:], "im.csv": rows}.items():
        tp.save(some[:, None] * np.ones(3), name)
    tp.save(rows, labels)
    train, _ = tp.split(tp.shuffle(tp.open({"x": images, "y": labels}), 0), [0.5, 0.5]).values()
    (batch,) = train.batches(7, seed=0)
    assert batch["x"][:, 0].tolist() == batch["y"].ravel().tolist() != list(range(7))
    tp.save(rows[1:], labels)
    with pytest.raises(tp.UsageError, match=r"not have the same rows: x \(14 x 3\), y \(13"):
        len(tp.open({"x": images, "y": labels}))


def test_a_table_takes_the_options_of_from_table():
    Path("t.csv").write_text("7,a|b,?\n8,c,2.5\n")
    data = tp.open("t.csv", names=["id", "tags", "size"], types={"id": str}, lists={"tags": "|"}, na=["?"])
    assert data["id"].tolist() == ["7", "8"]
    assert tp.explode(data, key="tags")["tags"].tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(data["size"], [np.nan, 2.5])


def test_the_map_of_a_column_of_obs_goes_to_uns():
    cells = anndata.read_h5ad(SAMPLES / "cells.h5ad")
    numbered = tp.remap_ids(tp.open(SAMPLES / "cells.h5ad"), key="obs/cell_type")
    tp.save(numbered, "ids.h5ad")
    found = anndata.read_h5ad("ids.h5ad")
    assert list(found.uns["cell_type_ids"][found.obs["cell_type"]]) == list(cells.obs["cell_type"])
    first_class = tp.take(numbered, where="obs/cell_type == 0")
    assert tp.one_hot(first_class, key="obs/cell_type", as_="obsm/hot")["obsm/hot"].shape[1] == 3


def test_pca_has_the_same_key_with_and_without_keys():
    whole, some = (tp.pca(tp.open(SAMPLES / "cells.h5ad", keys), 2)[:4] for keys in (None, ["X", "obs/cell_type"]))
    assert_same(some["obsm/X_pca"], whole["obsm/X_pca"])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tp.open("a.npz", key="x"), "Did you mean 'keys'"),
        (lambda: tp.open("a.npz", "x")["y"], "left 'y' out"),
        (lambda: tp.remap_ids(tp.open("a.npz", "x"), key="y"), "left 'y' out"),
        (lambda: len(tp.open(["a.npz:x", "a.npz:y"])), "side by side"),
        (lambda: tp.open("a.npz").batches(2, shuffle=True), "`seed` shuffles"),
        (lambda: tp.open("a.npz").batches(batch_size=2), "`size` is"),
        (lambda: tp.save(tp.split(tp.open(SAMPLES / "cells.h5ad"), [0.5, 0.5]), "b.npz"), "save each"),
        (lambda: tp.save(tp.split(tp.load("a.npz"), [0.5, 0.5]), "b.npz"), "save each"),
        (lambda: tp.save(tp.shard(tp.open("a.npz"), 2), "b.npz"), "save each"),
    ],
)
def test_a_mistake_names_the_way_out(mistake, message):
    np.savez("a.npz", x=MATRIX, y=np.arange(14))
    with pytest.raises(tp.UsageError, match=message):
        mistake()
