import numpy as np

from oracles.base import Case, oracle


@oracle("join")
def join(draw):
    data = draw.values(draw.shape(least=1))
    ids = draw.rng.permutation(len(data)) * 3
    rows = draw.positions(len(data))
    dtype = draw.one_of("int64", "uint8", "U4", "float32")
    known = ids[rows].astype(dtype)
    side = {"id": ids, "data": draw.members(data)}
    expected = {"out": {"key": known, "data": data[rows]}}
    if draw.one_of(False, True):
        return Case("in.npz side.npz --on key=id", {"in": {"key": known}, "side": side}, expected)
    files = {"in": {"key": np.append(np.ones(1, int).astype(dtype), known)}, "side": side}
    unknown = draw.one_of("drop", "drop", "error")
    return Case(f"in.npz side.npz --on key=id --unknown {unknown}", files, expected if unknown == "drop" else None)
