"""Splits in order, by group and by edge, and one shape for train and test, against pandas and SciPy."""

import datetime
import os
from pathlib import Path
from urllib.parse import unquote

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from npz_files import load, load_all, save

import tensorprep as tp


@pytest.fixture
def events(cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": rng.geometric(0.1, 200), "time": rng.integers(0, 30, 200), "row": np.arange(200)})
    np.savez("in.npz", **frame)
    return frame


def rows_of(name):
    return np.load(f"{name}.npz")["row"].tolist()


def test_order_assigns_the_earliest_first(cli, events):
    cli("split in.npz --order :time --fractions 0.8,0.2 -o {split}.npz")
    assert rows_of("test") == sorted(events.sort_values("time", kind="stable").row[160:])


def test_the_last_two_of_each_group_are_held_out(cli, events):
    notes = cli("split in.npz --per :user --order :time --counts -1,1,1 -o {split}.npz").err
    by_user = events.sort_values("time", kind="stable").groupby("user")
    from_end, large = by_user.cumcount(ascending=False), by_user.row.transform("size") > 2
    assert rows_of("test") == sorted(from_end.index[large & (from_end == 0)])
    assert rows_of("val") == sorted(from_end.index[large & (from_end == 1)])
    assert sorted(rows_of("train") + rows_of("val") + rows_of("test")) == list(range(200))
    assert f"{(by_user.size() < 3).sum()} of the {by_user.ngroups} groups" in notes


def test_a_random_share_of_each_group_is_held_out(cli, events):
    cli("split in.npz --per :user --fractions 0.25,0.75 --seed 4 -o {split}.npz")
    by_user = events.iloc[np.random.RandomState(4).permutation(200)].groupby("user")
    size = by_user.row.transform("size")
    in_train = (by_user.cumcount() < np.floor(size * 0.25 + 0.5)) | (size == 1)
    assert rows_of("train") == sorted(in_train.index[in_train])


def test_whole_groups_go_to_one_part(cli, events):
    cli("split in.npz --groups :user --counts -1,5 --seed 1 -o {split}.npz")
    held_out = np.random.RandomState(1).permutation(np.unique(events.user))[-5:]
    assert rows_of("test") == events.row[events.user.isin(held_out)].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--order :time --seed 0 --counts -1,1", "do not go together"),
        ("--groups :user --per :user --counts -1,1", "do not go together"),
        ("--groups :user --seed 0", "--fractions"),
        ("--groups :user", "nothing fills {split}"),
        ("--per :user --counts 1,1", "-1 takes the rest"),
        ("--per :user --by entries --counts -1,1", "--by entries"),
        ("--on :time --at 2024-03-01", "1709251200"),
        ("--on :time --at 2024-13-01", "not a date"),
        ("--undirected --counts -1,1", "--key"),
    ],
)
def test_refusals(cli, events, options, message):
    assert message in cli.refuses(f"split in.npz {options} -o {{split}}.npz")


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
@pytest.mark.parametrize("at", ["2024-03-01", "2024-03-01T12:00", "2024-03"])
def test_dates_are_cut_in_any_unit(cli, unit, at):
    time = (np.datetime64("2024-02-28T00") + np.timedelta64(6, "h") * np.arange(20)).astype(f"M8[{unit}]")
    np.savez("in.npz", time=time, row=np.arange(20))
    cli(f"split in.npz --on :time --at {at} -o {{split}}.npz")
    assert rows_of("test") == np.flatnonzero(time >= np.datetime64(at)).tolist()


def test_dates_that_cannot_be_placed_are_refused():
    time = np.array(["2024-01-01", "2024-06-01", "NaT"], "M8[ns]")
    assert len(tp.split(time[:2], on=time[:2], at=datetime.date(2024, 3, 1))["test"]) == 1
    assert len(tp.split(time[:2], on=time[:2], at="3000-01-01")["train"]) == 2
    for options, message in [
        ({"on": time, "at": "2024-03-01"}, "missing at position 2"),
        ({"on": time, "at": 2024}, "holds dates"),
        ({"order": time, "counts": [-1, 1]}, "missing at position 2"),
    ]:
        with pytest.raises(tp.TensorprepError, match=message):
            tp.split(time, **options)


