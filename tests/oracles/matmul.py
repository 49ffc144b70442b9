import numpy as np

from oracles.base import NUMBERS, Case, oracle


@oracle("matmul")
def matmul(draw):
    (inner,), repeat, side = draw.shape((1,)), draw.one_of(1, 1, 2), draw.one_of("left", "right")
    factor = draw.values((inner if repeat > 1 else draw.one_of(0, 1, 5), inner), NUMBERS[:9] + NUMBERS[10:])
    values = draw.values((inner, *draw.one_of((), (1,), (3,), (9,))), NUMBERS[:9] + NUMBERS[10:])
    exact = factor.dtype.kind in "biu" and values.dtype.kind in "biu"
    dtype = np.dtype(np.int64) if exact else np.result_type(factor, values)
    expected = values.astype(dtype)
    for _ in range(repeat):
        expected = factor.astype(dtype) @ expected
    if side == "right":
        factor, values, expected = factor.T, values.T, expected.T
    stored = draw.one_of((draw.members(factor), values), (factor, draw.members(values) if values.ndim > 1 else values))
    files = {"factor": {"x": stored[0]}, "in": {"x": stored[1]}}
    return Case(f"in.npz --{side} factor.npz --repeat {repeat}", files, {"out": {"x": expected}})
