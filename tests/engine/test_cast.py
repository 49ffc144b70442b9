"""Repeated entries are cast as the dense array's one value is."""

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
