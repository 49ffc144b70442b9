import numpy as np

from oracles.base import Case, oracle


@oracle("from-table")
def from_table(draw):
    rows = draw.shape()[:1] or (1,)
    columns = {name: np.resize(draw.values(rows, (name,)), max(rows[0], 1)) for name in ("int64", "float64")}
    lines = [columns, *zip(*(column.tolist() for column in columns.values()), strict=True)]
    delimiter = draw.one_of(",", "\t", "::", " ")
    text = "".join(delimiter.join(map(str, line)) + "\n" for line in lines)
    return Case("in.csv", {"in.csv": text}, {"out": columns})
