import numpy as np

from oracles.base import commas, oracle, single


@oracle("reshape")
def reshape(draw, layout=None):
    values = draw.values(draw.shape())
    factors = [1]
    for size in values.shape:
        factors += [size] if size % 2 else [2, size // 2]
    groups = np.array_split(draw.rng.permutation(factors), draw.one_of(1, 2, 2, 3))
    shape = [int(np.prod(group)) for group in groups]
    if values.size and draw.one_of(True, False):
        shape[draw.rng.integers(len(shape))] = -1
    return single(draw, values, f"--shape {commas(shape)}", values.reshape(shape), layout=layout)


@oracle("reshape-sparse")
def reshape_sparse(draw):
    return reshape(draw, layout="coo")


@oracle("transpose")
def transpose(draw):
    values = draw.values(draw.shape((1, 2, 2, 3, 4)))
    axes = draw.rng.permutation(values.ndim)
    arguments, expected = draw.one_of(("", values.T), (f"--axes {commas(axes)}", values.transpose(axes)))
    return single(draw, values, arguments, expected)
