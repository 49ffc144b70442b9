import numpy as np

from oracles.base import REALS, commas, oracle, single, wide, with_gaps


@oracle("bin")
def bin_values(draw):
    if draw.one_of(True, False, False, False):
        column = draw.column()
        bins = np.searchsorted(np.quantile(wide(column.compressed()), [0.25, 0.5, 0.75]), column.data, side="right")
        return with_gaps(column, "--quantiles 4", np.ma.masked_array(bins.astype(np.int32), column.mask))
    values = draw.values(draw.shape(least=1), REALS)
    if draw.one_of(True, False):
        edges = draw.one_of([0], [-300, 0.5, 3, 300], [1, 2])
        expected = np.digitize(wide(values), edges)
        return single(draw, values, f"--edges={commas(edges)}", expected.astype(np.int32), layout="dense")
    count = draw.one_of(2, 3, 7)
    edges = np.quantile(wide(values), np.arange(1, count) / count, axis=0)
    expected = (values >= edges[:, None]).sum(axis=0)
    return single(draw, values, f"--quantiles {count}", expected.astype(np.int32), layout="dense")
