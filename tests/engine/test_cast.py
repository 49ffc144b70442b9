"""Repeated entries are cast as the dense array's one value is, and no value changes on its way to a common dtype."""

import numpy as np
import pytest
from scipy import sparse


@pytest.fixture(params=["coo", "csr", "csc"])
def save_repeats(cli, request):
    def save(values):
        positions = ((np.zeros(2, int),) * 2,) if request.param == "coo" else ([0, 0], [0, 2])
        sparse.save_npz("a.npz", getattr(sparse, f"{request.param}_array")((values, *positions), shape=(1, 1)))

    return save


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.float64([2**24 + 1, -(2**24)]), "float32"),
        (np.float32([2**24, 1]), "float64"),
        (np.float64([1e300, -1e300]), "float32"),
        (np.int64([2**60 + 1, -(2**60)]), "float64"),
        (np.complex128([1 + 1j, -1j]), "float64"),
    ],
)
def test_the_sum_is_cast(cli, save_repeats, values, dtype):
    save_repeats(values)
    cli(f"cast a.npz --dtype {dtype} -o b.npz")
    assert sparse.load_npz("b.npz").toarray().item() == values.sum().item()


@pytest.mark.parametrize("values", [np.int64([2**24, 1]), np.float64([3e38, 3e38])])
def test_the_sum_is_checked(cli, save_repeats, values):
    save_repeats(values)
    assert "1 value would change" in cli.refuses("cast a.npz --dtype float32 -o b.npz")


def test_widening_makes_room_for_the_sum(cli, save_repeats):
    save_repeats(np.uint8([200, 100]))
    cli("cast a.npz --dtype float32 -o b.npz")
    assert sparse.load_npz("b.npz").toarray().item() == 300


@pytest.mark.parametrize(
    ("first", "fits", "changes"),
    [
        (np.float64([0.5]), np.int64([2**53]), np.int64([2**53 + 1])),
        (np.array(["NaT"], "M8[ns]"), np.array(["2200-01-01", "NaT"], "M8[D]"), np.array(["9999-01-01"], "M8[D]")),
        (np.array([1], "m8[ns]"), np.array([-9], "m8[D]"), np.array([10**6], "m8[D]")),
    ],
)
def test_a_common_dtype_changes_no_value(cli, first, fits, changes):
    for name, values in {"first": first, "fits": fits, "changes": changes}.items():
        np.save(name, values)
    cli("concat first.npy fits.npy -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.concatenate([first, fits]), strict=True)
    assert str(changes[0]) in cli.refuses("concat first.npy changes.npy -o out.npy")