NAMES = ["a/b", "a%2Fb", "..", ".", "-", "~", "{i}", "x.npz:y", "tab\t", "a\\b", "B cell", "é", "*", "1.", "1"]


def test_any_value_is_one_name_in_the_folder(cli):
    np.savez("in.npz", kind=[*NAMES, ""], row=np.arange(len(NAMES) + 1))
    assert "escaped" in cli("split in.npz --groups :kind -o out/{group}.npz").err
    cli("split in.npz --groups :kind -o all.h5:{group}")
    assert sorted(os.listdir()) == ["all.h5", "in.npz", "out"]
    expected = {name: [row] for row, name in enumerate([*NAMES, "%empty"])}
    assert {unquote(name[:-4]): rows_of(f"out/{name[:-4]}") for name in os.listdir("out")} == expected
    with h5py.File("all.h5") as file:
        assert {unquote(name): group["row"][:].tolist() for name, group in file.items()} == expected
    assert list(tp.split(np.arange(len(NAMES)), groups=np.array(NAMES))) == sorted(NAMES)


@pytest.mark.parametrize(
    ("values", "output", "message"),
    [
        (["a", "A"], "{group}.npz", "letter case"),
        (["\xe9", "e\u0301"], "{group}.npz", "one name"),
        (["a", "in"], "{group}.npz", "replace the input"),
        (["a", "kind"], "in.npz:{group}", "replace the input"),
        (["a", "b"], "out.npz", "Put {group}"),
    ],
)
def test_values_that_would_lose_a_file_are_refused(cli, values, output, message):
    np.savez("in.npz", kind=values)
    assert message in cli.refuses(f"split in.npz --groups :kind -o {output}")
    assert os.listdir() == ["in.npz"]


def test_missing_values_are_a_group():
    parts = tp.split(np.arange(4), groups=np.array([2, np.nan, 2, 0.5]))
    assert {name: rows.tolist() for name, rows in parts.items()} == {"0.5": [3], "2.0": [0, 2], "NA": [1]}


def test_clean_removes_only_groups_that_a_run_wrote(cli):
    np.savez("in.npz", kind=list("abc"))
    np.savez("train.npz", mine=[1])
    Path("p.yaml").write_text("input: in.npz\nsteps: [{split: {groups: kind}}]\noutput: '{group}.npz'")
    assert "*.npz" in cli("run p.yaml --dry-run").out
    cli("run p.yaml")
    cli("run p.yaml --check")
    os.unlink("b.npz")
    cli("run p.yaml --check", code=1)
    cli("run p.yaml")
    np.savez("in.npz", kind=["a"])
    notes = cli("run p.yaml").err
    assert "b.npz, c.npz" in notes and "rewritten" not in notes
    np.savez("c.npz", mine=[1, 2])
    cli("run p.yaml --clean")
    assert "c.npz, train.npz" in cli.refuses("split in.npz --groups kind -o {group}.npz --clean")
    assert sorted(map(str, Path().glob("*.npz"))) == ["a.npz", "c.npz", "in.npz", "train.npz"]


@pytest.fixture
def graph():
    upper = sp.random_array((30, 30), density=0.1, rng=0)
    return (upper + upper.T).tocoo()


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_an_undirected_split_of_a_matrix_does_not_leak(cli, graph, layout):
    sp.save_npz("in.npz", graph.asformat(layout))
    command = "split in.npz --by entries --counts -1,20 --seed 0 -o {split}.npz"
    assert "--undirected" in cli.refuses(command)
    assert not cli(f"{command} --undirected").err
    train, test = (sp.load_npz(f"{name}.npz").toarray() for name in ("train", "test"))
    np.testing.assert_array_equal(train + test, graph.toarray())
    np.testing.assert_array_equal(test, test.T)
    assert np.count_nonzero(np.triu(test)) == 20
    sp.save_npz("in.npz", sp.triu(graph, -25, layout))
    assert not cli(command).err


