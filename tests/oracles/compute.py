import numpy as np

from oracles.base import FLOATS, INTEGERS, REALS, SAME, Case, oracle, single


@oracle("compute")
def compute(draw):
    return draw.one_of(with_scalars, with_vectors, with_vectors, with_arrays, with_integers, with_groups)(draw)


def with_scalars(draw):
    x = draw.values(draw.shape(), FLOATS)
    text, result, fills_zeros = draw.one_of(
        ("x", x, False),
        ("-x**2 / 4", -(x**2) / 4, False),
        ("sqrt(abs(x)) + x % 3", np.sqrt(abs(x)) + x % 3, False),
        ("where(x > 2 or x in [-1, -3], x // 2, 0)", np.where((x > 2) | np.isin(x, [-1, -3]), x // 2, 0), False),
        ("1 < x <= 4", (x > 1) & (x <= 4), False),
        ("exp(x)", np.exp(x), True),
        ("not x > 2", ~(x > 2), True),
    )
    return single(draw, x, f"'x = {text}'", result, layout=SAME, exact=False, dense_only=fills_zeros)


def with_vectors(draw):
    x = draw.values(draw.shape((2, 2, 3)), REALS)
    rows, last = (draw.rng.integers(1, 5, size).astype("float32") for size in (len(x), x.shape[-1]))
    column = rows.reshape(-1, *[1] * (x.ndim - 1))
    subscript = ", None" * (x.ndim - 1)
    text, result = draw.one_of(("x * last", x * last), (f"x / rows[:{subscript}] * last", x / column * last))
    arguments = f"'x = {text}' --with rows=rows.npz --with last=last.npz"
    return single(draw, x, arguments, result, layout=SAME, exact=False, rows=rows, last=last)


def with_groups(draw):
    x = draw.values(draw.shape(), FLOATS)
    groups, sums, peaks = draw.rng.integers(0, 3, len(x)), np.empty_like(x), np.empty_like(x)
    for own in (groups == each for each in np.unique(groups)):
        sums[own], peaks[own] = x[own].cumsum(axis=0), x[own].max(axis=0)
    text, result = draw.one_of(("cumsum(x)", sums), ("x - max(x)", x - peaks))
    arguments = f"'x = {text}' --per groups.npz"
    return single(draw, x, arguments, result, layout=SAME, exact=False, dense_only=True, groups=groups)


def with_arrays(draw):
    shape = draw.shape()
    a, b = draw.values(shape, FLOATS), draw.values(shape, REALS)
    (layout, stored_a), (other, stored_b) = draw.stored(a), draw.stored(b)
    choices = [("a * b", a * b)]
    if (layout == "dense") == (other == "dense"):
        choices += [("a - b", a - b), ("maximum(a, b)", np.maximum(a, b)), ("a != b", a != b)]
    text, result = draw.one_of(*choices)
    files, expected = {"in": {"a": stored_a, "b": stored_b}}, {"out": {"a": a, "b": b, "c": result}}
    return Case(f"in.npz 'c = {text}'", files, expected, layouts={"c": other if layout == "dense" else layout})


def with_integers(draw):
    x = draw.values(draw.shape(), INTEGERS)
    limits, exact = np.iinfo(x.dtype), x.astype(object)
    factor = limits.max // draw.one_of(3, 7)
    text, result = draw.one_of((f"x * {factor}", exact * factor), ("-x", -exact), ("x ** 3", exact**3))
    fits = all(limits.min <= value <= limits.max for value in result.flat)
    return single(draw, x, f"'x = {text}'", result.astype(x.dtype) if fits else None, layout=SAME)
