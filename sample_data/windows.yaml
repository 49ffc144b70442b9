# From a file for each sensor to overlapping windows of time.
vars: {files: sensors/*.npy, size: 12, stride: 4}
input: ${files}
steps:
  - concat: {stack: true}                                           # sensors x hours x readings
  - transpose: [1, 0, 2]
  - batch: {size: "${size}", stride: "${stride}", last: discard}    # windows x hours x sensors x readings
output: out/windows.npy
