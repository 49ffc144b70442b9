import numpy as np

from oracles.base import NUMBERS, REALS, oracle, single, with_gaps


@oracle("one-hot")
def one_hot(draw):
    return draw.one_of(of_numbers, of_numbers, of_numbers, of_gaps)(draw)


def of_gaps(draw):
    column = draw.column(signed=False)
    classes = np.arange(int(column.max()) + 1)
    return with_gaps(column, "", (column[:, None] == classes).filled(False).astype(np.float32))


def of_numbers(draw):
    values, dtype = draw.values(draw.shape((1, 1, 2, 3)), REALS, signed=False), draw.one_of(*NUMBERS)
    needed = int(values.max()) + 1 if values.size else 0
    classes, sparse = draw.one_of(None, 4, 9), draw.one_of("", "--sparse")
    count = classes or needed
    expected = np.eye(count, dtype=dtype)[values.astype(int)] if count >= needed else None
    arguments = f"--dtype {dtype} {sparse}" + (f" --classes {classes}" if classes else "")
    layout = ("csr" if values.ndim == 1 else "coo") if sparse else "dense"
    return single(draw, values, arguments, expected, layout=layout)
