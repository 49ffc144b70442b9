import numpy as np
from npz_files import layouts_for

from oracles.base import FLOATS, Case, oracle, single


@oracle("to-coo")
def to_coo(draw):
    return to_layout(draw, "coo")


@oracle("to-csr")
def to_csr(draw):
    return to_layout(draw, "csr")


@oracle("to-csc")
def to_csc(draw):
    return to_layout(draw, "csc")


@oracle("to-dense")
def to_dense(draw):
    return to_layout(draw, "dense")


@oracle("to-row-sparse")
def to_row_sparse(draw):
    return to_layout(draw, "row_sparse")


def to_layout(draw, layout):
    values = draw.values(draw.shape())
    return single(draw, values, "", values if layout in layouts_for(values.ndim) else None, layout=layout)


@oracle("coalesce")
def coalesce(draw):
    shape, count = draw.shape(least=1), draw.rng.integers(40)
    coords = np.array([draw.rng.integers(0, size, count) for size in shape])
    data = draw.values((count,), ("int16", "int64", *FLOATS))
    policy, fold = draw.one_of(
        ("sum", sum), ("min", min), ("max", max), ("first", lambda v: v[0]), ("last", lambda v: v[-1])
    )
    expected = np.zeros(shape, data.dtype)
    for position in set(map(tuple, coords.T)):
        expected[position] = fold(data[(position == coords.T).all(axis=1)])
    stored = {"format": np.array(b"coo"), "shape": np.array(shape), "coords": coords, "data": data}
    return Case(f"in.npz --duplicates {policy}", {"in": {"x": stored}}, {"out": {"x": expected}})
