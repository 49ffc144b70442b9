# Ratings as numbered pairs, with a row of features for each user.
vars: {ratings: ratings.csv, users: users.csv, test_from: 2024-04-01}
steps:
  - from-table: ${ratings}
  - remap-ids: {key: [user, item]}
  - join: {table: "${users}", on: user_ids=id}
  - split: {on: time, at: "${test_from}"}
  - impute: {method: median, key: age}
  - one-hot: {key: plan}
  - column-stack: {key: [age, plan], as: user_features, dtype: float32}
output: out/side_features/{split}.npz
