# From raw counts to log-normalised float32 CSR, without the nearly empty cells.
vars: {min_counts: 10}
input: cells.h5ad
steps:
  - reduce: {method: sum, axis: genes, as: obs/total_counts}
  - take: {where: "obs/total_counts >= ${min_counts}"}
  - normalize: {method: sum, target: 1e4}
  - map: log1p
  - cast: float32
  - to-csr
output: out/cells.h5ad
