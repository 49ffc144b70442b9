"""What the label document carries through the formats that have no place for it."""

import io
import json
import shutil
import subprocess
import sys
import zipfile
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

NUMBERS = {
    "big": pa.array([2**53 + 1, None, -(2**63), 2**63 - 1], pa.int64()),
    "huge": pa.array([2**64 - 1, None, 0, 1], pa.uint64()),
    "round": pa.array([2**60, None, 0, 1], pa.int64()),
    "small": pa.array([-128, 127, None, 0], pa.int8()),
    "flag": pa.array([True, None, False, None]),
    "real": pa.array([1.5, None, 0.0, -2.0], pa.float32()),
    "nothing": pa.array([None] * 4, pa.int32()),
}
OTHERS = {
    "word": pa.array(["<NA>", None, "", "<<NA>>"]),
    "name": pa.array(["é", None, "a<NA>", "b"]),
    "when": pa.array([datetime(2020, 1, 2, 3), None, datetime(1900, 1, 1), None], pa.timestamp("us")),
    "tokens": pa.array([[1, None], None, [], [2**60 + 1]], pa.list_(pa.int64())),
    "counts": pa.array([[1, None], [3], [], [4]], pa.list_(pa.int16())),
    "tags": pa.array([["<NA>", None], [], None, ["é"]]),
}


