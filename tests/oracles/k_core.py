import numpy as np

from oracles.base import Table, oracle


@oracle("k-core")
def k_core(draw):
    table, least = Table(draw), draw.one_of(1, 2, 3)
    counts = np.array([np.sum(table.labels == label) for label in table.labels], int)
    return table.case(f"--key labels --min {least}", {"out": counts >= least})
