# The four core ops on a sparse matrix: tensorprep run demo.yaml --set rows=10
vars: {rows: 20}
input: ratings.npz                  # COO, 30 x 40
steps:
  - reshape-sparse: [-1, 8]         # 150 x 8
  - index-copy: {index: "updates.npz:index", new: "updates.npz:rows"}
  - slice: "0:${rows}"
  - to-csr
output: out/demo.npz
