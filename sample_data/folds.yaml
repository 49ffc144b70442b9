# From a plain table to a feature matrix for each of five folds.
vars: {table: patients.csv, folds: 5}
steps:
  - from-table: {path: "${table}", na: "?"}
  - split: {folds: "${folds}", stratify: recovered, seed: 0}
  - impute: {method: median, key: age}
  - impute: {method: mode, key: ward}
  - normalize: {method: standardize, key: age}
  - bin: {key: dose, quantiles: 4}
  - one-hot: {key: ward}
  - column-stack: {key: [age, dose, ward], dtype: float32}
output: out/folds/{fold}-{split}.npz