@pytest.mark.parametrize("form", ["2 x E", "E x 2", "columns"])
def test_an_undirected_split_of_an_edge_list_does_not_leak(cli, graph, form):
    edges = np.array(graph.coords)
    forms = {
        "2 x E": {"edge_index": edges},
        "E x 2": {"edges": edges.T},
        "columns": {"source": edges[0].astype(str), "target": edges[1].astype(str)},
    }
    np.savez("in.npz", **forms[form], row=np.arange(graph.nnz), x=np.arange(30))
    cli("split in.npz --undirected --counts -1,20 --seed 0 -o {split}.npz")
    train, test = ({frozenset(edge) for edge in edges.T[rows_of(name)].tolist()} for name in ("train", "test"))
    assert len(test) == 20 and not train & test
    assert len(rows_of("train") + rows_of("test")) == graph.nnz and len(np.load("test.npz")["x"]) == 30
    for key, values in forms[form].items():
        np.testing.assert_array_equal(np.load("test.npz")[key], values.take(rows_of("test"), int(form == "2 x E")))


RECOMMENDER = """
steps:
  - from-table: {path: ratings.csv}
  - k-core: {key: [user, item], min: 3}
  - remap-ids: {key: [user, item]}
  - split: {per: user, order: time, counts: [-1, 1]}
  - from-parts: {layout: coo, indices: [user, item], data: rating, shape: [user_ids, item_ids]}
  - keep: x
  - to-csr
output: "{split}.npz"
"""


def test_ratings_become_train_and_test_matrices_of_one_shape(cli):
    rng = np.random.default_rng(0)
    ids = {name: np.char.add(name, rng.geometric(0.05, 500).astype(str)) for name in ("user", "item")}
    frame = pd.DataFrame({**ids, "rating": rng.integers(1, 6, 500), "time": rng.integers(0, 50, 500)})
    frame.to_csv("ratings.csv", index=False)
    Path("p.yaml").write_text(RECOMMENDER)
    cli("run p.yaml")
    while (rare := np.any([frame.groupby(key).time.transform("size") < 3 for key in ids], axis=0)).any():
        frame = frame[~rare]
    frame = frame.assign(**{key: pd.factorize(frame[key], sort=True)[0] for key in ids})
    test = frame.sort_values("time", kind="stable").groupby("user").tail(1)
    for name, part in {"train": frame.drop(test.index), "test": test}.items():
        expected = sp.coo_array((part.rating, (part.user, part.item)), (frame.user.max() + 1, frame.item.max() + 1))
        np.testing.assert_array_equal(sp.load_npz(f"{name}.npz").toarray(), expected.toarray())


@pytest.fixture
def first_rows(cli):
    """Write the first rows of a table whose maps have 3 users and 4 items, and of one with 7 nodes."""
    Path("t.csv").write_text("user,item,row\na,w,0\nb,x,1\nc,y,2\nc,z,3\n")
    cli("from-table t.csv -o t.npz")
    for name, options in {"apart": "", "shared": "--shared"}.items():
        cli(f"remap-ids t.npz --key user --key item {options} -o {name}.npz")
        cli(f"take {name}.npz --index 0,1 -o {name}.npz")


def test_sizes_come_from_maps(cli, first_rows):
    def shape_after(command):
        cli(f"{command} -o out.npz")
        return tp.load("out.npz:x").shape

    parts = "from-parts --layout coo --indices apart.npz:user --indices apart.npz:item"
    assert shape_after(f"{parts} --shape apart.npz:user_ids,-1") == (3, 2)
    assert shape_after(f"{parts} --shape 9,apart.npz:item_ids") == (9, 4)
    assert "item_ids" in cli("info out.npz").out
    assert shape_after("from-edges apart.npz --key user --key item --bipartite") == (3, 4)
    assert shape_after("from-edges shared.npz --key user --key item") == (7, 7)


