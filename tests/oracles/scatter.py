import numpy as np

from oracles.base import SAME, oracle, single


@oracle("index-copy")
def index_copy(draw):
    values, policy = draw.values(draw.shape()), draw.one_of("error", "error", "first", "last", "sum")
    axis = draw.axis(values)
    index = draw.positions(values.shape[axis], distinct=policy == "error")
    new = draw.values(np.take(values, index, axis).shape, [values.dtype])
    expected = values.copy()
    for row in set(index):
        rows = np.moveaxis(new, axis, 0)[index == row]
        np.moveaxis(expected, axis, 0)[row] = rows.sum(0) if policy == "sum" else rows[0 if policy == "first" else -1]
    arguments = f"--index index.npz --new new.npz --axis {axis} --duplicates {policy}"
    return single(draw, values, arguments, expected, layout=SAME, index=index, new=draw.members(new))


@oracle("retain")
def retain(draw):
    values = draw.values(draw.shape())
    rows, expected = draw.positions(len(values)), np.zeros_like(values)
    expected[rows] = values[rows]
    return single(draw, values, "--rows rows.npz", expected, layout=SAME, rows=rows)
