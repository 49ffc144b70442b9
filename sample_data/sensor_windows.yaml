# From readings at odd times to hourly windows that never cross from one sensor to the next.
vars: {table: readings.csv, test_from: 2024-03-04, hours: 6}
steps:
  - from-table: ${table}
  - resample: {method: mean, on: time, every: 1h, per: sensor}
  - impute: {method: previous, key: value, per: sensor}
  - split: {on: time, at: "${test_from}"}
  - normalize: {method: standardize, key: value}
  - batch: {size: "${hours}", stride: 1, per: sensor, last: discard}
output: out/sensor_windows/{split}.npz
