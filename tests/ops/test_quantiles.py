"""`reduce median`, `reduce quantile` and `bin`, against NumPy and pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from tensorprep.engine.executors import quantiles

TINY = "--memory 16K"


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int64", "uint64", "int8"])
def test_a_line_beyond_the_budget_gives_the_same_quantile(cli, monkeypatch, dtype):
    rng, passes = np.random.default_rng(0), []
    count_digits = quantiles._count_digits
    monkeypatch.setattr(quantiles, "_count_digits", lambda *given: passes.append(1) or count_digits(*given))
    values = rng.normal(0, 30, 1500 if dtype != "int8" else 5000)
    values = (np.abs(values) if dtype == "uint64" else values).astype(dtype)
    np.save("in.npy", values)
    cli("reduce in.npy quantile --q 0.37 --axis 0 -o large.npy")
    assert not passes
    cli("reduce in.npy quantile --q 0.37 --axis 0 -o small.npy --memory 8K --threads 1")
    assert passes
    expected = np.quantile(values.astype(np.float64), 0.37).astype(np.mean(values).dtype)
    assert np.load("large.npy") == np.load("small.npy") == expected


@pytest.mark.parametrize("budget", ["", TINY])
@pytest.mark.parametrize("axis", [0, 1])
def test_zeros_that_are_not_stored_take_part_by_groups(cli, axis, budget):
    rng = np.random.default_rng(1)
    values, groups = rng.normal(size=(40, 40)) * (rng.random((40, 40)) < 0.6), rng.integers(0, 3, 40)
    sp.save_npz("in.npz", sp.csr_array(values))
    np.save("groups.npy", groups)
    cli(f"reduce in.npz quantile --q 0.3 --axis {axis} -o all.npy {budget}")
    assert_array_equal(np.load("all.npy"), np.quantile(values, 0.3, axis))
    cli(f"reduce in.npz quantile --q 0.3 --axis {axis} --groups groups.npy -o out.npz {budget}")
    cli("to-dense out.npz:x -o out.npy")
    expected = [np.quantile(values.compress(groups == group, axis), 0.3, axis) for group in range(3)]
    assert_array_equal(np.load("out.npy"), np.stack(expected, axis))


@pytest.mark.parametrize("budget", ["", TINY])
def test_medians_by_group_pass_over_gaps(cli, budget):
    rng = np.random.default_rng(2)
    numbers = rng.integers(-50, 50, 1200)
    table = pd.DataFrame({"g": rng.geometric(0.4, 1200), "n": pd.array(numbers), "f": numbers / 7})
    table["t"] = np.datetime64("2024-01-01", "ns") + numbers * np.timedelta64(1, "h")
    table.loc[(rng.random(1200) < 0.2) | (table.g == 3), ["n", "f", "t"]] = None
    table.to_parquet("in.parquet")
    cli(f"reduce in.parquet median --key n --key f --key t --groups g -o out.parquet {budget}")
    found, expected = pd.read_parquet("out.parquet"), table.groupby("g").median()
    assert_allclose(found[["n", "f"]].astype(float), expected[["n", "f"]].astype(float), rtol=1e-15)
    assert_array_equal(found.t, pd.Timestamp("2024-01-01") + pd.to_timedelta(expected.n.astype(float), "h"))


def test_an_infinite_neighbour_does_not_spoil_a_quantile(cli):
    np.save("in.npy", [[1, 2, np.inf], [1, np.inf, np.inf], [1, np.nan, 3]])
    cli("reduce in.npy median --axis 1 -o out.npy")
    assert_array_equal(np.load("out.npy"), [2, np.inf, np.nan])


@pytest.mark.parametrize("edges", ["--quantiles 4", f"--edges {2**62 + 2},{2**62 + 3},{2**62 + 5}"])
def test_integers_beyond_float64_are_binned_exactly(cli, edges):
    np.save("in.npy", 2**62 + np.arange(7))
    cli(f"bin in.npy {edges} -o out.npy")
    assert_array_equal(np.load("out.npy"), [0, 0, 1, 2, 2, 3, 3])


def test_dates_are_binned_in_their_zone_and_gaps_stay(cli):
    times = pd.to_datetime(["2023-12-31 23:30", "2024-01-01 00:00", None, "2024-06-01 00:00"]).tz_localize("Asia/Tokyo")
    pd.DataFrame({"t": times, "f": np.float32([0.7, 0.69, np.nan, 9])}).to_parquet("in.parquet")
    cli("bin in.parquet --key t --edges 2024-01-01,2024-03-01T12:00 -o out.parquet")
    cli("bin out.parquet --key f --edges 0.7,9 -o out.csv")
    assert Path("out.csv").read_text() == "t,f\n0,1\n1,0\n,\n2,2\n"
    cli("bin in.parquet --key t --quantiles 2 -o out.npz")
    assert_array_equal(np.load("out.npz")["t"], [0, 1, np.nan, 1])


def test_equal_edges_leave_bins_empty_and_every_part_as_wide(cli):
    np.savez("in.npz", v=[0, 0, 0, 0, 0, 4, 8, 8.5, -1, -2])
    steps = "[split: {counts: [8, 2]}, bin: {quantiles: 4}, one-hot: {key: v}]"
    Path("job.yaml").write_text(f"input: in.npz\nsteps: {steps}\noutput: '{{split}}.npz'\n")
    cli("run job.yaml")
    assert_array_equal(np.load("train.npz")["v"], np.eye(4)[[2, 2, 2, 2, 2, 2, 3, 3]])
    assert_array_equal(np.load("test.npz")["v"], np.eye(4)[[0, 0]])


def test_saved_edges_are_matched_by_name(cli):
    Path("train.csv").write_text("a,b\n1,10\n2,20\n3,30\n4,40\n")
    Path("test.csv").write_text("b,a\n24,2.5\n,2.4\n")
    cli("bin train.csv --quantiles 2 --save-fit fit.npz -o out.npy")
    assert_array_equal(np.load("out.npy"), [[0, 0], [0, 0], [1, 1], [1, 1]])
    for fit in ("fit.npz", "train.csv"):
        cli(f"bin test.csv --quantiles 2 --fit {fit} -o out.csv")
        assert Path("out.csv").read_text() == "b,a\n0,1\n,0\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("reduce in.npy quantile --axis 0", "--q"),
        ("reduce in.npy quantile --q 90 --axis 0", "from 0 to 1"),
        ("bin in.npy --edges 2,1", "must ascend"),
        ("bin in.npy --edges 2024-01-01", "not a number"),
        ("bin in.npy --quantiles 2", "column 1 of 'x' has no values"),
    ],
)
def test_mistakes_are_refused(cli, command, message):
    np.save("in.npy", [[1, np.nan], [2, np.nan]])
    assert message in cli.refuses(f"{command} -o out.npy")


@pytest.mark.parametrize("values", [[0.0, 0, 0], [3.0, 0, 5], [0.0, 0, 2, 4]])
def test_the_median_of_a_sparse_vector(cli, values):
    sp.save_npz("in.npz", sp.coo_array(np.array(values)))
    cli("reduce in.npz median --axis 0 -o out.npy")
    assert np.load("out.npy") == np.median(values)
