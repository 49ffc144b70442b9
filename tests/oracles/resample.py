import numpy as np

from oracles.base import REALS, Case, oracle


@oracle("resample")
def resample(draw):
    values, method = draw.values(draw.shape(), REALS), draw.one_of("sum", "count", "mean", "first", "last", "max")
    if method in ("first", "last", "max"):
        values = values.astype(np.float32)
    every, times = draw.one_of(1, 2, 5), draw.rng.integers(-6, 7, len(values))
    numbers, order = times // every, np.argsort(times, kind="stable")
    span = np.arange(numbers.min(), numbers.max() + 1) if len(times) else numbers
    statistic = {
        "sum": lambda rows: rows.sum(axis=0),
        "count": len,
        "mean": lambda rows: rows.mean(axis=0),
        "first": lambda rows: rows[0],
        "last": lambda rows: rows[-1],
        "max": lambda rows: rows.max(axis=0),
    }[method]
    dtype = np.asarray(statistic(np.zeros((1, 1), values.dtype))).dtype
    expected = np.full((len(span), *values.shape[1:]), 0 if method in ("sum", "count") else np.nan, dtype)
    for number in np.unique(numbers):
        expected[number - span[0]] = statistic(values[order][numbers[order] == number])
    files = {"in": {"time": times, "x": draw.members(values)}}
    arguments = f"in.npz {method} --on time --every {every}"
    return Case(arguments, files, {"out": {"time": span * every, "x": expected}}, exact=method != "mean")
