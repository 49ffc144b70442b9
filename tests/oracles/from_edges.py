import numpy as np

from oracles.base import Case, oracle


@oracle("from-edges")
def from_edges(draw):
    graph = draw.values(draw.square_shape())
    entries, edges = draw.one_of(("rows", np.argwhere(graph)), ("columns", np.argwhere(graph).T))
    files = {"in": {"x": edges}, "w": {"x": graph[graph != 0]}}
    return Case(f"in.npz --nodes {len(graph)} --weights w.npz --entries {entries}", files, {"out": {"x": graph}})
