import numpy as np

from oracles.base import Case, Table, oracle


@oracle("split")
def split(draw):
    return draw.one_of(split_rows, split_entries)(draw)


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
