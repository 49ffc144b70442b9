# From uint8 NHWC images to standardized NCHW floats, with one-hot labels.
vars: {photos: photos.npz, side: 8, classes: 3}
input: ${photos}
steps:
  - split: {fractions: [0.75, 0.25], seed: 0}
  - pad: {key: images, axis: [1, 2], to: "${side},${side}", center: true}
  - normalize: {key: images, method: standardize, axis: [0, 1, 2], fit: train}
  - transpose: {key: images, axes: [0, 3, 1, 2]}
  - one-hot: {key: labels, classes: "${classes}"}
output: out/images/{split}.npz