def pipe(*commands):
    """Run the commands as a shell's pipe does, and return what the last one prints."""
    data = b""
    for command in commands:
        done = subprocess.run([sys.executable, "-m", "tensorprep", *command.split()], input=data, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        data = done.stdout
    return data


def assert_same_columns(path, columns):
    found = pq.read_table(path)
    assert found.column_names == list(columns)
    assert found.to_pydict() == pa.table(columns).to_pydict()
    for key in NUMBERS.keys() & columns.keys():
        assert found[key].type == columns[key].type


@pytest.mark.parametrize("ending", [".npz", ".h5", ".zarr", ".safetensors", ".safetensors.index.json"])
def test_every_dtype_reads_back_with_its_gaps(cli, ending):
    columns = NUMBERS if "safetensors" in ending else NUMBERS | OTHERS
    pq.write_table(pa.table(columns), "in.parquet")
    cli(f"convert in.parquet -o once{ending}")
    cli(f"slice once{ending} ::-1 -o twice{ending}")
    cli(f"slice twice{ending} ::-1 -o out.parquet")
    assert_same_columns("out.parquet", columns)


def test_a_pipe_keeps_gaps_and_the_types_of_parquet(cli):
    extra = {
        "price": pa.array([Decimal("1.10"), None, Decimal("3.25"), Decimal("0.01")]),
        "point": pa.array([{"a": 1}, None, {"a": 3}, {"a": None}]),
    }
    table = pa.table(NUMBERS | OTHERS | extra)
    pq.write_table(table, "in.parquet")
    pipe("convert in.parquet -o -", "slice - ::-1 -o out.parquet")
    assert pq.read_table("out.parquet").equals(pq.read_table("in.parquet").take([3, 2, 1, 0]))


def test_numpy_sees_nan_and_placeholders(cli):
    pq.write_table(pa.table(NUMBERS | OTHERS), "in.parquet")
    cli("convert in.parquet -o out.npz")
    found = np.load("out.npz")
    assert_array_equal(found["small"], [-128, 127, np.nan, 0], strict=True)
    assert_array_equal(found["flag"], [1, np.nan, 0, np.nan], strict=True)
    assert_array_equal(found["round"], [2.0**60, np.nan, 0, 1], strict=True)
    assert found["huge"].tolist() == [str(2**64 - 1), "<NA>", "0", "1"]
    assert found["name"].tolist() == ["é", "<NA>", "a<NA>", "b"]
    assert found["word"].tolist() == ["<NA>", "<<<NA>>>", "", "<<NA>>"]
    assert found["tags/format"] == b"list"
    assert found["tags/data"].tolist() == ["<NA>", "<<NA>>", "é"]
    assert found["tags/indptr"].tolist() == [0, 2, 2, 2, 3]
    assert found["tags/valid"].tolist() == [True, True, False, True]
    assert "counts/valid" not in found


def test_integers_without_a_gap_left_stay_integers(cli):
    pq.write_table(pa.table(NUMBERS), "in.parquet")
    cli("slice in.parquet 2: -o out.npz")
    assert_array_equal(np.load("out.npz")["big"], [-(2**63), 2**63 - 1], strict=True)


def test_formats_without_labels_write_nan_or_refuse(cli):
    pq.write_table(pa.table(NUMBERS | OTHERS), "in.parquet")
    cli("convert in.parquet:small -o out.npy")
    cli("convert in.parquet:small -o out.bin")
    assert_array_equal(np.load("out.npy"), [-128, 127, np.nan, 0])
    assert_array_equal(np.fromfile("out.bin"), [-128, 127, np.nan, 0])
    assert "round" in cli.refuses("convert in.parquet:big -o big.bin")
    for ending in ("npy", "bin", "safetensors"):
        assert "list" in cli.refuses(f"convert in.parquet:counts -o lists.{ending}")


def test_lists_that_numpy_wrote_are_read_and_checked(cli):
    parts = {"k/format": b"list", "k/data": [1, 2, 3]}
    np.savez("in.npz", **parts, **{"k/indptr": [0, 2, 2, 3]})
    cli("convert in.npz -o out.parquet")
    assert pq.read_table("out.parquet")["k"].to_pylist() == [[1, 2], [], [3]]
    np.savez("bad.npz", **parts, **{"k/indptr": [0, 2, 1, 3]})
    assert "indptr" in cli.refuses("convert bad.npz -o out.parquet")


def test_plain_arrays_get_no_document(cli):
    np.savez("in.npz", a=np.arange(3), b=np.array(["<NA>", "x", "y"]))
    cli("shuffle in.npz --seed 0 -o out.npz")
    assert zipfile.ZipFile("out.npz").comment == b""


def test_a_lone_sparse_matrix_in_a_pipe_has_its_names_and_opens_in_scipy(cli):
    import anndata

    matrix = scipy.sparse.csr_matrix(np.diag([1.0, 2, 3]))
    anndata.AnnData(matrix, obs=pd.DataFrame(index=list("abc"))).write_h5ad("in.h5ad")
    assert_array_equal(scipy.sparse.load_npz(io.BytesIO(pipe("convert in.h5ad:X -o -"))).toarray(), matrix.toarray())
    pipe("convert in.h5ad:X -o -", "take - --names c,a -o out.npz")
    assert_array_equal(scipy.sparse.load_npz("out.npz").toarray(), matrix.toarray()[[2, 0]])
    assert not any("obs" in name for name in np.load("out.npz"))


@pytest.mark.parametrize("ending", [".npz", ".h5", ".safetensors"])
def test_a_matrix_from_a_csv_keeps_its_columns(cli, ending):
    text = "age,score,visits\n5,0.5,\n2,1.5,7\n9,,8\n"
    Path("a.csv").write_text(text)
    cli(f"convert a.csv -o a{ending}")
    cli(f"convert a{ending} -o b.csv")
    assert Path("b.csv").read_text() == text


@pytest.mark.parametrize("text", ["age,score,n\n5,0.5,\n2,1.5,7\n9,,8\n", "age,day\n5,31/01/2020\n2,\n9,01/02/2020\n"])
def test_a_pipe_gives_the_table_that_yaml_does(cli, text):
    Path("a.csv").write_text(text)
    Path("p.yaml").write_text("input: a.csv\nsteps: [shuffle: 1, take: {where: age > 3}]\noutput: yaml.csv\n")
    cli("run p.yaml")
    pipe("shuffle a.csv --seed 1 -o -", "take - --where age>3 -o pipe.csv")
    assert Path("pipe.csv").read_text() == Path("yaml.csv").read_text()
    assert sorted(Path("pipe.csv").read_text().splitlines()) == sorted(text.splitlines()[:2] + text.splitlines()[3:])


@pytest.fixture
def many_categories(cli):
    names = [f"category number {number}" for number in range(9000)]
    frame = pd.DataFrame({"kind": pd.Categorical(names[:2], names[::-1], ordered=True), "n": [1, 2]})
    frame.to_parquet("in.parquet")
    return frame


@pytest.mark.parametrize("ending", [".npz", ".h5", ".zarr"])
def test_labels_of_any_size_survive(cli, many_categories, ending):
    cli(f"convert in.parquet -o a{ending}")
    assert cli(f"slice a{ending} : -o a{ending}").err == ""
    cli(f"convert a{ending} -o out.parquet")
    assert pd.read_parquet("out.parquet")["kind"].cat.categories.equals(many_categories["kind"].cat.categories)


def test_other_readers_of_zips_do_not_see_large_labels(cli, many_categories):
    cli("convert in.parquet -o a.npz")
    assert np.load("a.npz").files == ["kind", "n"]
    with zipfile.ZipFile("a.npz") as archive:
        assert archive.testzip() is None
        assert json.loads(archive.comment).keys() == {"tensorprep-axes", "offset", "size", "crc32"}
    if shutil.which("unzip"):
        subprocess.run(["unzip", "-tq", "a.npz"], check=True, capture_output=True)


def test_a_pointer_that_leads_nowhere_is_refused(cli, many_categories):
    cli("convert in.parquet -o a.npz")
    with zipfile.ZipFile("a.npz") as old, zipfile.ZipFile("b.npz", "w") as new:
        new.comment = old.comment
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert "delete the comment" in cli.refuses("info b.npz")
    with zipfile.ZipFile("b.npz", "a") as archive:
        archive.comment = b""
    cli("info b.npz")


@pytest.mark.parametrize("values", [np.array([1.5, 2.5]), np.array([b"a", b"b", b"c", b"d"])])
def test_the_entry_of_a_replaced_array_is_not_used(cli, values):
    pq.write_table(pa.table(NUMBERS), "in.parquet")
    cli("convert in.parquet -o a.h5")
    with h5py.File("a.h5", "a") as file:
        del file["small"]
        file["small"] = values
    assert "not used" in cli("convert a.h5:small -o out.npy").err
    assert_array_equal(np.load("out.npy").astype(values.dtype), values)


def test_a_value_that_another_program_made_fractional_is_refused(cli):
    pq.write_table(pa.table(NUMBERS), "in.parquet")
    cli("convert in.parquet -o a.h5")
    with h5py.File("a.h5", "a") as file:
        file["small"][0] = 1.5
    assert "1.5" in cli.refuses("convert a.h5:small -o out.npy")


@pytest.mark.parametrize(
    "fields",
    [{"dims": [3]}, {"dtype": "O"}, {"dtype": "float32"}, {"categories": 3}, {"placeholder": "x"}, {"keys": 1}],
)
def test_a_damaged_document_is_refused(cli, fields):
    np.savez("a.npz", x=np.arange(3))
    with zipfile.ZipFile("a.npz", "a") as archive:
        entry = {"keys": ["x"], "shape": [3], "kind": "i", **fields}
        archive.comment = json.dumps({"tensorprep-axes": 2, "variables": [entry]}).encode()
    assert "damaged" in cli.refuses("convert a.npz -o out.npy")


def test_one_key_of_very_many_labelled_ones_is_read_alone(cli):
    pq.write_table(pa.table({f"k{number}": [number, None] for number in range(2100)}), "in.parquet")
    cli("convert in.parquet -o a.npz")
    with zipfile.ZipFile("a.npz") as archive, open("a.npz", "r+b") as file:
        file.seek(archive.getinfo("k7.npy").header_offset)
        file.write(b"gone")
    cli("convert a.npz:k2099 -o out.parquet")
    assert pq.read_table("out.parquet").equals(pa.table({"k2099": [2099, None]}))
    assert "damaged" in cli.refuses("info a.npz")
