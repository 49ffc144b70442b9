"""Parquet, CSV and TSV as pandas, Polars, pyarrow and from-table read them."""

import csv
import json
from decimal import Decimal
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

ENDINGS = ["parquet", "csv", "tsv", "csv.gz", "tsv.bz2"]


def read_frame(path):
    if path.endswith("parquet"):
        return pd.read_parquet(path)
    delimiter = "\t" if ".tsv" in path else ","
    return pd.read_csv(path, sep=delimiter, float_precision="round_trip", keep_default_na=False, na_values=["NaN"])


def random_columns(seed, rows):
    rng = np.random.default_rng(seed)
    letters = [*'ab é,"\n\t;#']
    return {
        "count": rng.integers(-(2**63), 2**63, rows),
        "any float": rng.integers(0, 2**64, rows, np.uint64).view(np.float64),
        "whole": rng.integers(-9, 9, rows).astype(float),
        "flag": rng.random(rows) < 0.5,
        "word": np.array(["w" + "".join(rng.choice(letters, size)) + "z" for size in rng.integers(0, 5, rows)]),
        "day": rng.integers(0, 30_000, rows).astype("M8[D]"),
        "moment": rng.integers(0, 2**50, rows).astype("M8[us]"),
    }


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("seed", range(3))
def test_random_tables_read_back_alike(cli, ending, seed):
    columns = random_columns(seed, 3 + 200 * seed)
    np.savez("in.npz", **columns)
    cli(f"convert in.npz -o t.{ending}")
    frame = read_frame(f"t.{ending}")
    cli(f"from-table t.{ending} -o back.npz")
    assert list(frame) == list(columns)
    for name, values in columns.items():
        assert_array_equal(np.array(frame[name].tolist(), values.dtype), values)
        assert_array_equal(np.load("back.npz")[name], values, strict=True)


def test_polars_and_arrow_read_them(cli):
    pl = pytest.importorskip("polars")
    columns = random_columns(5, 50)
    np.savez("in.npz", **columns)
    cli("convert in.npz -o t.csv")
    cli("convert in.npz -o t.parquet")
    expected = pl.from_arrow(pa.table(columns))
    assert pl.read_parquet("t.parquet").equals(expected)
    assert pl.read_csv("t.csv", try_parse_dates=True).equals(expected)
    assert pyarrow.csv.read_csv("t.csv").cast(pa.table(columns).schema).equals(pa.table(columns))


@pytest.mark.parametrize("ending", ["parquet", "csv.gz"])
@pytest.mark.parametrize("copies", [1, 3])
def test_bytes_depend_on_neither_budget_nor_threads(cli, ending, copies):
    columns = random_columns(0, 7000)
    pq.write_table(pa.table({f"{name}{n}": columns[name] for name in columns for n in range(copies)}), "in.parquet")
    cli(f"convert in.parquet -o a.{ending}")
    cli(f"convert in.parquet -o b.{ending} --memory 256K --threads 1")
    assert Path(f"a.{ending}").read_bytes() == Path(f"b.{ending}").read_bytes()
    assert read_frame(f"b.{ending}")[f"word{copies - 1}"].tolist() == columns["word"].tolist()


def test_long_text_makes_short_row_groups(cli):
    texts = [f"{row:20000}" for row in range(1500)]
    pq.write_table(pa.table({"text": texts}), "in.parquet")
    cli("convert in.parquet -o t.parquet")
    assert pq.read_metadata("t.parquet").num_row_groups == 2
    assert pq.read_table("t.parquet")["text"].to_pylist() == texts


@pytest.mark.parametrize("ending", ["csv", "tsv"])
@pytest.mark.parametrize("gap", [" ", ";", ",", "\t", "|", "::", " # "])
def test_a_lone_column_reads_back_whole(cli, ending, gap):
    columns = {f"a{gap}b": [f"p{gap}1", f"q{gap}2"]}
    np.savez("in.npz", **columns)
    cli(f"convert in.npz -o t.{ending}")
    cli(f"from-table t.{ending} -o back.npz")
    assert {key: values.tolist() for key, values in np.load("back.npz").items()} == columns


def test_a_lone_column_may_span_lines(cli):
    np.savez("in.npz", a=["two\nlines", "one"])
    cli("convert in.npz -o t.csv")
    cli("from-table t.csv -o back.npz")
    assert np.load("back.npz")["a"].tolist() == ["two\nlines", "one"]


