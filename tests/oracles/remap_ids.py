import numpy as np

from oracles.base import Case, oracle


@oracle("remap-ids")
def remap_ids(draw):
    ids = draw.values(draw.shape(), ("int16", "uint64", "int64", "float64"))
    ids = draw.one_of(ids, ids.astype("U5"), ids.astype("S5"))
    if ids.ndim and draw.one_of(False, True):
        return remap_by_given_map(draw, ids)
    known, numbers = np.unique(ids, return_inverse=True)
    return Case("in.npz", {"in": {"x": ids}}, {"out": {"x": numbers.reshape(ids.shape), "x_ids": known}})


def remap_by_given_map(draw, ids):
    known, unknown = draw.rng.permutation(np.unique(ids))[1:], draw.one_of("drop", -1, 99)
    number_of = {value: number for number, value in enumerate(known.tolist())}
    numbers = np.array([number_of.get(value, -1) for value in ids.ravel().tolist()], np.int64).reshape(ids.shape)
    if unknown != "drop":
        expected = {"out": {"x": np.where(numbers < 0, unknown, numbers)}}
    elif ids.ndim == 2 and len(ids) == 2 != ids.shape[1]:
        expected = None
    else:
        expected = {"out": {"x": numbers[[(row >= 0).all() for row in numbers]]}}
    return Case(f"in.npz --using map.npz --unknown {unknown}", {"in": {"x": ids}, "map": {"x": known}}, expected)
