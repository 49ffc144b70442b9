# From an edge list to the normalised adjacency matrix and the features of a subgraph.
vars:
  nodes: 0,1,2,3,4,7,9,12,15,21,29
input: graph.npz
steps:
  - from-edges: {key: edges}        # a node for each row of the features
  - rename: edges=adj
  - to-csr: {key: adj}
  - symmetrize
  - self-loops: add
  - normalize: {key: adj, method: symmetric}
  - subgraph: ${nodes}              # features and labels follow; node_ids holds the old ids
  - load: {updates: updates.npz}
  - remap-ids: {key: updates/index, using: ":node_ids"}
  - index-copy: {key: features, index: ":updates/index", new: ":updates/rows"}
  - drop: updates
output: out/graph.npz
