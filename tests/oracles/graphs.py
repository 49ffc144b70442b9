import numpy as np
from scipy.sparse.csgraph import connected_components

from oracles.base import REALS, SAME, Case, oracle, single


@oracle("self-loops")
def self_loops(draw):
    values, action = draw.values(draw.square_shape()), draw.one_of("add", "remove")
    expected = values.copy()
    np.fill_diagonal(expected, action == "add")
    return single(draw, values, action, expected, layout=SAME)


@oracle("symmetrize")
def symmetrize(draw):
    if draw.one_of(True, False, False):
        values = draw.values(draw.shape((2,)))
        before, after = (np.zeros((size, size), values.dtype) for size in values.shape)
        return single(draw, values, "--bipartite", np.block([[before, values], [values.T, after]]), layout=SAME)
    values = draw.values(draw.square_shape(), REALS, signed=False)
    combine, expected = draw.one_of(("max", np.maximum(values, values.T)), ("sum", values + values.T))
    return single(draw, values, f"--combine {combine}", expected, layout=SAME)


@oracle("subgraph")
def subgraph(draw):
    count, _ = draw.square_shape(least=1)
    graph, features, masks = draw.values((count, count)), draw.values((count, 13)), draw.values((14, count))
    nodes, (layout, stored) = draw.positions(count, distinct=True), draw.stored(graph)
    if len(stored.get("data", ())) == len(masks):  # a row for each entry would make them edge attributes
        masks = np.vstack([masks, masks])
    choice, ids = "--index nodes.npz", draw.positions(count).astype(np.int32)
    if draw.one_of(True, False):
        components = connected_components(graph != 0, connection="weak")[1]
        groups = [np.flatnonzero(components == each) for each in components]
        choice, nodes = "--largest-component", max(groups, key=len)
    files = {
        "in": {"adj": stored, "ids": ids, "features": draw.members(features), "masks": masks},
        "nodes": {"x": nodes},
    }
    expected = {
        "adj": graph[np.ix_(nodes, nodes)],
        "features": features[nodes],
        "masks": masks[:, nodes],
        "node_ids": nodes,
        "ids": np.int32([list(nodes).index(node) for node in ids if node in nodes]),
    }
    return Case(f"in.npz {choice} --ids ids", files, {"out": expected}, layouts={"adj": layout})
