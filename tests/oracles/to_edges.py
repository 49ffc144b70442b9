import numpy as np

from oracles.base import Case, oracle


@oracle("to-edges")
def to_edges(draw):
    graph = draw.values(draw.shape((2,)))
    expected = {"x": np.argwhere(graph).T, "w": graph[graph != 0]}
    return Case("in.npz --weights w", {"in": {"x": draw.members(graph)}}, {"out": expected})
