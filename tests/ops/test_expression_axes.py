"""Which positions meet in `compute`: square matrices, graphs, two tables and arrays of --with."""

from pathlib import Path

import numpy as np
import pytest

pd = pytest.importorskip("pandas")
SQUARE = np.array([[1.0, 1], [3, 5]])


def write_pipeline(*steps):
    Path("p.yaml").write_text("steps:\n" + "".join(f"- {step}\n" for step in steps) + "output: out.npz\n")


@pytest.mark.parametrize("axis", [0, 1])
def test_totals_go_along_the_axis_that_they_run_over(cli, axis):
    np.savez("in.npz", x=SQUARE)
    cli(f"reduce in.npz sum --axis {axis} --as t -o t.npz")
    cli("compute t.npz 'x = x / t' -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["x"], SQUARE / SQUARE.sum(axis, keepdims=True))


def test_a_vector_over_the_nodes_of_a_graph_needs_its_axis(cli):
    np.savez("in.npz", edges=[[0, 0, 1, 2], [1, 2, 2, 0]])
    steps = ["load: in.npz", "from-edges: {key: edges}", "reduce: {method: sum, key: edges, axis: 1, as: degree}"]
    write_pipeline(*steps, "compute: edges = edges / degree")
    assert "[:, None]" in cli.refuses("run p.yaml")
    write_pipeline(*steps, "compute: 'edges = edges / degree[:, None]'", "to-dense: {key: edges}")
    cli("run p.yaml")
    assert np.load("out.npz")["edges"].sum(1).tolist() == [1, 1, 1]


def test_two_tables_without_names_must_be_tied(cli):
    Path("a.csv").write_text("a\n1\n2\n")
    Path("b.csv").write_text("b\n10\n20\n")
    tables = ["from-table: a.csv", "from-table: b.csv"]
    for assignment in ("c = b + a", "c = a[:, None] + b"):
        write_pipeline(*tables, f"compute: '{assignment}'")
        assert "rename rows_2=rows" in cli.refuses("run p.yaml")
    write_pipeline(*tables, "rename: rows_2=rows", "compute: c = a + b")
    cli("run p.yaml")
    assert np.load("out.npz")["c"].tolist() == [11, 22]


@pytest.mark.parametrize("value", ["a + w", "w"])
def test_an_operand_is_matched_by_name(cli, value):
    ours = pd.DataFrame({"a": [0, 0, 0]}, pd.Index(list("xyz"), name="id"))
    theirs = pd.DataFrame({"w": [3, 1, 2]}, pd.Index(list("zxy"), name="id"))
    ours.to_parquet("a.parquet")
    theirs.to_parquet("w.parquet")
    cli(f"compute a.parquet 'c = {value}' --with w=w.parquet:w -o out.parquet")
    assert pd.read_parquet("out.parquet")["c"].to_dict() == (ours.a + theirs.w).to_dict()


def test_a_named_table_is_matched_with_the_cells(cli):
    anndata = pytest.importorskip("anndata")
    anndata.AnnData(SQUARE, obs=pd.DataFrame(index=["p", "q"])).write_h5ad("a.h5ad")
    pd.DataFrame({"w": [2, 1]}, pd.Index(["q", "p"], name="id")).to_parquet("w.parquet")
    cli("compute a.h5ad 'obs/w = w' --with w=w.parquet:w -o out.h5ad")
    assert anndata.read_h5ad("out.h5ad").obs["w"].to_dict() == {"p": 1, "q": 2}


def test_a_column_without_names_goes_where_it_fits(cli):
    matrix = np.arange(6).reshape(3, 2)
    pd.DataFrame(matrix, columns=["a", "b"]).to_csv("in.csv", index=False)
    for values, expected in (([1, 2], matrix - [1, 2]), ([1, 2, 3], matrix - [[1], [2], [3]])):
        pd.DataFrame({"m": values}).to_parquet("m.parquet")
        cli("compute in.csv 'x = x - m' --with m=m.parquet:m -o out.npy")
        np.testing.assert_array_equal(np.load("out.npy"), expected)
    pd.DataFrame(np.eye(3), columns=list("abc")).to_csv("in.csv", index=False)
    assert "[:, None]" in cli.refuses("compute in.csv 'x = x - m' --with m=m.parquet:m -o out.npy")


def test_the_column_x_of_a_bare_csv(cli):
    Path("in.csv").write_text("x,y\n1,10\n2,20\n")
    cli("take in.csv --where 'x > 1' -o out.csv")
    assert Path("out.csv").read_text() == "x,y\n2,20\n"
    cli("compute in.csv 'z = x + y' -o out.csv")
    assert Path("out.csv").read_text() == "x,y,z\n1,10,11\n2,20,22\n"


def test_a_column_of_a_bare_csv_is_replaced_or_added(cli):
    Path("in.csv").write_text("a,b\n1,0.5\n2,1.5\n")
    cli("compute in.csv 'a = a * 2' -o out.csv")
    assert Path("out.csv").read_text() == "a,b\n2,0.5\n4,1.5\n"
    cli("compute in.csv 'c = a + 1' -o out.csv")
    assert Path("out.csv").read_text() == "a,b,c\n1,0.5,2\n2,1.5,3\n"


def test_ids_are_not_changed_beside_their_map(cli):
    Path("t.csv").write_text("item,y\na,1\nb,2\n")
    for assignment in ("item = item + 1", "item = y"):
        write_pipeline("from-table: t.csv", "remap-ids: {key: item}", f"compute: {assignment}")
        assert "item_ids" in cli.refuses("run p.yaml")


def test_two_tables_with_names_are_matched(cli):
    pd.DataFrame({"a": [1, 2, 3]}, pd.Index(list("xyz"), name="id")).to_parquet("a.parquet")
    pd.DataFrame({"b": [30, 0, 10, 20]}, pd.Index(list("zwxy"), name="key")).to_parquet("b.parquet")
    write_pipeline("from-table: a.parquet", "from-table: b.parquet", "take: {where: b > 0}", "compute: c = b + a")
    cli("run p.yaml")
    result = np.load("out.npz")
    assert dict(zip(result["id"], result["c"], strict=True)) == {"x": 11, "y": 22, "z": 33}
    assert result["key"].tolist() == result["id"].tolist()
