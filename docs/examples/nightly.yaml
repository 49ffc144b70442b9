vars: {seed: 0}
jobs:
  shards:
    input: images.npz
    steps:
      - shuffle: ${seed}
      - shard: 4
    output: build/shards/part-{i}.npz
  scaled:
    foreach: build/shards/part-*.npz
    input: ${path}
    steps:
      - cast: {key: images, dtype: float32}
    output: build/scaled/${stem}.h5
