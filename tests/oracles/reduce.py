import numpy as np

from oracles.base import NUMBERS, REALS, Case, commas, oracle, single, wide, with_gaps

METHODS = ("sum", "mean", "min", "max", "count", "std", "var", "median")


@oracle("reduce")
def reduce(draw):
    method = draw.one_of(*METHODS)
    shape = draw.shape(least=0 if method in ("sum", "count") else 1)
    if draw.one_of(True, False, False, False, False):
        return draw.one_of(over_gaps, of_times)(draw, method)
    values = draw.with_nan(draw.values(shape, NUMBERS if method in ("sum", "mean", "count") else REALS))
    return draw.one_of(along_axes, along_axes, by_groups, where)(draw, method, values)


def over_gaps(draw, method):
    column = draw.column()
    expected = numpy_reduction(method, column.compressed(), 0)
    return with_gaps(column, f"{method} --axis 0", expected, exact=is_exact(method))


def of_times(draw, _):
    times = draw.times(draw.shape(least=1))
    axis, (method, fold) = draw.axis(times), draw.one_of(("min", np.fmin), ("max", np.fmax))
    return Case(f"in.npz {method} --axis {axis}", {"in": {"x": times}}, {"out": {"x": fold.reduce(times, axis)}})


def numpy_reduction(method, values, axis, ddof=0):
    if method == "count":
        return np.asarray(np.count_nonzero(values, axis), np.int64)
    if method in ("std", "var"):
        return getattr(np, method)(wide(values), axis, ddof=ddof).astype(np.mean(values).dtype)
    if method == "median":
        return np.asarray(np.median(wide(values), axis)).astype(np.mean(values).dtype)
    return getattr(np, method)(values, axis)


def along_axes(draw, method, values):
    axes = tuple(draw.rng.permutation(values.ndim)[: draw.one_of(1, 1, 2, 3)] - draw.one_of(0, values.ndim))
    ddof = draw.one_of(0, 1) * (method in ("std", "var"))
    too_few = np.prod([values.shape[axis] for axis in axes]) == ddof == 1
    expected = None if too_few else numpy_reduction(method, values, axes, ddof)
    return single(draw, values, f"{method} --axis {commas(axes)} --ddof {ddof}", expected, exact=is_exact(method))


def by_groups(draw, method, values):
    axis = draw.axis(values)
    groups = draw.rng.integers(-2, draw.one_of(0, 9), values.shape[axis])
    names = np.unique(groups)
    results = [numpy_reduction(method, values.compress(groups == name, axis), axis) for name in names]
    if not results:
        return along_axes(draw, method, values)
    layout, stored = draw.stored(values)
    files = {"in": {"x": stored}, "groups": {"x": groups}}
    expected = {"out": {"x": np.stack(results, axis), "groups": names}}
    arguments = f"in.npz {method} --axis {axis} --groups groups.npz"
    return Case(arguments, files, expected, layouts={"x": layout}, exact=is_exact(method))


def where(draw, method, values):
    axis = draw.axis(values)
    score = draw.rng.permutation(values.shape[axis]) % 3
    expected = {"out": {"x": numpy_reduction(method, values.compress(score < 2, axis), axis), "score": score}}
    files = {"in": {"x": draw.members(values), "score": score}}
    return Case(f"in.npz {method} --key x --axis {axis} --where 'score < 2'", files, expected, exact=is_exact(method))


def is_exact(method):
    return method not in ("mean", "std", "var")
