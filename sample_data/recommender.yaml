# From a table of ratings to train and test matrices of one shape, and the graph that LightGCN trains on.
vars: {table: ratings.csv, core: 10}
jobs:
  split:
    steps:
      - from-table: ${table}
      - k-core: {key: [user, item], min: "${core}"}
      - remap-ids: {key: [user, item]}
      - save: out/recommender/ids.npz                       # user_ids and item_ids lead back to the raw ids
      - split: {per: user, order: time, counts: [-1, 1]}    # each user's last rating is the test
      - from-edges: {key: [user, item, rating], bipartite: true, as: ratings}
      - keep: ratings
      - to-csr
    output: out/recommender/{split}.npz
  graph:
    input: out/recommender/train.npz
    steps:
      - map: binarize
      - cast: float32
      - symmetrize: {bipartite: true}
      - normalize: symmetric
    output: out/recommender/adjacency.npz
