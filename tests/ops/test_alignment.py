"""What shares an axis follows a selection of it, and what only happens to be as long does not."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from npz_files import load, load_all, members, save
from numpy.testing import assert_array_equal

ORDER = np.random.RandomState(0).permutation(4)


def cells(names="abcd", genes="xyz", **obs):
    """Every value of a cell is the place of its name in the alphabet, plus a tenth for each place of the gene's."""
    values = np.add.outer([ord(name) - ord("a") for name in names], [(ord(name) - ord("w")) / 10 for name in genes])
    return anndata.AnnData(values, pd.DataFrame(obs, index=list(names)), pd.DataFrame(index=list(genes)))


def pipeline(source, *steps, output="out.npz"):
    Path("p.yaml").write_text(json.dumps({"input": source, "steps": steps, "output": output}))
    return "run p.yaml --no-record"


def arrays(path="out.npz"):
    return {key: array.dense.tolist() for key, array in load_all(path).items()}


def test_labels_survive_a_pipe(cli):
    cells(genes="wxyz", n=[0, 1, 2, 3]).write_h5ad("a.h5ad")
    command = f"{sys.executable} -m tensorprep"
    line = f"{command} shuffle a.h5ad --seed 0 -o - | {command} take - --where 'obs/n > 0' -o out.h5ad"
    subprocess.run(line, shell=True, check=True)
    got = anndata.read_h5ad("out.h5ad").to_df()
    pd.testing.assert_frame_equal(
        got, cells(genes="wxyz").to_df().iloc[ORDER[ORDER > 0]], check_index_type=False, check_column_type=False
    )


def test_stored_labels_give_way_to_another_programs_changes(cli):
    np.savez("a.npz", item=[7, 5, 7])
    cli("remap-ids a.npz -o b.h5")
    with h5py.File("b.h5", "r+") as file:
        del file["item_ids"]
        file["item_ids"] = [1, 2, 3]
    assert "for another shape" in cli("slice b.h5 1: -o out.npz").err
    assert arrays()["item_ids"] == [2, 3]


@pytest.mark.parametrize(
    ("comment", "words"),
    [(b"made by me", None), (b'{"tensorprep-axes":99}', "newer"), (b'{"tensorprep-axes":1,', "damaged")],
)
def test_a_zip_comment_is_ours_or_ignored(cli, comment, words):
    np.savez("a.npz", x=[1])
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.comment = comment
    assert (words or "") in cli("convert a.npz -o out.npy", code=2 if words else 0).err


def test_an_unlabelled_array_follows_by_length_unless_that_fits_two_axes(cli):
    cells().write_h5ad("a.h5ad")
    np.save("y.npy", np.arange(4))
    cli(pipeline("a.h5ad", {"load": {"y": "y.npy"}}, {"shuffle": 0}, output="out.h5ad"))
    assert_array_equal(anndata.read_h5ad("out.h5ad").obs["y"], ORDER)
    cells(genes="wxyz").write_h5ad("a.h5ad")
    assert "fits both cells and genes" in cli.refuses("run p.yaml")


def test_codes_follow_and_the_parts_of_a_changed_matrix_are_out_of_reach(cli):
    data = cells(kind=pd.Categorical(list("BTTB")))
    data.X = sp.csr_matrix(data.X)
    data.write_h5ad("a.h5ad")
    cli(pipeline("a.h5ad", {"slice": "[1, 0, 3]"}, {"take": {"where": "obs/kind/codes == 0"}}))
    assert arrays()["obs/_index"] == ["a", "d"]
    assert "no array 'X/indices'" in cli.refuses(pipeline("a.h5ad", {"shuffle": 0}, {"take": {"index": ":X/indices"}}))


def test_the_columns_of_a_list_follow_its_rows_and_values(cli):
    Path("a.csv").write_text("user,rating\n0,1\n1,1\n2,5\n3,5\n")
    cli(pipeline("a.csv", {"slice": "::-1"}, {"cast": "float32"}, {"take": {"where": "rating > 3"}}))
    assert arrays() == {"x": [[3, 5], [2, 5]]}
    cli(pipeline("a.csv:user", {"shuffle": 0}, "remap-ids", {"take": {"where": "rating > 3"}}))
    assert arrays()["user"] == ORDER[ORDER > 1].tolist()
    scaled = pipeline("a.csv", {"map": {"function": "scale", "factor": 9}}, {"take": {"where": "rating > 3"}})
    cli(scaled)
    assert arrays() == {"x": [[0, 9], [9, 9], [18, 45], [27, 45]]}


def test_a_matrix_read_alone_keeps_its_names_in_step(cli):
    cells().write_h5ad("a.h5ad")
    cells("ef", "zyx").write_h5ad("b.h5ad")
    cli(pipeline("a.h5ad:X", {"concat": "b.h5ad:X"}, {"slice": "::-2, 1:"}, output="out.h5ad"))
    assert anndata.read_h5ad("out.h5ad").to_df().equals(cells("fdb", "yz").to_df())


