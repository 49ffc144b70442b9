"""The draws are written out in plain Python, which also holds a seed to the same result in every release."""

import numpy as np

from oracles.base import Case, oracle


def splitmix(seed, number):
    bits = (seed + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def shuffled_start(items, size, seed):
    for step in range(size):
        other = step + splitmix(seed, step) % (len(items) - step)
        items[step], items[other] = items[other], items[step]
    return items[:size]


def draw_columns(seen, size, seed):
    free = [np.flatnonzero(~row).tolist() for row in seen]
    if any(len(each) < size for each in free):
        return None
    rows = [shuffled_start(each, size, splitmix(seed, row)) for row, each in enumerate(free)]
    return np.array(rows, np.int64).reshape(len(seen), size)


def draw_pairs(seen, size, seed, kind):
    nodes = len(seen)
    if kind == "bipartite":
        pairs = list(np.ndindex(seen.shape))
    else:
        pairs = [(node, (node + distance) % nodes) for distance in range(1, nodes) for node in range(nodes)]
    if kind == "undirected":
        pairs, seen = pairs[: len(pairs) // 2], seen | seen.T
    free, drawn = [cell for cell, pair in enumerate(pairs) if not seen[pair]], {}
    if len(free) < size:
        return None
    number = 0
    while len(drawn) < size:
        cell = free[splitmix(splitmix(seed, 0), number) % len(free)]
        drawn[cell] = pairs[cell][:: -1 if kind == "undirected" and splitmix(splitmix(seed, 1), cell) % 2 else 1]
        number += 1
    return np.array(list(drawn.values())).T


@oracle("negatives")
def negatives(draw):
    kind = draw.one_of(None, None, None, "bipartite", "directed", "undirected")
    shape = draw.square_shape() if kind in ("directed", "undirected") else draw.shape((2,))
    if kind == "bipartite" and 2 in shape:  # a dense array of that shape may be an edge list
        shape = (3, 4)
    matrices = {name: draw.values(shape) * (draw.rng.random(shape) < 0.3) for name in ["in", "a", "b"]}
    # Other integers in a dense matrix may be ids.
    matrices = {
        name: (each != 0).astype(each.dtype) if each.dtype.kind in "iu" else each for name, each in matrices.items()
    }
    excluded = ["a", "b"][: draw.one_of(0, 0, 1, 2)]
    seen = np.any([matrices[name] != 0 for name in ["in", *excluded]], axis=0)
    size, seed = draw.one_of(1, 2, 3, 5), draw.one_of(0, 7, 2**32 - 1)
    expected = draw_pairs(seen, size, seed, kind) if kind else draw_columns(seen, size, seed)
    options = [f"--exclude {name}.npz" for name in excluded] + [f"--pairs --{kind}"] * bool(kind)
    files = {name: {"x": draw.members(values)} for name, values in matrices.items()}
    arguments = f"in.npz --count {size} --seed {seed} {' '.join(options)}"
    return Case(arguments, files, None if expected is None else {"out": {"x": expected}})