def test_the_shape_is_that_of_the_maps(cli, first_rows):
    job = "input: apart.npz\nsteps: [{from-parts: {layout: coo, indices: [user, item], shape: [%s]}}]\noutput: o.npz"
    Path("p.yaml").write_text(job % "-1, -1")
    cli("run p.yaml")
    assert np.load("o.npz")["x/shape"].tolist() == [3, 4]
    Path("p.yaml").write_text(job % "item_ids, user_ids")
    assert "order of --indices" in cli.refuses("run p.yaml")


def test_unknown_ids_are_dropped_from_every_column_but_not_from_the_map(cli):
    np.savez("in.npz", a=list("xqyx"), b=list("yxxr"), row=np.arange(4), known=list("yxvw"))
    command = "remap-ids in.npz --key a --key b --using :known -o out.npz"
    assert "--unknown drop" in cli.refuses(command)
    assert "dropped 2 of 4 rows" in cli(f"{command} --unknown drop").err
    got = {key: values.tolist() for key, values in np.load("out.npz").items()}
    assert got == {"a": [1, 0], "b": [0, 1], "row": [0, 2], "known": list("yxvw")}
    cli("from-edges out.npz --key a --key b -o graph.npz")
    assert tp.load("graph.npz:x").shape == (4, 4)
    assert "Did you mean 'known'" in cli.refuses("remap-ids in.npz --key a --using knwon --unknown drop -o out.npz")


def test_unknown_ids_are_dropped_from_a_text_edge_list(cli):
    Path("edges.txt").write_text("a b -1\nb q 2\nb a 3\n")
    cli("remap-ids edges.txt --using a,b --unknown drop -o out.npz")
    assert np.load("out.npz")["x"].tolist() == [[0, 1, -1], [1, 0, 3]]


def test_a_stratified_split_gives_each_class_its_share(cli):
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [200, 50, 10]))
    save("in.npz", labels=labels, ids=np.arange(260))
    cli("split in.npz --fractions 0.6,0.2,0.2 --stratify :labels --seed 0 -o '{split}.npz'")
    parts = [load_all(f"{name}.npz") for name in ("train", "val", "test")]
    assert [np.bincount(part["labels"].dense).tolist() for part in parts] == [[120, 30, 6], [40, 10, 2], [40, 10, 2]]
    assert sorted(np.concatenate([part["ids"].dense for part in parts])) == list(range(260))


def test_rows_split_at_thresholds_of_an_array(cli):
    save("in.npz", time=np.array([5, 1, 9, 3]))
    cli("split in.npz --at 3,9 --on :time --parts a,b,c -o '{split}.npz'")
    assert [load(f"{name}.npz").dense.tolist() for name in "abc"] == [[1], [5, 3], [9]]


@pytest.mark.parametrize("output", ["parts/{group}.csv", "part-{group}.csv", "{group}/rows.csv", "all.h5:{group}"])
@pytest.mark.parametrize("groups", [["d", "e"], []])
@pytest.mark.parametrize("clean", ["", "--clean"])
def test_other_groups_of_an_earlier_run_are_refused_and_kept(cli, output, groups, clean):
    np.savez("in.npz", kind=list("abc"))
    cli(f"split in.npz --groups :kind -o {output}")
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.name != "in.npz"}
    np.savez("in.npz", kind=np.array(groups, str))
    assert "older parts" in cli.refuses(f"split in.npz --groups :kind -o {output} {clean}")
    assert {path: path.read_bytes() for path in Path().rglob("*.*") if path.name != "in.npz"} == before


@pytest.mark.parametrize("output", ["{group}.npz", "data/{group}.npz"])
def test_groups_may_go_beside_unrelated_files(cli, output):
    Path("data").mkdir()
    for path in ("data/in.npz", "data/other.npz", "other.npz"):
        np.savez(path, kind=list("ab"))
    cli(f"split data/in.npz --groups :kind -o {output} --clean")
    assert Path("other.npz").exists() and Path("data/other.npz").exists()
