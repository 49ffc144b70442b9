from fractions import Fraction

import numpy as np

from oracles.base import REALS, Case, fractional, oracle


def nearest(rows, queries, k, metric):
    """Return ids and distances by exact arithmetic. Without queries, each row is one, and is not its own neighbour."""
    asked = rows if queries is None else queries
    exact = np.array([Fraction(value) for each in (rows, asked) for value in each.ravel().tolist()])
    unit = max(value.denominator for value in exact)
    whole = np.array([int(value * unit) for value in exact], object).reshape(-1, rows.shape[1])
    squares, count = (whole * whole).sum(axis=1), len(rows)
    ids, distances = np.zeros((len(asked), k), np.int64), np.zeros((len(asked), k))
    for number, products in enumerate(whole[count:] @ whole[:count].T):
        own, theirs = squares[count + number], squares[:count]
        if metric == "cosine":
            keys = list(map(Fraction, -products * abs(products), own * theirs))
        else:
            keys = own + theirs - 2 * products if metric == "l2" else -products
        others = [row for row in range(count) if queries is not None or row != number]
        ids[number] = sorted(others, key=keys.__getitem__)[:k]
        distances[number] = [_report(keys[row], unit, metric) for row in ids[number]]
    return ids, distances


def _report(key, unit, metric):
    if metric == "cosine":
        return 1 + np.copysign(_root(abs(key)), float(key))
    return _root(Fraction(key, unit**2)) if metric == "l2" else float(Fraction(-key, unit**2))


def _root(fraction):
    half = (fraction.numerator.bit_length() - fraction.denominator.bit_length()) // 2
    return np.ldexp(float(fraction / Fraction(4) ** half) ** 0.5, half)


@oracle("neighbors")
def neighbors(draw):
    rows, metric = draw.values(draw.shape((2,), least=1), REALS), draw.one_of("l2", "l2", "cosine", "dot")
    queries = draw.one_of(None, draw.values((draw.one_of(0, 1, 7), rows.shape[1]), REALS))
    k, files = draw.one_of(1, 1, 2, 5), {"in": {"x": draw.one_of(rows, draw.members(rows))}}
    arguments = f"in.npz --k {k} --metric {metric}"
    if queries is not None:
        arguments, files = f"{arguments} --queries q.npz", files | {"q": {"x": draw.members(queries)}}
    has_zeros = not all(each.any(axis=1).all() for each in (rows, queries) if each is not None)
    if k > len(rows) - (queries is None) or (metric == "cosine" and has_zeros):
        return Case(arguments, files, None)
    ids, distances = nearest(rows, queries, k, metric)
    distances = distances.astype(np.promote_types(fractional(rows.dtype), np.float32))
    return Case(arguments, files, {"out": {"neighbors": ids, "distances": distances}}, exact=False)
