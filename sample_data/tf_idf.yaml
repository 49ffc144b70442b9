# TF-IDF whose weights come from the training documents alone.
vars: {counts: documents.npz}
input: ${counts}
steps:
  - split: {fractions: [0.8, 0.2], seed: 0}
  - normalize: {method: idf, fit: train}
  - normalize: l2
output: out/tf_idf/{split}.npz
