from oracles.base import REALS, Table, oracle


@oracle("sort")
def sort(draw):
    table, descending = Table(draw), draw.one_of(False, True)
    ties = draw.values((table.length,), REALS)
    rows = sorted(range(table.length), key=lambda row: (table.labels[row], ties[row]), reverse=descending)
    return table.case("--on :labels --on ties.npz" + " --descending" * descending, {"out": rows}, ties=ties)
