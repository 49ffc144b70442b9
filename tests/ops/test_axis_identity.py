"""Which axes are the same things: two tables, the two axes of a square matrix, and names."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tensorprep as tp

TABLES = [{"from-table": "x.csv"}, {"from-table": "y.csv"}]


@pytest.fixture
def run(cli):
    Path("x.csv").write_text("f,g\n10,1\n20,2\n30,3\n40,4\n")
    Path("y.csv").write_text("y,w\n1,0\n2,0\n3,0\n4,0\n")

    def run(*steps, code=0):
        Path("p.yaml").write_text(json.dumps({"steps": steps, "output": "out.npz"}))
        message = cli("run p.yaml --force", code=code).err
        return message if code else {key: values.tolist() for key, values in np.load("out.npz").items()}

    return run


@pytest.mark.parametrize("step", [{"shuffle": 3}, {"slice": "::-2"}, {"take": {"index": [2, 0]}}])
def test_an_op_that_names_no_array_moves_both_tables(run, step):
    found = run(*TABLES, step)
    assert found["y"] != [1, 2, 3, 4]
    assert found["f"] == [10 * y for y in found["y"]]


@pytest.mark.parametrize("step", [{"take": {"where": "y > 2"}}, {"sort": ":y"}, {"k-core": {"key": "y", "min": 1}}])
def test_selecting_by_one_table_asks_about_the_other(run, step):
    assert "rename rows_2=rows" in run(*TABLES, step, code=2)


def test_a_filter_asks_about_a_table_that_was_as_long_at_first(run):
    assert "--key" in run(*TABLES, {"shuffle": 0}, {"take": {"where": "f > 10"}}, code=2)


def test_keys_or_a_rename_tie_two_tables_and_an_axis_keeps_them_apart(run):
    assert run(*TABLES, {"take": {"where": "y > 2", "key": ["f", "y"]}})["g"] == [3, 4]
    assert run(*TABLES, {"take": {"where": "y > 2", "key": "f"}})["y"] == [3, 4]
    assert run(*TABLES, {"rename": "rows_2=rows"}, {"take": {"where": "y > 2"}})["g"] == [3, 4]
    apart = run(*TABLES, {"take": {"where": "y > 2", "axis": "rows_2"}})
    assert (apart["y"], apart["g"]) == ([3, 4], [1, 2, 3, 4])


def test_two_readings_of_one_file_have_the_same_rows(run):
    columns = [{"from-table": {"path": "x.csv", "columns": [name]}} for name in "fg"]
    assert run(*columns, {"take": {"where": "g > 2"}})["f"] == [30, 40]


def test_tables_that_name_their_rows_are_matched(run):
    pd.DataFrame({"f": [1, 2, 3]}, pd.Index(list("abc"), name="id")).to_parquet("a.parquet")
    pd.DataFrame({"y": [30, 10, 20]}, pd.Index(list("cab"), name="name")).to_parquet("b.parquet")
    found = run({"load": "a.parquet"}, {"load": "b.parquet"}, {"take": {"where": "f > 1"}})
    assert (found["y"], found["name"]) == ([20, 30], ["b", "c"])


@pytest.mark.parametrize("axis", [0, 1])
def test_totals_of_a_square_matrix_run_over_the_axis_that_they_came_from(axis):
    x = np.random.default_rng(0).random((4, 4))
    totals = tp.reduce({"x": x}, "sum", axis=axis, as_="t")
    np.testing.assert_allclose(tp.compute(totals, "x = x / t")["x"], x / x.sum(axis, keepdims=True))
    shuffled = tp.shuffle(totals, 1)
    np.testing.assert_allclose(shuffled["t"], shuffled["x"].sum(axis))


def test_totals_of_two_matrices_leave_their_rows_together():
    arrays = {"a": np.arange(6).reshape(3, 2), "b": np.arange(9).reshape(3, 3)}
    for key in "ab":
        arrays = tp.reduce(arrays, "sum", axis=1, key=key, as_=f"{key}_total")
    assert tp.take(arrays, where="a_total > 1")["b_total"].tolist() == [12, 21]


def test_arithmetic_in_place_on_ids_is_refused_while_their_map_is_there():
    ids = tp.remap_ids({"item": np.array(["a", "b"])})
    for change in (lambda: tp.compute(ids, "item = item + 1"), lambda: tp.map(ids, "scale", factor=2)):
        with pytest.raises(tp.UsageError, match="item_ids"):
            change()
    assert tp.compute(ids, "token = item + 1")["token"].tolist() == [1, 2]


def test_a_missing_id_stays_missing():
    ids = np.ma.MaskedArray([2**60 + 1, 0, 5], [False, True, False])
    numbered = tp.remap_ids({"user": ids})
    assert (numbered["user"].tolist(), numbered["user_ids"].tolist()) == ([1, None, 0], [5, 2**60 + 1])
    assert tp.shuffle(numbered, 3, axis="user_ids")["user"].mask.tolist() == [False, True, False]
    assert tp.remap_ids(ids, using=np.array(["5", str(2**60 + 1)])).tolist() == [1, None, 0]


@pytest.mark.parametrize(
    ("known", "wanted", "position"),
    [
        (np.float32([0.5, 0.1]), "0.1", 1),
        (np.array([2**53, 2**53 + 1]), str(2**53 + 1), 1),
        (np.array([1.0, 20.0]), np.array([20]), 1),
        (np.array([2**63, 7], np.uint64), np.array([7], np.int8), 1),
        (np.array(["007", "7"]), "7", 1),
        (np.array([b"a", b"b"]), "b", 1),
        (np.array(["2024-01-01", "2024-01-02"], "M8[ns]"), "2024-01-02", 1),
        (np.array(["2024-01-01T12", "2024-01-01T00"], "M8[h]"), np.array(["2024-01-01"], "M8[D]"), 1),
        (np.array([2**53 + 1]), np.array([2.0**53]), None),
        (np.array([np.nan]), np.array([np.nan]), None),
    ],
)
def test_names_match_by_their_value(known, wanted, position):
    if position is None:
        with pytest.raises(tp.DataError, match="is not in"):
            tp.take(np.arange(len(known)), names=wanted, among=known)
    else:
        assert tp.take(np.arange(len(known)), names=wanted, among=known).tolist() == [position]


@pytest.mark.parametrize("join", ["inner", "outer"])
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_tables_are_joined_by_their_columns_as_pandas_does(cli, ending, join):
    frames = [pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": [7, 8]}), pd.DataFrame({"b": [2], "d": [9], "a": [3]})]
    for number, frame in enumerate(frames):
        getattr(frame, f"to_{ending}")(f"{number}.{ending}", index=False)
    assert "--join" in cli.refuses(f"concat 0.{ending} 1.{ending} -o out.csv")
    cli(f"concat 0.{ending} 1.{ending} --join {join} -o out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), pd.concat(frames, join=join, ignore_index=True))


def test_the_names_of_a_square_table_s_rows_go_with_row_totals_alone(cli):
    counts = pd.DataFrame(np.arange(9).reshape(3, 3), list("abc"), list("stu"))
    counts.to_csv("counts.csv")
    cli("reduce counts.csv sum --axis 1 -o rows.csv")
    assert pd.read_csv("rows.csv", index_col=0)["x"].to_dict() == counts.sum(axis=1).to_dict()
    cli("reduce counts.csv sum --axis 0 -o columns.csv")
    assert np.loadtxt("columns.csv").tolist() == counts.sum().tolist()


@pytest.mark.parametrize("ids", ["abc", "123"])
@pytest.mark.parametrize("feature", ["1", "one"])
@pytest.mark.parametrize("label", ["{}0", "is {}"])
def test_tables_with_the_same_first_column_are_matched_whatever_their_types(cli, ids, feature, label):
    Path("a.csv").write_text("id,f\n" + "".join(f"{ids[row]},{feature}\n" for row in (2, 0, 1)))
    Path("b.csv").write_text("id,y\n" + "".join(f"{ids[row]},{label.format(row + 1)}\n" for row in range(3)))
    Path("p.yaml").write_text("input: [a.csv, b.csv]\noutput: out.csv")
    for command in ("run p.yaml", "compute a.csv 'y = y' --with y=b.csv:y -o out.csv"):
        cli(command)
        found = pd.read_csv("out.csv", dtype=str)
        assert found.to_dict("list") == {
            "id": [ids[row] for row in (2, 0, 1)],
            "f": [feature] * 3,
            "y": [label.format(row) for row in (3, 1, 2)],
        }


def test_a_column_that_is_added_to_a_file_is_matched_by_name(cli):
    Path("a.csv").write_text("id,f,g\nc,3,0\na,1,0\nb,2,0\n")
    Path("b.csv").write_text("name,y\na,10\nb,20\nc,30\n")
    cli("convert a.csv -o a.h5ad")
    cli("convert b.csv:y -o a.h5ad:obs/y")
    assert tp.load("a.h5ad:obs/y").tolist() == [30, 10, 20]


@pytest.mark.parametrize("using", [None, "u.csv:user"])
@pytest.mark.parametrize("table_first", [False, True])
def test_user_features_take_the_order_of_their_ids(run, using, table_first):
    Path("r.csv").write_text("who,item,r\nann,i,1\nbob,i,2\ncy,j,3\ncy,i,0\n")
    Path("u.csv").write_text("user,age\ncy,3\nann,1\nbob,2\n")
    table = [{"from-table": "u.csv"}]
    steps = [
        {"from-table": "r.csv"},
        {"remap-ids": {"key": "who"} | ({"using": using} if using else {})},
        {"remap-ids": {"key": "item"}},
        {"from-edges": {"key": ["who", "item", "r"], "bipartite": True}},
        "to-dense",
    ]
    found = run(*(table + steps if table_first else steps + table), {"sort": ":age"})
    assert (found["user"], np.sum(found["x"], axis=1).tolist()) == (["ann", "bob", "cy"], [1, 2, 3])


def test_a_month_without_values_leaves_the_type_of_a_column(cli):
    Path("1.csv").write_text("id,ok,day\n1,true,2024-01-01\n")
    Path("2.csv").write_text("id,ok,day\n2,,\n")
    cli("concat 1.csv 2.csv -o out.csv")
    assert Path("out.csv").read_text() == "id,ok,day\n1,true,2024-01-01\n2,,\n"
