import numpy as np

from oracles.base import REALS, SAME, Table, oracle, single


@oracle("take")
def take(draw):
    return draw.one_of(take_by_index, take_by_label, take_top)(draw)


def take_by_index(draw):
    values = draw.values(draw.shape())
    axis = draw.axis(values)
    index = draw.positions(values.shape[axis]) - draw.one_of(0, values.shape[axis])
    return single(draw, values, f"--index index.npz --axis {axis}", values.take(index, axis), layout=SAME, index=index)


def take_by_label(draw):
    table = Table(draw)
    wanted = table.labels > 2**40
    arguments = draw.one_of("--mask mask.npz", f"--where 'labels > {2**40}'", "--names names.npz --among :text")
    return table.case(arguments, {"out": wanted}, mask=wanted.astype(np.uint8), names=table.text[wanted])


def take_top(draw):
    values, count = draw.values(draw.shape()), draw.one_of(1, 2, 5)
    axis = draw.axis(values)
    score = draw.values((values.shape[axis],), REALS)
    top = np.sort(np.argsort(-score.astype(float), kind="stable")[:count])
    arguments = f"--top {count} --on score.npz --axis {axis}"
    return single(draw, values, arguments, values.take(top, axis), layout=SAME, score=score)


@oracle("shuffle")
def shuffle(draw):
    table, seed = Table(draw), draw.rng.integers(100)
    return table.case(f"--seed {seed}", {"out": np.random.RandomState(seed).permutation(table.length)})


@oracle("shard")
def shard(draw):
    table, count = Table(draw), draw.one_of(1, 2, 3, 10)
    shards = np.array_split(np.arange(table.length), count)
    return table.case(f"--count {count}", {f"out{i}": rows for i, rows in enumerate(shards)}, "out{i}")
