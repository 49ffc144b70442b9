"""Repeated entries of a sparse array: how they merge, and that every op sees their sum."""

import numpy as np
import pytest
import scipy.sparse as sp
from npz_files import load, save_coo
from numpy.testing import assert_array_equal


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
    save_coo("in.npz", (2, 3), np.tile([[1], [2]], len(data)), data)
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


def test_a_map_sees_the_sum_of_repeats_and_never_gives_nan(cli):
    save_coo("in.npz", (1, 1), [[0, 0], [0, 0]], np.array([1, 2], np.uint8))
    assert "float32" in cli("map in.npz log1p -o out.npz --verbose").err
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
    save_coo("in.npz", (1, 1), [[0, 0], [0, 0]], data)
    cli(f"cast in.npz --dtype {options} -o out.npz", code=0 if expected else 2)
    assert expected is None or load("out.npz").parts["data"].tolist() == expected
