import numpy as np

from oracles.base import NUMBERS, REALS, oracle, single


@oracle("reduce")
def reduce(draw):
    method = draw.one_of("sum", "mean", "min", "max", "count")
    shape = draw.shape(least=0 if method in ("sum", "count") else 1)
    values = draw.values(shape, REALS if method in ("min", "max") else NUMBERS)
    axis = draw.axis(values)
    expected = np.count_nonzero(values, axis) if method == "count" else getattr(np, method)(values, axis)
    return single(draw, values, f"{method} --axis {axis}", expected, exact=method != "mean")
