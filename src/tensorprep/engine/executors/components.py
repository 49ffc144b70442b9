"""Connected components, in memory that grows with the nodes and not with the edges."""

from __future__ import annotations

import numpy as np

from tensorprep.backend.blocks import take_along
from tensorprep.engine.executors.entries import DuplicateMerger, to_canonical, to_coo
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.model.dtypes import index_dtype, is_complex
from tensorprep.model.source import Source, all_as
from tensorprep.model.tensors import Array, Coo

BYTES_PER_NODE = 40
"""Its component, before and after a merge, and one waiting edge."""
_MOST_WAITING_BLOCKS = 1000


def find_largest_component(graph: Source) -> Array:
    """Return the ascending nodes of the largest weakly connected component. Of equals, the smallest node decides."""
    if not graph.shape[0]:
        return np.zeros(0, np.int64)
    components = label_components(graph)
    first_node = np.bincount(components)[components].argmax()
    return np.flatnonzero(components == components[first_node])


def label_components(graph: Source) -> Array:
    """Return a number for each node, which those of one weakly connected component share. A zero is no edge."""
    count = graph.shape[0]
    budget().require(BYTES_PER_NODE * count, f"finding the components of {count:,} nodes")
    if _may_cancel(graph):
        graph = to_canonical(graph, DuplicateMerger(announce=False))
    components = np.arange(count, dtype=index_dtype(count))
    waiting: list[Array] = []
    for block in all_as(Coo, host_blocks(to_coo(graph))):
        ends = np.stack([take_along(components, nodes) for nodes in block.coords])
        waiting.append(ends.compress((ends[0] != ends[1]) & (block.data != 0), axis=1))
        # A merge takes time in proportion to the nodes, so it waits for about as many edges.
        if sum(each.shape[1] for each in waiting) > count // 2 or len(waiting) > _MOST_WAITING_BLOCKS:
            components, waiting = _merge_components(components, waiting), []
    return _merge_components(components, waiting)


def _may_cancel(graph: Source) -> bool:
    """Return whether duplicate entries could add up to zero. Otherwise the entries need no sort."""
    spec = graph.spec
    if spec.canonical or spec.layout in ("dense", "row_sparse"):
        return False
    return is_complex(spec.dtype) or any((block.data < 0).any() for block in host_blocks(graph))


def _merge_components(components: Array, edges: list[Array]) -> Array:
    """Return the components after joining the pairs of them that are the columns of `edges`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if not any(each.size for each in edges):
        return components
    sources, targets = np.concatenate(edges, axis=1)
    links = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(len(components),) * 2)
    return connected_components(links, directed=False)[1][components]
