from fractions import Fraction

import numpy as np

from oracles.base import REALS, Case, fractional, oracle


def nearest(rows, queries, k, metric):
    """Return ids and distances by exact arithmetic. Without queries, each row is one, and is not its own neighbour."""
    base = [[Fraction(value) for value in row] for row in rows.astype(object).tolist()]
    asked = base if queries is None else [[Fraction(value) for value in row] for row in queries.tolist()]
    ids, distances = np.zeros((len(asked), k), np.int64), np.zeros((len(asked), k))
    for number, query in enumerate(asked):
        pairs = [(*_measure(query, row, metric), i) for i, row in enumerate(base) if queries is not None or i != number]
        best = sorted(pairs, key=lambda pair: (pair[0], pair[2]))[:k]
        ids[number], distances[number] = [pair[2] for pair in best], [pair[1]() for pair in best]
    return ids, distances


def _measure(query, row, metric):
    """Return what the pair is ordered by, and a function for what is reported."""
    if metric == "l2":
        square = sum((a - b) ** 2 for a, b in zip(query, row, strict=True))
        return square, lambda: _root(square)
    product = sum(a * b for a, b in zip(query, row, strict=True))
    if metric == "dot":
        return -product, lambda: float(product)
    signed = product * abs(product) / (sum(a * a for a in query) * sum(b * b for b in row))
    return -signed, lambda: 1 - np.copysign(_root(abs(signed)), float(signed))


def _root(fraction):
    half = (fraction.numerator.bit_length() - fraction.denominator.bit_length()) // 2
    return np.ldexp(float(fraction / Fraction(4) ** half) ** 0.5, half)


@oracle("neighbors")
def neighbors(draw):
    rows, metric = draw.values(draw.shape((2,), least=1), REALS), draw.one_of("l2", "l2", "cosine", "dot")
    queries = draw.one_of(None, draw.values((draw.one_of(0, 1, 7), rows.shape[1]), REALS))
    k, files = draw.one_of(1, 1, 2, 5), {"in": {"x": draw.members(rows)}}
    arguments = f"in.npz --k {k} --metric {metric}"
    if queries is not None:
        arguments, files = f"{arguments} --queries q.npz", files | {"q": {"x": draw.members(queries)}}
    has_zeros = not all(each.any(axis=1).all() for each in (rows, queries) if each is not None)
    if k > len(rows) - (queries is None) or (metric == "cosine" and has_zeros):
        return Case(arguments, files, None)
    ids, distances = nearest(rows, queries, k, metric)
    distances = distances.astype(np.promote_types(fractional(rows.dtype), np.float32))
    return Case(arguments, files, {"out": {"neighbors": ids, "distances": distances}}, exact=False)
