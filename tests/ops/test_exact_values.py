"""Sums, casts and typed numbers are exact or refused."""

import numpy as np
import pytest
from npz_files import LAYOUTS, load, members, save
from numpy.testing import assert_array_equal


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


def test_index_copy_converts_only_on_request_and_only_exactly(cli):
    save("in.npz", x=np.zeros(3, np.uint8), small=np.array([7.0]), large=np.array([300]))
    line = "index-copy in.npz --key x --index 1 -o out.npz --new"
    assert "--cast" in cli.refuses(f"{line} :small")
    assert "300" in cli.refuses(f"{line} :large --cast")
    for new in (":small --cast", "7"):
        cli(f"{line} {new}")
        assert_array_equal(load("out.npz", "x").dense, np.uint8([0, 7, 0]), strict=True)


def test_typed_integers_never_pass_through_floats(cli):
    np.save("in.npy", np.zeros(2, np.uint64))
    cli(f"index-copy in.npy --index 0,1 --new {2**63 + 1},1 -o out.npy")
    assert np.load("out.npy").tolist() == [2**63 + 1, 1]
    assert str(2**53 + 1) in cli.refuses(f"index-copy in.npy --index 0,1 --new {2**53 + 1},1.0 -o out.npy")
    save("in.npz", time=np.float32([1_700_000_000, 1_700_000_128]))
    cli("take in.npz --where 'time >= 1700000001' -o test.npz")
    cli("split in.npz --at 1700000001 --on :time -o 's{split}.npz'")
    assert load("test.npz").dense.tolist() == load("stest.npz").dense.tolist() == [1_700_000_128]


def test_text_is_widened_and_float_ids_match_integers(cli):
    save("in.npz", names=np.array(["a", "b"]), new=np.array(["long"]), ids=np.array([7.0, 5.0]))
    cli("index-copy in.npz --key names --index 1 --new :new -o out.npz")
    np.save("map.npy", [5, 7])
    cli("remap-ids out.npz --key ids --using map.npy -o out.npz")
    assert (load("out.npz", "names").dense.tolist(), load("out.npz", "ids").dense.tolist()) == (["a", "long"], [1, 0])
