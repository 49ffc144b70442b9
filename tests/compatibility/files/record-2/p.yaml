input: in.npy
steps: [slice: "1:"]
output: result.npy
