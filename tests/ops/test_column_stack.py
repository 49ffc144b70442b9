from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import tensorprep as tp
from tensorprep.backend import blocks
from tensorprep.model.tensors import Dense


@pytest.fixture
def people(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": np.where(rng.random(200) < 0.2, np.nan, rng.normal(size=200).round(2)),
            "visits": pd.Series(rng.integers(0, 9, 200), dtype="Int64").mask(rng.random(200) < 0.2),
            "port": rng.choice(["S", "C", "Q"], 200),
            "day": pd.date_range("2024-01-01", periods=200),
            "label": rng.integers(0, 2, 200),
        }
    )
    table.to_csv("t.csv", index=False)
    return table


@pytest.mark.parametrize("suffix", ["npz", "h5", "parquet", "csv"])
def test_names_and_gaps_survive_a_file(cli, people, suffix):
    cli("one-hot t.csv --key port -o a.npz")
    cli(f"column-stack a.npz --key visits --key port --key age -o b.{suffix} --memory 256K")
    cli(f"convert b.{suffix} -o c.csv")
    expected = pd.concat([people.visits, pd.get_dummies(people[["port"]], prefix_sep="="), people.age], axis=1)
    pd.testing.assert_frame_equal(pd.read_csv("c.csv").drop(columns=["day", "label"]), expected.astype(float))


def test_sparse_columns_make_csr_that_scipy_reads(cli, people):
    cli("from-table t.csv --columns age,port,label -o a.npz")
    cli("one-hot a.npz --key port --sparse -o a.npz")
    cli("column-stack a.npz --key '*' --dtype float32 -o b.npz --memory 256K")
    result = scipy.sparse.load_npz("b.npz")
    assert result.format == "csr"
    assert result.has_canonical_format
    expected = np.column_stack([people.age, pd.get_dummies(people.port), people.label]).astype(np.float32)
    np.testing.assert_array_equal(result.toarray(), expected, strict=True)


def test_integers_keep_their_gaps_unless_sparse(cli, people):
    cli("column-stack t.csv --key visits --key label --dtype int8 -o a.parquet")
    pd.testing.assert_series_equal(pd.read_parquet("a.parquet").visits.astype("Int64"), people.visits)
    cli("one-hot t.csv --key port --sparse -o a.npz")
    assert "impute" in cli.refuses("column-stack a.npz --key visits --key port --dtype int8 -o b.npz")


def test_no_integer_is_rounded(cli):
    np.savez("a.npz", n=np.array([1, 2**24 + 1], np.int32), f=np.ones(2, np.float32), big=[0, 2**53 + 1])
    cli("column-stack a.npz --key n --key f -o b.npz")
    assert np.load("b.npz")["x"].tolist() == [[1, 1], [2**24 + 1, 1]]
    assert "16777217" in cli.refuses("column-stack a.npz --key n --key f --dtype float32 -o b.npz")
    assert "'big'" in cli.refuses("column-stack a.npz --key big --key f -o b.npz")


@pytest.mark.parametrize(("key", "step"), [("port", "one-hot"), ("day", "compute")])
def test_text_and_dates_are_refused_with_the_step_that_converts_them(cli, people, key, step):
    assert step in cli.refuses(f"column-stack t.csv --key age --key {key} -o a.npz")


def test_a_glob_passes_over_id_maps_which_stay(cli):
    Path("t.csv").write_text("C2,C1\nb,7\na,9\nb,8\n")
    cli("remap-ids t.csv --key 'C*' -o a.npz")
    cli("column-stack a.npz --key 'C*' --as ids -o b.npz")
    found = {key: values.tolist() for key, values in np.load("b.npz").items()}
    assert found == {"ids": [[1, 0], [0, 2], [1, 1]], "C2_ids": ["a", "b"], "C1_ids": [7, 8, 9]}
    assert "runs over" in cli.refuses("column-stack a.npz --key C1 --key C1_ids -o b.npz")


def test_ids_of_one_map_still_follow_it(cli):
    Path("t.csv").write_text("source,target\na,b\nc,a\n")
    cli("remap-ids t.csv --key source --key target --shared --map nodes -o a.npz")
    cli("column-stack a.npz --key source --key target -o b.npz")
    cli("take b.npz --key nodes --index 2,1,0 -o c.npz")
    result = np.load("c.npz")
    assert result["nodes"][result["x"]].tolist() == [["a", "b"], ["c", "a"]]


def test_very_many_columns():
    values = np.random.default_rng(0).integers(0, 99, (20, 300))
    result = tp.column_stack({f"c{number}": column for number, column in enumerate(values.T)}, "c*", dtype="int8")
    np.testing.assert_array_equal(result["x"], values.astype(np.int8), strict=True)


@pytest.mark.parametrize("dtype", ["i1", "f2", "i4", "f8", "c16", "U3", "M8[s]"])
@pytest.mark.parametrize("shapes", [[(), (1,), ()], [(), (2,)]])
def test_interleaving_equals_numpy(dtype, shapes, monkeypatch):
    calls, transpose = [], blocks.transpose_copy
    monkeypatch.setattr(blocks, "transpose_copy", lambda *args: calls.append(1) or transpose(*args))
    arrays = [np.random.default_rng(0).integers(0, 99, (70, *shape)).astype(dtype)[::2] for shape in shapes]
    np.testing.assert_array_equal(blocks.hstack(list(map(Dense, arrays))).data, np.column_stack(arrays), strict=True)
    assert bool(calls) == (len(shapes) == 3 and blocks.native.supports(*arrays))


def test_the_classes_of_integers_are_named_as_those_of_text(cli):
    Path("in.csv").write_text("n,m,port\n0,1,S\n1,1,C\n")
    steps = "one-hot: {key: [n, m, port]}, compute: both = n * m, column-stack: [n, port], keep: x"
    Path("job.yaml").write_text(f"input: in.csv\nsteps: [{steps}]\noutput: out.csv\n")
    cli("run job.yaml")
    assert Path("out.csv").read_text().splitlines()[0] == "n=0,n=1,port=C,port=S"
