import numpy as np

from oracles.base import NUMBERS, REALS, SAME, fractional, oracle, single, wide


@oracle("cast")
def cast(draw):
    values, dtype = draw.values(draw.shape()), np.dtype(draw.one_of(*NUMBERS))
    result = (values if dtype.kind == "c" else values.real).astype(int if dtype.kind == "u" else dtype).astype(dtype)
    only, kinds = draw.one_of(("", "biufc"), ("", "biufc"), ("--only floating", "f"), ("--only integer", "iu"))
    if values.dtype.kind not in kinds:
        result = values
    return single(draw, values, f"--dtype {dtype} {only}", result if (result == values).all() else None, layout=SAME)


@oracle("map")
def map_(draw):
    values = draw.values(draw.shape(), REALS, signed=False)
    floats = fractional(values.dtype)
    arguments, result, fills_zeros = draw.one_of(
        ("log1p", np.log1p(wide(values)).astype(floats), False),
        ("scale --factor 1/3", (wide(values) / 3).astype(floats), False),
        ("clip --min -300 --max 1", np.minimum(wide(values), 1).astype(values.dtype), False),
        ("clip --min 1", np.maximum(wide(values), 1).astype(values.dtype), True),
        ("binarize --threshold 2.5", (values > 2.5).astype(values.dtype), False),
        ("binarize --threshold -1", np.ones_like(values), True),
        ("replace-nan --value 1", values.copy(), False),
    )
    if arguments.startswith("replace") and values.dtype.kind == "f":
        values[values == 1] = np.nan
    return single(draw, values, arguments, result, layout=SAME, exact=False, dense_only=fills_zeros)
