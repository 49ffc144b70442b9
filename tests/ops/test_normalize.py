"""`normalize` on empty, constant, huge and non-finite values."""

import numpy as np
import pytest
from npz_files import LAYOUTS, load, members, save
from numpy.testing import assert_allclose, assert_array_equal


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


@pytest.mark.parametrize("row", [[1e308, 1e308, 0], [np.inf, 1, 0], [np.inf, -np.inf, np.nan]])
@pytest.mark.parametrize("method", ["l1", "l2", "standardize --axis 1"])
def test_a_norm_that_is_not_finite_is_refused(cli, row, method):
    np.save("in.npy", [row])
    assert "is infinite" in cli.refuses(f"normalize in.npy {method} -o out.npy")


@pytest.mark.parametrize("layout", ["dense", "csr", "coo"])
def test_a_variance_that_overflows_is_not_taken_for_a_constant(cli, layout):
    save("in.npz", x=members(np.array([[1, 1], [2, 3], [1e160, 2]]), layout))
    cli("reduce in.npz var --axis 0 -o out.npy")
    assert_allclose(np.load("out.npy"), [np.inf, 2 / 3])
    assert "is infinite" in cli.refuses("normalize in.npz standardize --keep-mean -o out.npz")


def test_large_close_values_are_not_taken_for_a_constant(cli):
    np.save("in.npy", (1_700_000_000_000 + np.arange(10**6) % 1000)[:, None])
    cli("normalize in.npy standardize -o out.npy")
    assert_allclose([np.load("out.npy").mean(), np.load("out.npy").std()], [0, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("method", "expected"),
    [("l1", [np.nan, 3 / 7, 4 / 7]), ("l2", [np.nan, 0.6, 0.8]), ("standardize --axis 1", [np.nan, -1, 1])],
)
def test_nan_takes_no_part_in_a_norm_and_stays(cli, method, expected):
    np.save("in.npy", [[np.nan, 3, 4]])
    cli(f"normalize in.npy {method} -o out.npy")
    assert_allclose(np.load("out.npy"), [expected])


@pytest.mark.parametrize("memory", ["16K", "1G"])
@pytest.mark.parametrize("axis", [0, 1])
def test_float32_lines_near_and_far_from_zero_keep_their_digits(cli, memory, axis):
    """Those near zero take one pass, and the others two."""
    means = np.array([0, 1, 30, 33, 1e3, 1e6, -1e6])
    values = (np.random.default_rng(0).standard_normal((60, len(means))) + means).astype(np.float32)
    np.save("in.npy", values.T if axis else values)
    np.save("near.npy", values[:, :3].T if axis else values[:, :3])
    for name in ("in", "near"):
        cli(f"reduce {name}.npy var --axis {axis} --memory {memory} -o {name}-var.npy")
    np.testing.assert_allclose(np.load("in-var.npy"), values.var(axis=0, dtype=np.float64), rtol=1e-7)
    np.testing.assert_array_equal(np.load("in-var.npy")[:3], np.load("near-var.npy"))