def test_spaces_around_text_are_quoted(cli):
    np.savez("in.npz", a=[" pad "], b=[1])
    cli("convert in.npz -o t.csv")
    assert Path("t.csv").read_text() == 'a,b\n" pad ",1\n'


def test_spelling(cli):
    times = np.array(["2024-01-31T12:30", "NaT", "1999-01-01"], "M8[m]")
    np.savez("in.npz", a=np.float32([4, 0.1, np.nan]), b=["plain text", 'a,"b"', ""], c=times, d=np.int16([-1, 0, 1]))
    cli("convert in.npz -o t.csv")
    assert Path("t.csv").read_text().splitlines() == [
        "a,b,c,d",
        "4.0,plain text,2024-01-31T12:30:00,-1",
        '0.1,"a,""b""",,0',
        'NaN,"",1999-01-01T00:00:00,1',
    ]


@pytest.mark.parametrize(("ending", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_formulas_are_escaped(cli, ending, delimiter):
    formulas = ["=1+1", "-2+3", "+A1", "@SUM(A1)", "-cmd|' /C calc'!A0", "\t=a", "'=1+1"]
    plain = ["+", "-", "+/-", "-5", "-1e-3", "=", "@ann", "-ve", "- an item", "a=b", "'tis"]
    np.savez("in.npz", **{"=name": formulas + plain, "n": np.arange(len(formulas + plain))})
    assert "apostrophe" in cli(f"convert in.npz -o t.{ending}").err
    with open(f"t.{ending}", newline="") as file:
        cells = [cell for cell, _ in csv.reader(file, delimiter=delimiter)]
    assert cells == ["'=name", *(f"'{text}" for text in formulas), *plain]
    cli(f"from-table t.{ending} -o back.npz")
    assert np.load("back.npz")["=name"].tolist() == formulas + plain


@pytest.mark.filterwarnings("ignore:Forward slashes")
def test_a_data_frame_of_an_h5ad(cli):
    columns = {
        "type": pd.Categorical(["t", None, "b"], ["t", "nk", "b"], ordered=True),
        "n": pd.array([1, None, 2**60 + 1], "Int64"),
        "a/b": [0.5, 1.0, 2.0],
    }
    obs = pd.DataFrame(columns, index=["c1", "c2", "c3"])
    with anndata.settings.override(disallow_forward_slash_in_h5ad=False):
        anndata.AnnData(np.ones((3, 2)), obs, {"length": [7, 8]}).write_h5ad("cells.h5ad")
    assert "left out" not in cli("convert cells.h5ad:obs -o obs.csv").err
    assert Path("obs.csv").read_text() == f"obs_names,type,n,a/b\nc1,t,1,0.5\nc2,,,1.0\nc3,b,{2**60 + 1},2.0\n"
    cli("convert cells.h5ad:obs -o obs.parquet")
    back = pq.read_table("obs.parquet").to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    pd.testing.assert_frame_equal(back, obs.reset_index(names="obs_names"))
    assert "cannot gain a key" in cli.refuses("convert cells.h5ad:obs/type -o obs.csv:more")
    assert "FILE:KEY" in cli.refuses("convert cells.h5ad -o all.csv")


def test_a_table_without_a_header_gains_none(cli):
    Path("in.csv").write_text("1,2.5\n3,4.0\n")
    cli("from-table in.csv -o t.csv")
    assert Path("t.csv").read_text() == "1,2.5\n3,4.0\n"


@pytest.mark.parametrize(
    "text",
    [
        "user,item,rating\n1,10,4.5\n2,20,3.5\n",
        "Price/kg,Price/lb\n1,2\n3,4\n",
        ",s1,s2\ng1,12,1\ng2,21,44\n",
        ",s1,s2\n7,12,1\n9,21,44\n",
        "n,word,day\n1,,2024-01-31\n,b,\n",
        "x\n1\n2\n",
    ],
)
def test_a_csv_whose_rows_move_keeps_its_header_and_types(cli, text):
    Path("in.csv").write_text(text)
    cli("take in.csv --index 1,0 -o t.csv")
    header, first, second = text.splitlines()
    assert Path("t.csv").read_text().splitlines() == [header, second, first]
    cli("take in.csv --index 1,0 -o t.parquet")
    assert [name for name in header.split(",") if name] == list(pd.read_parquet("t.parquet"))


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_computed_matrix_keeps_the_names_of_its_rows_and_columns(cli, ending):
    def read(path):
        return pd.read_parquet(path) if ending == "parquet" else pd.read_csv(path, index_col=0)

    frame = pd.DataFrame([[1.0, 3, 4], [2, 2, 4]], ["g1", "g2"], ["s1", "s2", "s3"], float)
    frame.to_csv("in.csv")
    cli(f"normalize in.csv sum -o t.{ending}")
    pd.testing.assert_frame_equal(read(f"t.{ending}"), frame / 8)
    cli(f"transpose in.csv -o t.{ending}")
    pd.testing.assert_frame_equal(read(f"t.{ending}"), frame.T)
    anndata.AnnData(frame).write_h5ad("cells.h5ad")
    cli(f"convert cells.h5ad:X -o t.{ending}")
    pd.testing.assert_frame_equal(read_frame(f"t.{ending}"), frame.reset_index(names="obs_names"))


def test_a_very_wide_matrix_stays_one_parquet_column(cli):
    anndata.AnnData(np.ones((2, 5000), np.float32)).write_h5ad("cells.h5ad")
    assert "metadata" in cli("convert cells.h5ad:X -o t.parquet").err
    field = pq.read_schema("t.parquet").field("X")
    assert field.type == pa.list_(pa.float32(), 5000)
    assert json.loads(field.metadata[b"names"]) == list(map(str, range(5000)))


def test_only_axes_that_may_be_the_same_share_a_table(cli):
    pq.write_table(pa.table({"a": [1, 2]}), "a.parquet")
    pq.write_table(pa.table({"b": [3, 4]}), "b.parquet")
    Path("p.yaml").write_text("input: a.parquet\nsteps: [{load: b.parquet}]\noutput: t.csv\n")
    cli("run p.yaml")
    assert Path("t.csv").read_text() == "a,b\n1,3\n2,4\n"
    anndata.AnnData(np.ones((2, 2)), pd.DataFrame({"a": [1, 2]}, ["c", "d"]), {"b": [3, 4]}).write_h5ad("cells.h5ad")
    assert "share their rows" in cli.refuses("keep cells.h5ad obs/a var/b -o u.csv")


def test_nulls_are_empty_cells(cli):
    columns = {
        "id": [2**60 + 1, None, 0],
        "flag": [None, True, False],
        "f": [np.nan, None, 0.5],
        "money": [Decimal("12345678901234567.10"), None, Decimal("-0.05")],
        "wait": pa.array([-93_784_500, None, 7], pa.duration("ms")),
    }
    pq.write_table(pa.table(columns), "in.parquet")
    cli("convert in.parquet -o t.csv")
    assert Path("t.csv").read_text().splitlines()[1:] == [
        f"{2**60 + 1},,NaN,12345678901234567.10,-26:03:04.500",
        ",true,,,",
        "0,false,0.5,-0.05,00:00:00.007",
    ]
    assert pd.to_timedelta(pd.read_csv("t.csv")["wait"]).astype("m8[ms]").equals(columns["wait"].to_pandas())
    cli("convert in.parquet:id -o id.csv")
    assert pd.read_csv("id.csv", dtype="Int64")["id"].tolist() == [2**60 + 1, pd.NA, 0]


def test_csv_refuses_lists(cli):
    pq.write_table(pa.table({"n": [1, 2], "tokens": [[1], [2, 3]]}), "in.parquet")
    assert "'tokens' holds lists" in cli.refuses("convert in.parquet -o t.csv")


def test_matrices(cli):
    matrix, cube = np.arange(6.0).reshape(3, 2), np.arange(12, dtype=">i2").reshape(3, 2, 2)
    np.save("m.npy", matrix)
    cli("convert m.npy -o m.csv")
    assert_array_equal(np.loadtxt("m.csv", delimiter=","), matrix)
    cli("convert m.csv -o back.npy")
    assert_array_equal(np.load("back.npy"), matrix, strict=True)
    np.savez("in.npz", m=matrix, c=cube)
    cli("convert in.npz -o t.tsv")
    assert list(read_frame("t.tsv")) == ["m_0", "m_1", "c_0_0", "c_0_1", "c_1_0", "c_1_1"]
    assert_array_equal(read_frame("t.tsv"), np.hstack([matrix, cube.reshape(3, 4)]))
    cli("convert in.npz -o t.parquet")
    assert pq.read_schema("t.parquet").field("m").type == pa.list_(pa.float64(), 2)
    assert pq.read_table("t.parquet").to_pydict() == {"m": matrix.tolist(), "c": cube.tolist()}


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("shape", "names"),
    [((5, 5), "source target weight"), ((5, 4), "row column value"), ((2, 3, 4), "index_0 index_1 index_2 value")],
)
def test_a_sparse_array_is_its_entries(cli, ending, shape, names):
    values = np.random.default_rng(0).integers(0, 3, shape) / 2
    np.save("dense.npy", values)
    cli(f"{'to-csc' if len(shape) == 2 else 'to-coo'} dense.npy -o in.npz")
    cli(f"convert in.npz -o t.{ending}")
    frame = read_frame(f"t.{ending}")
    assert list(frame) == names.split()
    *coords, data = (frame[name].to_numpy() for name in frame)
    assert_array_equal(values[tuple(coords)], data)
    assert len(frame.drop_duplicates()) == len(frame) == np.count_nonzero(values)


def test_an_edge_index_is_two_columns(cli):
    np.savez("g.npz", edge_index=[[0, 1, 2], [1, 2, 0]], weight=[0.5, 1, 2])
    cli("convert g.npz -o t.csv")
    assert Path("t.csv").read_text() == "source,target,weight\n0,1,0.5\n1,2,1.0\n2,0,2.0\n"
    cli("from-edges t.csv -o back.npz")
    assert sp.load_npz("back.npz").toarray().tolist() == [[0, 0.5, 0], [0, 0, 1], [2, 0, 0]]


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_a_table_without_rows_keeps_its_columns(cli, ending):
    np.savez("in.npz", a=np.int8([]), b=np.array([], str))
    cli(f"convert in.npz -o t.{ending}")
    assert read_frame(f"t.{ending}").to_dict("list") == {"a": [], "b": []}


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"a": [1, 2], "b": [1]}, "keep"),
        ({"a": 1}, "scalar"),
        ({"a": [1j]}, "complex"),
        ({"a": [[1]], "a_0": [1]}, "rename"),
        ({"a": [b"\xfe"]}, "UTF-8"),
    ],
)
def test_what_is_no_table_is_refused(cli, arrays, words):
    np.savez("in.npz", **arrays)
    assert words in cli.refuses("convert in.npz -o t.csv")
    assert not Path("t.csv").exists()


