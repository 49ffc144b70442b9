import numpy as np

from oracles.base import NUMBERS, REALS, SAME, fractional, oracle, single, wide


@oracle("normalize")
def normalize(draw):
    return draw.one_of(to_norm, to_norm, by_degrees, standardize, standardize)(draw)


def to_norm(draw):
    method, order = draw.one_of(("l1", 1), ("l2", 2), ("sum", 1))
    values = draw.values(draw.shape(least=1), REALS if method == "sum" else NUMBERS, signed=method != "sum")
    axis = draw.axis(values)
    norms = np.linalg.norm(wide(values), order, axis, keepdims=True)
    expected = (4 * wide(values) / np.where(norms == 0, 1, norms)).astype(fractional(values.dtype))
    return single(draw, values, f"{method} --axis {axis} --target 4", expected, layout=SAME, exact=False)


def by_degrees(draw):
    values = draw.values(draw.square_shape(), REALS, signed=False)
    factors = np.array([degree**-0.5 if degree else 0 for degree in wide(values).sum(axis=1)])
    expected = (factors[:, None] * wide(values) * factors).astype(fractional(values.dtype))
    return single(draw, values, "symmetric", expected, exact=False)


def standardize(draw):
    values, keep_mean = draw.values(draw.shape(least=1), REALS), draw.one_of(False, True)
    x, axis = wide(values), draw.axis(values)
    mean, std = 0 if keep_mean else x.mean(axis, keepdims=True), x.std(axis, keepdims=True)
    expected = ((x - mean) / np.where(std == 0, 1, std)).astype(fractional(values.dtype))
    arguments = f"standardize --axis {axis} {'--keep-mean' if keep_mean else ''}"
    return single(draw, values, arguments, expected, layout=SAME, exact=False, dense_only=not keep_mean)
