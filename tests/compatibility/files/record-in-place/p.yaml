jobs:
  whole:
    input: whole.npy
    steps: [compute: x = x * 2]
    output: whole.npy
  each:
    foreach: [part-0.npy, part-1.npy]
    input: ${path}
    steps: [compute: x = x * 2]
    output: ${path}
  key:
    input: both.npz:x
    steps: [compute: x = x * 2]
    output: both.npz:x
  other-key:
    steps: [from-table: table.csv]
    output: both.npz:table
  order:
    steps: [from-table: order.csv]
    output: order.npz
  with-operand:
    input: rolled.npy
    steps: [take: {index: "order.npz:position"}]
    output: rolled.npy
