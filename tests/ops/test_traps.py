"""Small inputs on which the usual scripts go wrong, most of them silently."""

import json
from pathlib import Path

import anndata
import numpy as np
import pytest
import scipy.sparse as sp
from npz_files import LAYOUTS, load, load_all, members, save
from numpy.testing import assert_allclose, assert_array_equal


def coo(path, shape, coords, data):
    np.savez(path, format=b"coo", shape=shape, coords=coords, data=data)


def test_int32_coordinates_reshape_exactly_in_64_bits(cli):
    coo("in.npz", (100_000, 50_000, 365), np.array([[99_999], [49_999], [364]], np.int32), [1])
    cli("reshape-sparse in.npz --shape -1,365 -o out.npz")
    result = sp.load_npz("out.npz")
    assert (result.shape, result.row.tolist(), result.col.tolist()) == ((5 * 10**9, 365), [5 * 10**9 - 1], [364])


@pytest.mark.parametrize("steps", ["to-csr", "coalesce\n  - to-csr"])
def test_an_indptr_of_billions_for_three_entries_is_refused(cli, tmp_path, steps):
    coo("in.npz", (5 * 10**9, 365), [[0, 1, 2], [0, 1, 2]], [1, 2, 3])
    (tmp_path / "p.yaml").write_text(f"input: in.npz\nsteps:\n  - {steps}\noutput: out.npz")
    message = cli.refuses("run p.yaml")
    assert "37.3 GiB" in message
    assert "to-coo or to-csc" in message
    cli("to-csc in.npz -o out.npz")
    assert sp.load_npz("out.npz").data.tolist() == [1, 2, 3]


def test_a_shape_of_more_than_2_to_the_63_cells_sorts_and_slices(cli):
    coo("in.npz", (2**35, 2**36), [[2**35 - 1, 5, 5, 5], [0, 2**36 - 1, 7, 7]], [1, 2, 3, 4])
    cli("coalesce in.npz -o out.npz")
    result = sp.load_npz("out.npz")
    assert (result.row.tolist(), result.col.tolist(), result.data.tolist()) == (
        [5, 5, 2**35 - 1],
        [7, 2**36 - 1, 0],
        [7, 2, 1],
    )
    cli("slice out.npz '5, None' -o row.npz")
    assert sp.load_npz("row.npz").shape == (1, 2**36)


@pytest.mark.parametrize(
    ("data", "policy"),
    [
        (np.ones(256, np.uint8), "sum"),
        (np.full(2, 2**62), "sum"),
        (np.full(2, 2**63, np.uint64), "sum"),
        (np.full(2, 60_000, np.float16), "sum"),
        (np.array([4, 5]), "mean"),
    ],
)
def test_a_merge_that_the_dtype_cannot_hold_is_refused(cli, data, policy):
    coo("in.npz", (2, 3), np.tile([[1], [2]], len(data)), data)
    message = cli.refuses(f"to-csr in.npz --duplicates {policy} -o out.npz")
    assert "(1, 2)" in message
    assert "cast" in message


@pytest.mark.parametrize("layout", ["coo", "csr"])
@pytest.mark.parametrize(
    ("policy", "value"), [("sum", 9), ("first", 4), ("last", 5), ("min", 4), ("max", 5), ("mean", 4.5)]
)
def test_two_ratings_of_one_pair_merge_with_a_note(cli, layout, policy, value):
    parts = {"coords": [[0, 0, 0], [1, 0, 1]]} if layout == "coo" else {"indices": [1, 0, 1], "indptr": [0, 3]}
    np.savez("in.npz", format=layout.encode(), shape=(1, 2), data=[4.0, 0, 5], **parts)
    assert "merged 1 duplicate entry" in cli(f"to-csr in.npz --duplicates {policy} -o out.npz").err
    assert sp.load_npz("out.npz").data.tolist() == [0, value]
    cli(f"to-csr in.npz --duplicates {policy} --drop-zeros -o out.npz")
    assert sp.load_npz("out.npz").data.tolist() == [value]
    assert "(0, 1)" in cli.refuses("to-csr in.npz --duplicates error -o out.npz")


