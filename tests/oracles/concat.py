import numpy as np
from scipy.linalg import block_diag

from oracles.base import oracle, single


@oracle("concat")
def concat(draw):
    return draw.one_of(concat_along_axis, concat_along_axis, concat_graphs, stack)(draw)


def concat_along_axis(draw):
    first = draw.values(draw.shape())
    axis, shape, others = draw.axis(first), list(first.shape), []
    for _ in range(2):
        shape[axis] = draw.one_of(0, 1, 4)
        others.append(draw.values(shape, [first.dtype]))
    b, c = map(draw.members, others)
    return single(draw, first, f"b.npz c.npz --axis {axis}", np.concatenate([first, *others], axis), b=b, c=c)


def concat_graphs(draw):
    first = draw.values(draw.square_shape(least=1))
    second = draw.values(draw.square_shape(least=1), [first.dtype])
    return single(draw, first, "b.npz --block-diagonal", block_diag(first, second), b=draw.members(second))


def stack(draw):
    first = draw.values(draw.shape((0, 1, 2, 2, 3)))
    second = draw.values(first.shape, [first.dtype])
    return single(draw, first, "b.npz --stack", np.stack([first, second]), b=draw.members(second))
