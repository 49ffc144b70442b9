input: tenx  # a 10x folder, or an .h5 of Cell Ranger 3 or later. In an .h5ad, the symbols are var/_index
steps:
  - make-unique
  - reduce: {method: count, axis: genes, as: obs/n_genes}
  - reduce: {method: sum, axis: genes, as: obs/total_counts}
  - reduce: {method: sum, axis: genes, where: "matrix/features/name like 'MT-*'", as: obs/total_counts_mt}
  - take: {where: obs/n_genes >= 200 and obs/total_counts_mt / obs/total_counts < 0.2}
  - reduce: {method: count, axis: cells, as: var/n_cells}
  - take: {where: var/n_cells >= 3}
  - normalize: {method: sum, axis: genes, target: median}
  - map: log1p
  - variable-genes: {top: 2000}
  - pca: {components: 50, where: var/highly_variable}
  - neighbors: {k: 14}
output: out/single_cell.h5ad
