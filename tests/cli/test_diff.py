import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from npz_files import layouts_for, members, save


def differs(cli, flags=""):
    return cli(f"diff a.npz b.npz {flags}", code=1).out


def pair(first, second):
    save("a.npz", x=first)
    save("b.npz", x=second)


@settings(max_examples=120)
@given(st.data(), st.lists(st.integers(0, 6), max_size=3), st.integers(0, 99), st.sampled_from([0, 0.05, 0.5]))
def test_finds_what_numpy_finds_in_any_layouts(cli, data, shape, seed, share):
    rng = np.random.default_rng(seed)
    first = rng.choice([0, 0, 0, 1, 2.5, np.nan], shape)
    second = np.where(rng.random(shape) < share, rng.choice([0, 7.0], shape), first)
    layouts = [data.draw(st.sampled_from(layouts_for(len(shape)))) for _ in range(2)]
    pair(members(first, layouts[0], rng), members(second, layouts[1], rng))
    expected = np.argwhere(~np.isclose(first, second, 0, 0, equal_nan=True))
    memory = data.draw(st.sampled_from(["2K", "1G"]))
    lines = cli(f"diff a.npz b.npz --examples 999 --memory {memory}", code=int(len(expected) > 0)).out.splitlines()
    wanted = [f"  {place.tolist()}: {first[tuple(place)]} against {second[tuple(place)]}" for place in expected]
    assert sorted(lines[1:]) == sorted(wanted)
    assert not lines or lines[0].startswith(f"x: {len(expected)} of {first.size} value")


@pytest.mark.parametrize("other", [np.ones((3, 2)), np.ones(6), np.ones((0, 3))])
def test_shapes_differ(cli, other):
    pair(np.ones((2, 3)), other)
    assert "shape 2 x 3 against" in differs(cli)


def test_an_empty_file_differs_from_a_full_one(cli):
    save("a.npz")
    save("b.npz", x=np.ones(2))
    assert differs(cli) == "x: only in b.npz\n"


def test_order_repeats_and_stored_zeros_do_not_count(cli):
    csr = {"format": b"csr", "shape": [1, 4]}
    pair(
        csr | {"indptr": [0, 2], "indices": [0, 2], "data": [1, 5]},
        csr | {"indptr": [0, 4], "indices": [2, 3, 0, 2], "data": [2, 0, 1, 3]},
    )
    assert cli("diff a.npz b.npz") == ("", "")


@pytest.mark.parametrize("size", [10**6, 2**62])
def test_huge_sparse_arrays_stay_sparse(cli, size):
    coo = {"format": b"coo", "shape": [size] * 3}
    pair(
        coo | {"coords": [[size - 1, 256], [0, 1], [256, 0]], "data": [1, 2]},
        coo | {"coords": [[256, 5], [1, 5], [0, 5]], "data": [2, 3]},
    )
    assert differs(cli).splitlines()[1:] == ["  [5, 5, 5]: 0 against 3", f"  [{size - 1}, 0, 256]: 1 against 0"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([2**62 + 1], [2**62]),
        ([2**53 + 1], [2.0**53]),
        ([2**53 + 1], [2.0**53 + 0j]),
        ([2.0**63], [2**63 - 1]),
        (np.uint64([2**64 - 1]), [-1]),
        (np.uint64([2**62 + 1]), [2**62]),
        ([np.nan], [0]),
        ([complex(np.nan, 1)], [complex(np.nan, 2)]),
        (np.float32([0.1]), [0.1]),
        (["a"], ["ab"]),
    ],
)
def test_comparison_is_exact(cli, first, second):
    pair(first, second)
    assert "1 of 1 value differs" in differs(cli, "--ignore-dtype")


def test_tolerances(cli):
    pair([100.0, 0, np.inf, np.nan], [101.0, 0.001, np.inf, np.nan])
    assert "2 of 4 values differ, by up to 1" in differs(cli)
    assert "[1]: 0.0 against 0.001" in differs(cli, "--rtol 0.01")
    assert "[0]: 100.0 against 101.0" in differs(cli, "--atol 0.01")
    cli("diff a.npz b.npz --rtol 0.01 --atol 0.001")
    pair([1.0, 1.0], [np.inf, np.nan])
    assert "2 of 2" in differs(cli, "--rtol 1 --atol 1e300")
    pair([2**62, -(2**63)], [2**62 + 2, 2**63 - 1])
    assert "2 of 2" in differs(cli, "--atol 1")
    assert "1 of 2" in differs(cli, "--atol 2")
    assert "--rtol" in cli.refuses("diff a.npz b.npz --rtol -1")


def test_dtypes(cli):
    pair(np.int32([1, 0]), np.float64([1, 0]))
    assert "dtype int32 against float64" in differs(cli)
    cli("diff a.npz b.npz --ignore-dtype")
    pair([1], ["1"])
    assert "dtype" in differs(cli, "--ignore-dtype")
    pair(np.array([b"ab"]), np.array(["ab"], "U9"))
    cli("diff a.npz b.npz")


def test_records_are_compared_by_field(cli):
    fields = [("id", "i4"), ("score", "f8")]
    pair(np.array([(1, np.nan)], fields), np.array([(2, np.nan)], fields))
    assert differs(cli) == "x/id: 1 of 1 value differs, by up to 1\n  [0]: 1 against 2\n"


def test_keys_groups_and_formats(cli):
    save("a.npz", u=np.arange(3), v=np.ones(2), only=np.ones(1))
    with h5py.File("b.h5", "w") as file:
        file["g/u"], file["g/v"], file["other"] = np.arange(3), np.ones(2), np.arange(3)
    assert cli("diff a.npz b.h5:g", code=1).out == "only: only in a.npz\n"
    cli("diff a.npz b.h5:g --key '[uv]'")
    cli("diff a.npz b.h5:g --key only", code=1)
    cli("diff a.npz:u b.h5:other")
    assert "nothing" in cli.refuses("diff a.npz b.h5 --key nothing")
    assert "no such file" in cli.refuses("diff a.npz c.npz")


def test_pickles_are_never_silently_equal(cli):
    save("a.npz", x=np.ones(1), notes=np.array([{}]))
    save("b.npz", x=np.ones(1))
    assert "notes" in differs(cli)
    assert "not compared" in cli("diff a.npz a.npz").err
    save("b.npz", x=np.ones(1), notes=np.array([{}]))
    cli("diff a.npz b.npz")
    save("b.npz", x=np.ones(1), notes=np.array([{"other": 1}]))
    assert "--key" in cli.refuses("diff a.npz b.npz")
    cli("diff a.npz b.npz --key x")