TIMES = {"day": np.array(["2024-01-31", "NaT"], "M8[D]"), "wait": np.array([[1, 2], [3, "NaT"]], "m8[ms]")}


@pytest.mark.parametrize("compress", ["none", "fast"])
def test_plain_hdf5_holds_dates_and_durations(cli, compress):
    np.savez("in.npz", **TIMES)
    cli(f"convert in.npz -o t.h5 --compress {compress}")
    cli("take t.h5 --index 1,0 -o back.npz")
    cli("convert t.h5 -o copy.h5")
    with h5py.File("copy.h5") as file:
        for key, values in TIMES.items():
            assert_array_equal(file[key][:], values, strict=True)
            assert_array_equal(np.load("back.npz")[key], values[::-1], strict=True)


def test_h5ad_refuses_dates_with_a_way_out(cli):
    np.savez("in.npz", X=np.ones((2, 3)), **{"obs/day": np.array(["1970-01-03", "1969-12-31"], "M8[D]")})
    assert "cast --dtype int64" in cli.refuses("convert in.npz -o t.h5ad")
    for ending in ("mat", "loom"):
        assert "cast --dtype int64" in cli.refuses(f"convert in.npz -o t.{ending}")
    assert "days since 1970" in cli("cast in.npz --key obs/day --dtype int64 -o t.h5ad").err
    assert anndata.read_h5ad("t.h5ad").obs["day"].tolist() == [2, -1]


def test_nat_is_cast_to_a_gap(cli):
    np.save("in.npy", TIMES["day"])
    cli("cast in.npy --dtype int64 -o out.parquet")
    assert pq.read_table("out.parquet")["x"].to_pylist() == [19753, None]
    cli("cast in.npy --dtype float64 -o out.npy")
    assert_array_equal(np.load("out.npy"), [19753, np.nan])


def test_one_hot_columns_are_named_as_pandas_names_them(cli):
    frame = pd.DataFrame({"n": [1, 2], "city": ["a", "b"]})
    frame.to_csv("a.csv", index=False)
    cli("one-hot a.csv --key city -o b.csv")
    pd.testing.assert_frame_equal(pd.read_csv("b.csv"), pd.get_dummies(frame, dtype=float))
