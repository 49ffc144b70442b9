import numpy as np

from oracles.base import Case, oracle


@oracle("remap-ids")
def remap_ids(draw):
    ids = draw.values(draw.shape(), ("int16", "uint64", "int64", "float64"))
    ids = draw.one_of(ids, ids.astype("U5"), ids.astype("S5"))
    known, numbers = np.unique(ids, return_inverse=True)
    return Case("in.npz", {"in": {"x": ids}}, {"out": {"x": numbers.reshape(ids.shape), "x_ids": known}})