@pytest.mark.parametrize(
    ("arrays", "option", "nodes", "note"),
    [
        ({}, "--nodes 1000", 1000, ""),
        ({"features": np.zeros((1000, 1))}, "", 1000, "features"),
        ({}, "", 990, "inferred"),
    ],
)
def test_isolated_last_nodes_are_counted(cli, arrays, option, nodes, note):
    save("in.npz", edges=np.array([[0, 989], [5, 6], [7, 8]]), **arrays)
    assert note in cli(f"from-edges in.npz {option} -o out.npz").err
    assert load("out.npz", "edges").dense.shape == (nodes, nodes)


def test_edges_that_read_both_ways_or_leave_the_graph_are_refused(cli):
    np.save("in.npy", [[0, 1], [2, 3]])
    assert "--entries" in cli.refuses("from-edges in.npy -o out.npz")
    assert "3 at position 1" in cli.refuses("from-edges in.npy --entries rows --nodes 3 -o out.npz")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("method", ["l1", "l2", "sum", "symmetric"])
def test_an_empty_row_stays_zero(cli, layout, method):
    save("in.npz", x=members(np.array([[4, 0], [0, 0]], np.float32), layout))
    cli(f"normalize in.npz {method} -o out.npz")
    assert_array_equal(load("out.npz").dense, np.array([[1, 0], [0, 0]], np.float32), strict=True)


def test_a_row_that_cancels_cannot_be_scaled_to_a_sum(cli):
    np.save("in.npy", [[1.0, -1.0]])
    assert "l1" in cli.refuses("normalize in.npy sum -o out.npy")


def test_a_constant_column_standardizes_to_zero(cli):
    np.save("in.npy", np.column_stack([np.full(1000, 0.1), 1e9 + np.arange(1000) % 2]))
    cli("normalize in.npy standardize -o out.npy")
    assert_allclose(np.load("out.npy")[:2], [[0, -1], [0, 1]], atol=1e-12)


@pytest.mark.parametrize("line", ["reduce in.npz sum --axis 0", "reduce in.npz mean --axis 1", "normalize in.npz l2"])
def test_float_sums_have_the_same_bits_in_every_layout_and_budget(cli, line):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((60, 50)) * 10.0 ** rng.integers(-8, 8, (60, 50)) * (rng.random((60, 50)) < 0.6)
    results = set()
    for layout in LAYOUTS:
        for settings in ("", "--memory 64K"):
            save("in.npz", x=members(values, layout, rng))
            cli(f"{line} -o out.npz {settings}")
            results.add((load("out.npz").dense + 0).tobytes())
    assert len(results) == 1


def test_a_uint8_mask_is_a_mask_only_when_called_one(cli):
    np.savez("in.npz", x=[10, 11, 12])
    np.savez("select.npz", bytes=np.array([0, 1, 1], np.uint8), flags=[False, True, True], ids=[0, 2, 1])
    cli("take in.npz --mask select.npz:bytes -o out.npz")
    assert load("out.npz").dense.tolist() == [11, 12]
    assert "--mask" in cli.refuses("take in.npz --index select.npz:flags -o out.npz")
    assert "--index" in cli.refuses("take in.npz --mask select.npz:ids -o out.npz")
    assert "-4 at position 1" in cli.refuses("take in.npz --index 0,-4 -o out.npz")


@pytest.mark.parametrize(
    ("values", "dtype", "words", "lossy"),
    [
        ([7, 300, -1], "uint8", "2 values would change in uint8; the first is 300 at (1,)", [7, 44, 255]),
        ([np.nan, 1.5, 1e30], "int32", "3 values", [0, 1, 2**31 - 1]),
        ([70_000.0], "float16", "70000", [np.inf]),
        ([16_777_217], "float32", "16777217", [16_777_216]),
        ([2**63 - 1], "float64", "1 value", [2.0**63]),
        ([2.0**63], "int64", "1 value", [2**63 - 1]),
        (np.array([2**63], np.uint64), "int64", "1 value", [-(2**63)]),
        ([1 + 1j], "float64", "1 value", [1]),
        ([2], "bool", "1 value", [True]),
    ],
)
def test_a_cast_that_changes_a_value_needs_lossy(cli, values, dtype, words, lossy):
    np.save("in.npy", values)
    assert words in cli.refuses(f"cast in.npy --dtype {dtype} -o out.npy --memory 1K")
    cli(f"cast in.npy --dtype {dtype} --lossy -o out.npy")
    assert_array_equal(np.load("out.npy"), np.array(lossy, dtype), strict=True)


