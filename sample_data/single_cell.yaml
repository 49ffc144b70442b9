# From raw counts to scaled, highly variable genes; then pseudobulk counts, and a file for each sample.
vars: {counts: raw_counts.h5ad, min_genes: 15, max_mito: 0.2, min_cells: 3, top_genes: 30}
jobs:
  cells:
    input: ${counts}
    steps:
      - reduce: {method: count, axis: genes, as: obs/n_genes}
      - reduce: {method: sum, axis: genes, as: obs/total}
      - reduce: {method: sum, axis: genes, where: "var/_index like 'MT-*'", as: obs/mito}
      - compute: obs/mito = obs/mito / obs/total
      - take: {where: "obs/n_genes >= ${min_genes} and obs/mito < ${max_mito}"}
      - reduce: {method: count, axis: cells, as: var/n_cells}
      - take: {where: "var/n_cells >= ${min_cells}"}
      - save: out/single_cell/filtered.h5ad
      - compute: layers/counts = X
      - normalize: {method: sum, target: median}
      - map: log1p
      - reduce: {method: mean, axis: cells, as: var/mean}
      - reduce: {method: var, axis: cells, ddof: 1, as: var/variance}
      - compute: var/dispersion = var/variance / var/mean
      - take: {top: "${top_genes}", on: var/dispersion}
      - to-dense
      - normalize: {method: standardize, ddof: 1}
    output: out/single_cell/scaled.h5ad
  pseudobulk:
    input: out/single_cell/filtered.h5ad
    steps:
      - reduce: {method: sum, groups: obs/sample}
    output: out/single_cell/pseudobulk.h5ad
  samples:
    input: out/single_cell/scaled.h5ad
    steps:
      - split: {groups: obs/sample}
    output: out/single_cell/samples/{group}.h5ad
