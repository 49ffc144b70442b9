# The counts of each sample's good cells: summed, and in a file of their own.
vars: {counts: raw_counts.h5ad, min_genes: 15}
jobs:
  cells:
    input: ${counts}
    steps:
      - reduce: {method: count, axis: genes, as: obs/n_genes}
      - take: {where: "obs/n_genes >= ${min_genes}"}
    output: out/pseudobulk/cells.h5ad
  sums:
    input: out/pseudobulk/cells.h5ad
    steps:
      - reduce: {method: sum, groups: obs/sample}
    output: out/pseudobulk/sums.h5ad
  samples:
    input: out/pseudobulk/cells.h5ad
    steps:
      - split: {groups: obs/sample}
    output: out/pseudobulk/samples/{group}.h5ad
