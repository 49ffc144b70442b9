import numpy as np
from npz_files import spell_lists

from oracles.base import Case, oracle


@oracle("collect")
def collect(draw):
    values = draw.values(draw.shape((1,)))
    users, times = draw.rng.integers(4, size=(2, len(values)))
    order = np.argsort(times, kind="stable")
    lists = [values[order][users[order] == user] for user in np.unique(users)]
    files = {"in": {"user": users, "time": times, "x": values}}
    expected = {"out": {"user": np.unique(users), "x": spell_lists(lists)}}
    return Case("in.npz --per user --order time --key x", files, expected, layouts={"x": "list"})


@oracle("explode")
def explode(draw):
    rows = draw.values(draw.shape())
    lengths = draw.rng.choice([0, 1, 2, 9], len(rows))
    values = draw.values((lengths.sum(),))
    lists = {"format": np.array(b"list"), "data": values, "indptr": np.append(0, np.cumsum(lengths))}
    layout, stored = draw.stored(rows)
    expected = {"out": {"x": values, "rows": np.repeat(rows, lengths, axis=0)}}
    return Case("in.npz", {"in": {"x": lists, "rows": stored}}, expected, layouts={"rows": layout})