def test_integer_sums_are_exact_or_refused(cli):
    np.save("in.npy", [[2**62, 2**62], [2**53 + 1, 2]])
    assert "does not fit int64" in cli.refuses("reduce in.npy sum --axis 1 -o out.npy")
    cli("reduce in.npy sum --axis 0 -o out.npy")
    assert np.load("out.npy").tolist() == [2**62 + 2**53 + 1, 2**62 + 2]


def test_batches_keep_and_report_each_dtype(cli):
    save("in.npz", x=members(np.eye(3, dtype=np.float32), "csr"), y=np.array([16_777_217, 1, 2]))
    first, second = json.loads(cli("batch in.npz --size 2 --last pad -o 'b{i}.npz' --json").out)["batches"]
    assert [array["dtype"] for array in first["arrays"]] == ["float32", "int64"]
    assert [(batch["filler"], batch["carried"]) for batch in (first, second)] == [(0, 0), (1, 0)]
    assert_array_equal(load("b1.npz", "y").dense, np.array([2, 16_777_217]), strict=True)
    rolled = json.loads(cli("batch in.npz --size 2 --last roll-over --epochs 2 -o 'r{epoch}{i}.npz' --json").out)
    assert [(batch["epoch"], batch["carried"]) for batch in rolled["batches"]] == [(0, 0), (1, 1), (1, 0)]


def test_batches_stack_when_the_output_does_not_number_them(cli):
    save("in.npz", x=members(np.eye(3), "csr"), y=np.arange(3))
    assert "--last pad" in cli.refuses("batch in.npz --size 2 -o out.npz")
    cli("batch in.npz --size 2 --last pad -o out.npz")
    assert load("out.npz", "y").dense.tolist() == [[0, 1], [2, 0]]
    assert_array_equal(load("out.npz", "x").dense, np.eye(3)[[[0, 1], [2, 0]]])


def test_a_map_sees_the_sum_of_repeats_and_never_gives_nan(cli):
    coo("in.npz", (1, 1), [[0, 0], [0, 0]], np.array([1, 2], np.uint8))
    assert "float32" in cli("map in.npz log1p -o out.npz").err
    assert_array_equal(load("out.npz").dense, np.log1p(np.float32([[3]])), strict=True)
    np.save("in.npy", np.float16([-2, 60_000]))
    assert "log1p of -2" in cli.refuses("map in.npy log1p -o out.npy")
    assert "too large for float16" in cli.refuses("map in.npy scale --factor 2 -o out.npy")


def test_a_repeated_pair_lands_in_one_half(cli):
    rng = np.random.default_rng(0)
    events = sp.coo_array((np.ones(300), rng.integers(0, 9, (2, 300))), shape=(12, 11))
    sp.save_npz("in.npz", events)
    cli("split in.npz --by entries --fractions 0.75,0.25 --seed 1 -o '{split}.npz'")
    train, test = sp.load_npz("train.npz").toarray(), sp.load_npz("test.npz").toarray()
    assert not (train * test).any()
    assert_array_equal(train + test, events.toarray())
    assert np.count_nonzero(train) == round(0.75 * np.count_nonzero(events.toarray()))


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


def test_a_seed_gives_this_order_in_every_release(cli):
    np.save("in.npy", np.arange(10))
    cli("shuffle in.npy --seed 0 -o out.npy")
    assert np.load("out.npy").tolist() == [2, 8, 4, 9, 1, 6, 7, 3, 0, 5]


def test_arrays_of_unequal_length_are_listed_not_guessed_at(cli):
    save("in.npz", adj=members(np.eye(3), "csr"), classes=np.arange(2))
    assert "adj (3 x 3), classes (2)" in cli.refuses("slice in.npz 0:1 -o out.npz")
    assert "adj (3 x 3), classes (2)" in cli.refuses("transpose in.npz -o out.npz")
    assert "subgraph" in cli("slice in.npz 0:1 --key adj -o out.npz").err
    assert load("out.npz", "classes").dense.tolist() == [0, 1]


