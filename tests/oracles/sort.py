import numpy as np

from oracles.base import REALS, Table, oracle


@oracle("sort")
def sort(draw):
    table, descending = Table(draw), draw.one_of(False, True)
    ties = draw.one_of(draw.with_nan(draw.values((table.length,), REALS)), draw.times(table.length))
    gaps, sign = ties != ties, -1 if descending else 1
    numbers = np.where(gaps, np.zeros_like(ties), ties).astype(np.int64)
    rows = np.lexsort((sign * numbers, gaps, sign * table.labels))
    return table.case("--on :labels --on ties.npz" + " --descending" * descending, {"out": rows}, ties=ties)
