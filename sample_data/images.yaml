# From labelled images to shuffled batches, with each class in proportion in both splits.
vars: {seed: 0}
input: images.npz
steps:
  - slice: "0:80"                                   # the first 80 rows of every array
  - slice: {key: images, expr: ":, None, 1:7, 1:7"} # add a channel axis, crop the border
  - shuffle: ${seed}
  - split: {fractions: [0.75, 0.25], stratify: ":labels"}
  - batch: 16
output: out/images/{split}-{i:02d}.npz
