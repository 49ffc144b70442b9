"""Floats that grow beyond their type."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("value", ["x * x", "x + x", "exp(x)", "x ** 2", "x / 0.25", "x * x - x * x"])
def test_compute_refuses_it(cli, dtype, value):
    np.save("in.npy", np.array([1, np.finfo(dtype).max, np.nan], dtype))
    assert "float64(x)" in cli.refuses(f"compute in.npy 'x = {value}' -o out.npy")


def test_sparse_and_broadcast_operands(cli):
    sp.save_npz("in.npz", sp.csr_array(np.float32([[0, 1e30], [1, 0]])))
    np.save("w.npy", np.float32([1, 1e30]))
    assert "overflows" in cli.refuses("compute in.npz 'x = x * w' --with w=w.npy -o out.npz")


def test_one_that_leaves_the_result_finite_is_harmless(cli):
    x, y = np.float32([-200, 0, 3]), np.float32([1, 0, 1])
    np.savez("in.npz", x=x, y=y)
    assert "1 value" in cli("compute in.npz 'z = 1 / (1 + exp(-x)) + log(y)' -o out.npz").err
    np.testing.assert_allclose(np.load("out.npz")["z"], expit(x) + np.array([0, -np.inf, 0]), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_matmul_refuses_it(cli, dtype):
    np.save("in.npy", np.full((2, 2), np.finfo(dtype).max / 2, dtype))
    assert f"too large for {dtype}" in cli.refuses("matmul in.npy --right in.npy -o out.npy")
