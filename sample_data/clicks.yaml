# From click logs to what DLRM takes: a matrix of logged counts, and one of ids.
vars: {logs: "clicks/day_*.tsv", test_rows: 50, min_count: 3}
steps:
  - from-table: {path: "${logs}", types: {"C*": str}}
  - split: {counts: [-1, "${test_rows}"]}
  - impute: {method: constant, value: 0, key: "I*"}
  - column-stack: {key: "I*", as: dense, dtype: float32}
  - map: {function: log1p, key: dense}
  - remap-ids: {key: "C*", min-count: "${min_count}", reserve: 1, unknown: 0}
  - column-stack: {key: "C*", as: ids, dtype: int32}
output: out/clicks/{split}.npz
