# Copies some rows of a sparse update into an embedding table.
vars:
  trainable: 0,1,2,3,4
input: {table: "graph.npz:features"}
steps:
  - from-parts:
      layout: row-sparse
      data: updates.npz:rows
      indices: updates.npz:index
      shape: [30, 8]
      as: update
  - retain: {key: update, rows: "${trainable}"}
  - index-copy: {key: table, new: ":update"}        # a row-sparse array knows its rows
  - keep: table
output: out/table.npy
