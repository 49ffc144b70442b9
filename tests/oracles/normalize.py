import numpy as np

from oracles.base import NUMBERS, REALS, SAME, commas, fractional, oracle, single, wide, with_gaps


@oracle("normalize")
def normalize(draw):
    return draw.one_of(to_norm, to_norm, by_degrees, standardize, standardize, to_median, idf, around_gaps)(draw)


def around_gaps(draw):
    column = draw.column()
    expected = (wide(column) - wide(column).mean()) / (wide(column).std() or 1)
    return with_gaps(column, "standardize", expected.astype(fractional(column.dtype)), exact=False)


def to_norm(draw):
    method, order = draw.one_of(("l1", 1), ("l2", 2), ("sum", 1))
    values = draw.values(draw.shape(least=1), REALS if method == "sum" else NUMBERS, signed=method != "sum")
    values, axis = draw.with_nan(values), draw.axis(values)
    norms = np.linalg.norm(np.nan_to_num(wide(values)), order, axis, keepdims=True)
    expected = (4 * wide(values) / np.where(norms == 0, 1, norms)).astype(fractional(values.dtype))
    return single(draw, values, f"{method} --axis {axis} --target 4", expected, layout=SAME, exact=False)


def by_degrees(draw):
    values = draw.with_nan(draw.values(draw.square_shape(), REALS, signed=False))
    factors = np.array([degree**-0.5 if degree else 0 for degree in np.nansum(wide(values), 1)])
    expected = (factors[:, None] * wide(values) * factors).astype(fractional(values.dtype))
    return single(draw, values, "symmetric", expected, exact=False)


def standardize(draw):
    values, keep_mean = draw.values(draw.shape((1, 2, 2, 3, 4), least=1), REALS), draw.one_of(False, True)
    axes = tuple(draw.rng.permutation(values.ndim)[: draw.one_of(1, 1, 2, 3)])
    other = draw.values(tuple(size + (axis in axes) for axis, size in enumerate(values.shape)), REALS)
    fit, option, ddof = draw.one_of((values, "", 0), (other, "--fit fit.npz", 0), (other, "--fit fit.npz", 1))
    mean, std = wide(fit).mean(axes, keepdims=True) * (not keep_mean), wide(fit).std(axes, ddof=ddof, keepdims=True)
    expected = ((wide(values) - mean) / np.where(std == 0, 1, std)).astype(fractional(values.dtype))
    arguments = f"standardize --axis {commas(axes)} {'--keep-mean' * keep_mean} {option} --ddof {ddof}"
    operand = {"fit": draw.members(fit)}
    return single(draw, values, arguments, expected, layout=SAME, exact=False, dense_only=not keep_mean, **operand)


def to_median(draw):
    values = draw.with_nan(draw.values(draw.shape((2,), least=1), REALS, signed=False))
    sums = np.nansum(wide(values), 1, keepdims=True)
    expected = wide(values) / np.where(sums == 0, 1, sums) * (np.median(sums[sums > 0]) if sums.any() else 1)
    return single(draw, values, "sum --target median", expected.astype(fractional(values.dtype)), exact=False)


def idf(draw):
    values = draw.values(draw.shape((2,), least=1), REALS)
    fit = draw.values((4, values.shape[1]), REALS)
    values, fit[1:] = draw.with_nan(values), draw.with_nan(fit[1:])
    rows, counts = np.count_nonzero(~np.isnan(fit), 0), np.count_nonzero(np.nan_to_num(fit), 0)
    expected = (wide(values) * (np.log((1 + rows) / (1 + counts)) + 1)).astype(fractional(values.dtype))
    return single(draw, values, "idf --fit fit.npz", expected, layout=SAME, exact=False, fit=draw.members(fit))
