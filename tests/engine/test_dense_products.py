"""Dense products go to BLAS, and still have one answer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from threadpoolctl import threadpool_info, threadpool_limits

import tensorprep as tp
from tensorprep.backend import blas

SHAPES = [(1100, 700, 21), (300, 90, 1025), (513, 3000, 1), (1, 3000, 1025), (700, 1, 9)]


def draw(shape, dtype):
    rng, (rows, inner, width) = np.random.default_rng(0), shape
    factors = rng.normal(size=(rows, inner)), rng.normal(size=(inner, width))
    return [(each + 1j * each[::-1] if np.dtype(dtype).kind == "c" else each).astype(dtype) for each in factors]


@pytest.mark.parametrize("tile_bytes", [blas.TILE_BYTES, 40_000])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_bytes_depend_on_neither_threads_nor_budget(monkeypatch, shape, dtype, tile_bytes):
    monkeypatch.setattr(blas, "TILE_BYTES", tile_bytes)
    left, right = draw(shape, dtype)
    results = set()
    for threads, memory, blas_threads in [(1, "1G", 1), (3, "1G", 4), (2, "20M", 2), (1, "3M", 3)]:
        with threadpool_limits(blas_threads):
            results.add(tp.matmul(left, right=right, threads=threads, memory=memory).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_layouts_agree_within_the_stated_tolerance(shape, dtype):
    left, right = draw(shape, dtype)
    epsilon = np.finfo(dtype).eps * (2 if left.dtype.kind == "c" else 1)
    tolerance = shape[1] * epsilon * (abs(left) @ abs(right))
    dense = tp.matmul(left, right=right)
    assert dense.dtype == dtype
    for other in (left.astype(complex) @ right.astype(complex), tp.matmul(sp.csr_array(left), right=right)):
        assert (abs(dense - other) <= tolerance).all()


@pytest.mark.parametrize(("dtype", "expected"), [("float16", True), ("float64", True), ("int64", False)])
def test_only_dense_floats_go_to_blas(monkeypatch, dtype, expected):
    calls, multiply = [], blas.multiply
    monkeypatch.setattr(blas, "multiply", lambda *factors: calls.append(1) or multiply(*factors))
    ones = np.ones((3, 3), dtype)
    tp.matmul(sp.csr_array(np.eye(3)), right=ones)
    assert not calls
    assert (tp.matmul(ones, right=ones) == 3).all()
    assert bool(calls) == expected


def test_overlapping_calls_leave_blas_its_threads():
    left, right = draw(SHAPES[0], "float32")
    with threadpool_limits(3), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        results = set(pool.map(lambda _: tp.matmul(left, right=right).tobytes(), range(12)))
        assert len(results) == 1
        assert threadpool_info() == before
