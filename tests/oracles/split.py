import numpy as np

from oracles.base import Case, Table, oracle


@oracle("split")
def split(draw):
    return draw.one_of(split_rows, split_entries, split_per_group, split_into_groups, split_undirected)(draw)


def split_rows(draw):
    table = Table(draw)
    order, count = np.random.RandomState(3).permutation(table.length), table.length // 3
    parts = {"train": np.sort(order[:count]), "test": np.sort(order[count:])}
    return table.case(f"--counts {count},-1 --seed 3", parts, "{split}")


def split_entries(draw):
    values = draw.values(draw.shape())
    axis, (layout, stored) = draw.axis(values), draw.stored(values)
    early = np.indices(values.shape)[axis] < 2
    expected = {"train": {"x": values * early}, "test": {"x": values * ~early}}
    return Case(f"in.npz --by entries --at 2 --axis {axis}", {"in": {"x": stored}}, expected, "{split}", {"x": layout})


def split_per_group(draw):
    table = Table(draw)
    time, last = draw.rng.integers(-2, 2, table.length), np.zeros(table.length, bool)
    for label in set(table.labels):
        rows = np.flatnonzero(table.labels == label)
        last[max(rows, key=lambda row: (time[row], row))] = len(rows) > 1
    arguments = "--per :labels --order time.npz --counts -1,1"
    return table.case(arguments, {"train": ~last, "test": last}, "{split}", time=time)


def split_into_groups(draw):
    table = Table(draw)
    return table.case("--groups :labels", {f"g{each}": table.labels == each for each in table.labels}, "g{group}")


def split_undirected(draw):
    values = draw.values(draw.square_shape())
    layout, stored = draw.stored(values, ["dense", "row_sparse"])
    pairs = sorted({(min(edge), max(edge)) for edge in np.argwhere(values).tolist()})
    count, first = len(pairs) // 2, np.zeros(values.shape, bool)
    for number in np.random.RandomState(1).permutation(len(pairs))[:count]:
        first[pairs[number]] = first[pairs[number][::-1]] = True
    expected = {"train": {"x": values * first}, "test": {"x": values * ~first}}
    arguments = f"in.npz --by entries --undirected --counts {count},-1 --seed 1"
    return Case(arguments, {"in": {"x": stored}}, expected, "{split}", {"x": layout})