def test_operands_are_matched_by_name_or_refused(cli):
    cells().write_h5ad("a.h5ad")
    cells("dcba", "zyx", good=[False, False, True, True], time=[4, 3, 2, 1]).write_h5ad("b.h5ad")
    assert "matched by name" in cli("take a.h5ad --mask b.h5ad:obs/good -o out.npz -v").err
    assert arrays()["obs/_index"] == ["a", "b"]
    cli("split a.h5ad --at 2 --on b.h5ad:obs/time -o '{split}.npz'")
    assert arrays("train.npz")["obs/_index"] == ["a"]
    cli("index-copy a.h5ad --index 3,2,1,0 --new b.h5ad:X -o out.npz")
    assert arrays()["X"] == cells().X.tolist()
    cells("abce", good=[True] * 4).write_h5ad("b.h5ad")
    assert "are not the cells of" in cli.refuses("take a.h5ad --mask b.h5ad:obs/good -o out.npz")


def test_a_mask_of_genes_never_selects_cells(cli):
    data = cells(genes="wxyz")
    data.var["mito"] = [True, False, False, True]
    data.write_h5ad("a.h5ad")
    cli("take a.h5ad --mask :var/mito -o out.npz")
    assert (arrays()["var/_index"], len(arrays()["X"])) == (["w", "z"], 4)
    assert "runs over genes" in cli.refuses("take a.h5ad --mask :var/mito --axis cells -o out.npz")


def test_a_matrix_built_from_ids_carries_their_maps(cli):
    np.savez("a.npz", user=[30, 10, 20], item=["c", "a", "b"], rating=[3, 1, 2])
    build = {"from-parts": {"layout": "coo", "indices": [":user", ":item"], "data": ":rating", "as": "r"}}
    start = {"remap-ids": {"key": ["user", "item"]}}, build
    cli(pipeline("a.npz", *start, {"keep": ["r", "*_ids"]}, {"slice": "::-1"}))
    assert arrays() == {"r": [[0, 0, 3], [0, 2, 0], [1, 0, 0]], "user_ids": [30, 20, 10], "item_ids": ["a", "b", "c"]}
    assert "renumbered" in cli(pipeline("a.npz", *start, {"take": {"key": "r", "index": [2, 0, 1]}})).err
    assert [arrays()["user_ids"][number] for number in arrays()["user"]] == [30, 10, 20]
    cli(pipeline("a.npz", *start, {"take": {"key": "r", "index": [2]}}))
    assert [arrays()[key] for key in ("user_ids", "user", "item", "rating")] == [[30], [0], [2], [3]]


def test_ids_of_two_files_are_joined_through_their_maps(cli):
    for name, items in {"a": [7, 100], "b": [20, 7]}.items():
        np.savez(f"{name}.npz", item=items)
        cli(f"remap-ids {name}.npz -o {name}.npz")
    assert "--join" in cli.refuses("concat a.npz b.npz -o out.npz")
    assert "--join outer" in cli.refuses("concat a.npz b.npz --join inner -o out.npz")
    cli("concat a.npz b.npz --join outer -o out.npz")
    assert arrays() == {"item": [0, 2, 1, 0], "item_ids": [7, 20, 100]}


def test_edge_attributes_follow_their_edges(cli):
    np.savez("a.npz", edge_index=[[3, 1, 2, 0], [0, 2, 3, 1]], edge_attr=[30, 12, 23, 1], x=np.arange(4))
    cli("from-edges a.npz -o g.npz")
    cli("subgraph g.npz --index 2,1,0 -o out.npz")
    assert (arrays()["edge_attr"], arrays()["x"]) == ([12, 1], [2, 1, 0])
    assert load_all("out.npz")["edge_index"].parts["row"].tolist() == [1, 2]
    cli("to-csr g.npz --key edge_index -o out.npz")
    assert arrays()["edge_attr"] == [1, 12, 23, 30]


def test_as_many_edges_as_nodes_is_asked_about(cli):
    np.savez("a.npz", edges=[[0, 1, 2, 3], [1, 2, 3, 0]], w=np.arange(4))
    cli("from-edges a.npz -o g.npz")
    assert "as many edges as nodes, so w may" in cli.refuses("subgraph g.npz --index 0 -o out.npz")


def test_a_nullable_column_joins_a_plain_one(cli):
    cells("ab", n=pd.array([1, None], "Int64")).write_h5ad("a.h5ad")
    cells("c", n=[3]).write_h5ad("b.h5ad")
    for first, second in ("ab", "ba"):
        cli(f"concat {first}.h5ad {second}.h5ad -o out.h5ad")
        expected = anndata.concat([anndata.read_h5ad(f"{name}.h5ad") for name in (first, second)])
        assert anndata.read_h5ad("out.h5ad").obs["n"].tolist() == expected.obs["n"].tolist()


