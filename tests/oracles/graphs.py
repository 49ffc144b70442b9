import numpy as np

from oracles.base import REALS, SAME, Case, oracle, single


@oracle("self-loops")
def self_loops(draw):
    values, action = draw.values(draw.square_shape()), draw.one_of("add", "remove")
    expected = values.copy()
    np.fill_diagonal(expected, action == "add")
    return single(draw, values, action, expected, layout=SAME)


@oracle("symmetrize")
def symmetrize(draw):
    values = draw.values(draw.square_shape(), REALS, signed=False)
    combine, expected = draw.one_of(("max", np.maximum(values, values.T)), ("sum", values + values.T))
    return single(draw, values, f"--combine {combine}", expected, layout=SAME)


@oracle("subgraph")
def subgraph(draw):
    count, _ = draw.square_shape(least=1)
    graph, features, masks = draw.values((count, count)), draw.values((count, 13)), draw.values((14, count))
    nodes, (layout, stored) = draw.positions(count, distinct=True), draw.stored(graph)
    files = {"in": {"adj": stored, "features": draw.members(features), "masks": masks}, "nodes": {"x": nodes}}
    expected = {
        "adj": graph[np.ix_(nodes, nodes)],
        "features": features[nodes],
        "masks": masks[:, nodes],
        "node_ids": nodes,
    }
    return Case("in.npz --index nodes.npz", files, {"out": expected}, layouts={"adj": layout})
