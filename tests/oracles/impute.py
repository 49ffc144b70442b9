import numpy as np

from oracles.base import FLOATS, SAME, oracle, single, wide, with_gaps

METHODS = ("mean", "median", "mode", "previous", "constant")


@oracle("impute")
def impute(draw):
    method = draw.one_of(*METHODS)
    arguments = "constant --value 1" if method == "constant" else method
    if method != "previous" and draw.one_of(True, False, False):
        column = draw.column()
        becomes_float = method in ("mean", "median") and column.dtype.kind != "f"
        expected = fill(wide(column).filled(np.nan), method).astype(np.float64 if becomes_float else column.dtype)
        return with_gaps(column, arguments, expected, exact=method != "mean")
    values = draw.with_nan(draw.values(draw.shape(least=1), FLOATS))
    if method in METHODS[:3] and np.isnan(values).all(axis=0).any():
        return single(draw, values, arguments, None)
    expected = np.apply_along_axis(fill, 0, wide(values), method).astype(values.dtype)
    return single(draw, values, arguments, expected, layout=SAME, exact=method != "mean")


def fill(column, method):
    gaps = np.isnan(column)
    if method == "previous":
        return column[np.maximum.accumulate(np.where(gaps, 0, np.arange(len(column))))]
    if method == "mode":
        distinct, counts = np.unique(column[~gaps], return_counts=True)
        return np.where(gaps, distinct[counts.argmax()], column)
    return np.where(gaps, 1 if method == "constant" else getattr(np, method)(column[~gaps]), column)
