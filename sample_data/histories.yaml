# From raw ratings to what SASRec trains on and is evaluated with.
steps:
  - from-table: {path: reviews.csv, columns: [user, item, time]}
  - k-core: {key: [user, item], min: 5}
  - remap-ids: {key: item, reserve: 1}                            # 0 is left for padding
  - collect: {per: user, order: time}
  - drop: time
  - negatives: {key: item, count: 100, seed: 0, as: negatives}    # none is anywhere in the user's history
  - slice: {key: item, expr: ":, -1", as: test}
  - slice: {key: item, expr: ":, -2", as: valid}
  - slice: {key: item, expr: ":, -22:-2"}                         # the 20 before those
  - pad: {key: item, to: 20, side: start}
output: out/histories.npz