def test_as_keeps_the_original_and_never_replaces_another(cli):
    save("in.npz", a=np.eye(2), b=np.arange(2))
    cli("to-csr in.npz --key a --as c -o out.npz")
    assert {key: array.layout for key, array in load_all("out.npz").items()} == {"a": "dense", "b": "dense", "c": "csr"}
    assert "already" in cli.refuses("to-csr in.npz --key a --as b -o out.npz")


def test_index_copy_converts_only_on_request_and_only_exactly(cli):
    save("in.npz", x=np.zeros(3, np.uint8), small=np.array([7.0]), large=np.array([300]))
    line = "index-copy in.npz --key x --index 1 -o out.npz --new"
    assert "--cast" in cli.refuses(f"{line} :small")
    assert "300" in cli.refuses(f"{line} :large --cast")
    for new in (":small --cast", "7"):
        cli(f"{line} {new}")
        assert_array_equal(load("out.npz", "x").dense, np.uint8([0, 7, 0]), strict=True)


def test_an_existing_map_numbers_new_ids_or_names_the_stranger(cli):
    save("in.npz", src=np.array(["b", "c"]), dst=np.array(["a", "b"]), later=np.array(["c", "z"]))
    cli("remap-ids in.npz --key src --key dst --shared --map names -o out.npz")
    result = {key: array.dense.tolist() for key, array in load_all("out.npz").items()}
    assert (result["src"], result["dst"], result["names"]) == ([1, 2], [0, 1], ["a", "b", "c"])
    assert "'z'" in cli.refuses("remap-ids in.npz --key later --using out.npz:names -o next.npz")
    cli("remap-ids in.npz:src --using c,b -o next.npz")
    assert load("next.npz").dense.tolist() == [1, 0]


def test_the_map_of_a_subgraph_of_a_subgraph_leads_back_to_the_first_ids(cli):
    sp.save_npz("in.npz", sp.eye_array(6, format="csr"))
    cli("subgraph in.npz --index 5,1,3 -o out.npz")
    cli("subgraph out.npz --index 2,0 -o out.npz")
    assert load("out.npz", "node_ids").dense.tolist() == [3, 5]


def test_sizes_may_be_kept_or_inferred(cli):
    cli("from-parts --layout coo --indices 0,4 --indices 1,0 --indices 2,2 --shape -1,7,-1 -o a.npz")
    cli("reshape a.npz --shape keep,-1 -o b.npz")
    assert (load("a.npz").dense.shape, load("b.npz").dense.shape) == ((5, 7, 3), (5, 21))


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        ([200, 100], "uint8", None),
        ([True, True], "int32", [1]),
        ([0.5, 0.5], "int32", [1]),
        (np.uint8([200, 100]), "int32", [200, 100]),
        ([4.0, 5.0], "float32", [4, 5]),
    ],
)
def test_a_cast_keeps_what_repeats_add_up_to(cli, data, options, expected):
    coo("in.npz", (1, 1), [[0, 0], [0, 0]], data)
    cli(f"cast in.npz --dtype {options} -o out.npz", code=0 if expected else 2)
    assert expected is None or load("out.npz").parts["data"].tolist() == expected


def test_typed_integers_never_pass_through_floats(cli):
    np.save("in.npy", np.zeros(2, np.uint64))
    cli(f"index-copy in.npy --index 0,1 --new {2**63 + 1},1 -o out.npy")
    assert np.load("out.npy").tolist() == [2**63 + 1, 1]
    assert str(2**53 + 1) in cli.refuses(f"index-copy in.npy --index 0,1 --new {2**53 + 1},1.0 -o out.npy")
    save("in.npz", time=np.float32([1_700_000_000, 1_700_000_128]))
    cli("take in.npz --where 'time >= 1700000001' -o test.npz")
    cli("split in.npz --at 1700000001 --on :time -o 's{split}.npz'")
    assert load("test.npz").dense.tolist() == load("stest.npz").dense.tolist() == [1_700_000_128]


def test_dates_compare_in_a_condition(cli):
    save("in.npz", day=np.array(["2024-01-30", "2024-02-02"], "M8[D]"))
    cli("take in.npz --where 'day < 2024-01-31T12:00' -o out.npz")
    assert load("out.npz").dense.astype(str).tolist() == ["2024-01-30"]