def test_a_pandas_frame_is_selected_by_its_rows(cli):
    frame = pd.DataFrame(np.arange(16.0).reshape(4, 4), pd.date_range("2024-01-01", periods=4), list("abcd"))
    frame.assign(d=[1, 2, 3, 4]).to_hdf("a.h5", key="df")
    cli("shuffle a.h5 --seed 0 -o out.h5")
    assert pd.read_hdf("out.h5").equals(frame.assign(d=[1, 2, 3, 4]).iloc[ORDER])
    frame.assign(d=[{}, {}, {}, {}]).to_hdf("a.h5", key="df")
    assert "cannot follow" in cli.refuses("shuffle a.h5 --seed 0 -o out.h5")


def test_one_index_for_each_axis_is_one_entry(cli):
    cli("from-parts --layout coo --indices 0 --indices 3 -o out.npz")
    assert arrays() == {"x": [[0, 0, 0, 1]]}


def test_arrays_of_unequal_length_are_listed_not_guessed_at(cli):
    save("in.npz", adj=members(np.eye(3), "csr"), classes=np.arange(2))
    assert "adj (3 x 3), classes (2)" in cli.refuses("slice in.npz 0:1 -o out.npz")
    assert "adj (3 x 3), classes (2)" in cli.refuses("transpose in.npz -o out.npz")
    assert "subgraph" in cli("slice in.npz 0:1 --key adj -o out.npz").err
    assert load("out.npz", "classes").dense.tolist() == [0, 1]


@pytest.mark.parametrize("keys", ["--key 'obs/*'", "--key X --key obs/cell_type"])
def test_slicing_some_arrays_of_cells_brings_the_others(cli, keys):
    cells = Path(__file__).parents[2] / "sample_data" / "cells.h5ad"
    cli(f"slice '{cells}' ::-1 {keys} -o out.h5ad")
    got, want = anndata.read_h5ad("out.h5ad"), anndata.read_h5ad(cells)[::-1]
    assert_array_equal(got.X.toarray(), want.X.toarray())
    assert got.obs.equals(want.obs)
    assert "differ in length" in cli.refuses(f"slice '{cells}' ::-1 --key X --key var/mito -o out.h5ad")


def test_cells_and_as_many_genes_are_not_sliced_together(cli):
    cells("abc", "xyz").write_h5ad("in.h5ad")
    assert "does not run over" in cli.refuses("slice in.h5ad ::-1 --key X --key var/_index -o out.h5ad")


def test_cells_join_the_rows_of_a_table_once_their_axes_are_tied(cli):
    cells("ab", n=[1, 2]).write_h5ad("in.h5ad")
    cli("rename in.h5ad:obs/n obs/n=n -o cells.npz")
    pd.DataFrame({"n": [3]}).to_parquet("rows.parquet")
    assert "rename rows=cells" in cli.refuses("concat cells.npz rows.parquet -o out.npz")
    cli("rename rows.parquet rows=cells -o rows.npz")
    cli("concat cells.npz rows.npz -o out.npz")
    assert arrays()["n"] == [1, 2, 3]


def test_pickled_labels_are_not_left_behind(cli):
    np.savez("in.npz", x=np.arange(3), labels=np.array(["a", None, 1], object))
    assert "'labels' has as many rows" in cli.refuses("shuffle in.npz --seed 0 -o out.npz")
    cli("shuffle in.npz --key x --seed 0 -o out.npz")


def test_a_square_matrix_among_other_arrays_may_be_a_graph(cli):
    matrix = np.arange(9).reshape(3, 3)
    save("in.npz", adj=members(matrix, "csr"), y=np.arange(3))
    assert "--axis 0" in cli.refuses("take in.npz --index 2,0,1 -o out.npz")
    cli("take in.npz --index 2,0,1 --axis 0 -o out.npz")
    assert_array_equal(load("out.npz", "adj").dense, matrix[[2, 0, 1]])


def test_an_edge_list_does_not_outlive_the_rows_of_its_graph(cli):
    np.savez("in.npz", edge_index=[[0, 1, 2, 3, 3], [1, 2, 3, 0, 1]], x=np.arange(4))
    cli("from-edges in.npz --key edge_index --as adj -o graph.npz")
    assert "ids in 'edge_index'" in cli.refuses("slice graph.npz 2: -o out.npz")


def test_an_unlabelled_vector_follows_the_columns_that_alone_it_fits(cli):
    Path("t.csv").write_text("a,b\n1,2\n3,4\n5,6\n")
    np.save("w.npy", [10, 20])
    Path("p.yaml").write_text("input: t.csv\nsteps: [load: {w: w.npy}, take: {index: [1], axis: 1}]\noutput: out.npz")
    cli("run p.yaml")
    assert np.load("out.npz")["w"].tolist() == [20]
