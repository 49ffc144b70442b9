# From an edge list and node features to what a GCN, SGC or link predictor trains on.
vars: {graph: graph.npz, splits: node_splits.npz}
jobs:
  connected:
    input: ["${graph}", "${splits}"]
    steps:
      - from-edges: {key: edges}                      # a node for each row of the features
      - rename: edges=adj
      - symmetrize
      - self-loops: remove
      - subgraph: {largest-component: true, ids: "*_idx"}
    output: out/graph/connected.npz
  nodes:
    input: out/graph/connected.npz
    steps:
      - self-loops: add
      - normalize: {key: adj, method: symmetric}
      - matmul: {key: features, left: adj, repeat: 3, as: propagated}
      - to-edges: {as: edge_index, weights: edge_weight}
      - drop: adj
    output: out/graph/nodes.npz
  links:
    input: out/graph/connected.npz:adj
    steps:
      - split: {by: entries, undirected: true, fractions: [0.8, 0.1, 0.1], seed: 0}
      - to-edges
    output: out/graph/links-{split}.npy
  negatives:
    input: out/graph/connected.npz:adj
    steps:
      - negatives: {pairs: true, seed: 0}             # as many absent edges as there are edges, in random order
      - split: {axis: edges, fractions: [0.8, 0.1, 0.1]}
    output: out/graph/negatives-{split}.npy