@pytest.mark.parametrize("row", [[1e308, 1e308, 0], [np.nan, 1, 0]])
@pytest.mark.parametrize("method", ["l1", "l2", "standardize --axis 1"])
def test_a_norm_that_is_not_finite_is_refused(cli, row, method):
    np.save("in.npy", [row])
    assert "NaN or infinite" in cli.refuses(f"normalize in.npy {method} -o out.npy")


@pytest.mark.parametrize("layout", ["dense", "csr", "coo"])
def test_a_variance_that_overflows_is_not_taken_for_a_constant(cli, layout):
    save("in.npz", x=members(np.array([[1, 1], [2, 3], [1e160, 2]]), layout))
    cli("reduce in.npz var --axis 0 -o out.npy")
    assert_allclose(np.load("out.npy"), [np.inf, 2 / 3])
    assert "NaN or infinite" in cli.refuses("normalize in.npz standardize --keep-mean -o out.npz")


def test_large_close_values_are_not_taken_for_a_constant(cli):
    np.save("in.npy", (1_700_000_000_000 + np.arange(10**6) % 1000)[:, None])
    cli("normalize in.npy standardize -o out.npy")
    assert_allclose([np.load("out.npy").mean(), np.load("out.npy").std()], [0, 1], atol=1e-6)


@pytest.mark.parametrize("line", ["take a.npy --index d.npz:y", "concat a.npy d.npz:y"])
def test_an_output_never_replaces_the_rest_of_an_operands_file(cli, line):
    np.save("a.npy", [1, 2])
    save("d.npz", x=np.eye(2), y=np.arange(2))
    assert "would lose x" in cli.refuses(f"{line} -o d.npz")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("remap-ids in.npz --key y --as z --map z", "both be called"),
        ("subgraph in.npz --index 0 --map adj", "another --map"),
        ("rename in.npz y=p y=q", "twice"),
        ("take in.npz --index yy", "Did you mean 'y'"),
        ("take in.npz --index 0:1", "slice"),
        ("take in.npz --index 0,,1", "empty item"),
        ("slice in.npz 0:1,:,:", "3 axes"),
        ("from-edges in.npz --nodes inf", "whole number"),
    ],
)
def test_slips_are_refused_with_the_way_out(cli, line, words):
    save("in.npz", adj=members(np.eye(3), "csr"), y=np.arange(3), edges=np.array([[0, 1], [1, 2], [2, 0]]))
    assert words in cli.refuses(f"{line} -o out.npz")


def test_an_edge_list_is_no_node_array_even_when_as_long(cli):
    save("in.npz", edges=np.array([[0, 1], [1, 2], [2, 0]]), num_nodes=np.array(3))
    cli("from-edges in.npz --nodes :num_nodes --as adj -o out.npz")
    cli("subgraph out.npz --index 2,0 -o out.npz")
    assert load("out.npz", "edges").dense.tolist() == [[0, 1]]


def test_text_is_widened_and_float_ids_match_integers(cli):
    save("in.npz", names=np.array(["a", "b"]), new=np.array(["long"]), ids=np.array([7.0, 5.0]))
    cli("index-copy in.npz --key names --index 1 --new :new -o out.npz")
    np.save("map.npy", [5, 7])
    cli("remap-ids out.npz --key ids --using map.npy -o out.npz")
    assert (load("out.npz", "names").dense.tolist(), load("out.npz", "ids").dense.tolist()) == (["a", "long"], [1, 0])


@pytest.mark.parametrize("keys", ["--key 'obs/*'", "--key X --key obs/cell_type"])
def test_slicing_some_arrays_of_cells_brings_the_others(cli, keys):
    cells = Path(__file__).parents[2] / "sample_data" / "cells.h5ad"
    cli(f"slice '{cells}' ::-1 {keys} -o out.h5ad")
    got, want = anndata.read_h5ad("out.h5ad"), anndata.read_h5ad(cells)[::-1]
    assert_array_equal(got.X.toarray(), want.X.toarray())
    assert got.obs.equals(want.obs)
    assert "does not run over" in cli.refuses(f"slice '{cells}' ::-1 --key X --key var/mito -o out.h5ad")
