import numpy as np

from oracles.base import Table, oracle, single


@oracle("batch")
def batch(draw):
    return draw.one_of(batches, batches, windows, stacked_windows, grouped_windows)(draw)


def window_rows(draw, groups, lasts):
    """Return the options of some windows, their size, and the rows of each, given the group of each row."""
    size, stride, last = draw.one_of(1, 2, 3, 5), draw.one_of(1, 2, 4), draw.one_of(*lasts)
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    found = [rows[window] for rows in members for window in cut(len(rows), size, stride, last)]
    return f"--size {size} --stride {stride} --last {last}", size, found


def cut(length, size, stride, last):
    found = []
    for start in range(0, length, stride):
        rows = np.arange(start, start + size)
        if rows[-1] < length or last != "discard":
            found.append(rows % length if last == "pad" else rows[rows < length])
        if rows[-1] >= length - 1:
            break
    return found


def grouped_windows(draw):
    values = draw.values(draw.shape())
    groups = draw.rng.integers(0, 3, len(values))
    arguments, size, rows = window_rows(draw, groups, ("pad", "discard"))
    return single(draw, values, f"{arguments} --per g.npz", values[np.array(rows, int).reshape(-1, size)], g=groups)


def windows(draw):
    table = Table(draw)
    arguments, _, rows = window_rows(draw, np.zeros(table.length), ("keep", "pad", "discard"))
    return table.case(arguments, {f"out{i}": each for i, each in enumerate(rows)}, "out{i}")


def stacked_windows(draw):
    values = draw.values(draw.shape())
    arguments, size, rows = window_rows(draw, np.zeros(len(values)), ("pad", "discard"))
    return single(draw, values, arguments, values[np.array(rows, int).reshape(-1, size)])


def batches(draw):
    table = Table(draw)
    size, epochs, last = draw.one_of(1, 2, 5), draw.one_of(1, 3), draw.one_of("keep", "pad", "discard", "roll-over")
    expected, carried = {}, []
    for epoch in range(epochs):
        rows = carried + list(range(table.length))
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        short = batches.pop() if len(rows) % size else []
        if last == "roll-over":
            carried = short
        elif short and last == "keep":
            batches.append(short)
        elif short and last == "pad":
            batches.append((short + rows * size)[:size])
        expected |= {f"out{epoch}-{i}": batch for i, batch in enumerate(batches)}
    return table.case(f"--size {size} --last {last} --epochs {epochs}", expected, "out{epoch}-{i}")
