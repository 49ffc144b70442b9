# From (user, item, time) events to CSR shards with a row for each user, split by time.
vars: {days: 28, first_test_day: 21}
input: events.npz
steps:
  - remap-ids: {key: [user, item]}
  - save: out/recommender/events.npz    # user_ids and item_ids lead back to the raw ids
  - from-parts:
      layout: coo
      indices: [":user", ":time", ":item"]
      shape: -1,${days},-1
      as: clicks
  - keep: clicks
  - split: {by: entries, axis: 1, at: "${first_test_day}"}
  - reshape: keep,-1                    # the column is day * items + item
  - to-csr
  - shard: 3
output: out/recommender/{split}-{i}.npz
