import numpy as np

from oracles.base import NUMBERS, REALS, SAME, fractional, oracle, single, wide, with_gaps


@oracle("cast")
def cast(draw):
    return draw.one_of(cast_numbers, cast_numbers, cast_numbers, cast_gaps)(draw)


def cast_gaps(draw):
    column, dtype = draw.column(signed=False), draw.one_of("int8", "uint64", "float32")
    return with_gaps(column, f"--dtype {dtype}", column.astype(dtype))


def cast_numbers(draw):
    values, dtype = draw.with_nan(draw.values(draw.shape())), np.dtype(draw.one_of(*NUMBERS))
    with np.errstate(invalid="ignore"):
        real = values if dtype.kind == "c" else values.real
        result = real.astype(int if dtype.kind == "u" else dtype).astype(dtype)
    only, kinds = draw.one_of(("", "biufc"), ("", "biufc"), ("--only floating", "f"), ("--only integer", "iu"))
    if values.dtype.kind not in kinds:
        result = values
    is_unchanged = np.array_equal(result, values, equal_nan=True)
    return single(draw, values, f"--dtype {dtype} {only}", result if is_unchanged else None, layout=SAME)


@oracle("map")
def map_(draw):
    return draw.one_of(map_numbers, map_numbers, map_numbers, map_gaps)(draw)


def map_gaps(draw):
    column = draw.column(signed=False)
    arguments, result = draw.one_of(
        ("scale --factor 1/2", (column * 0.5).astype(fractional(column.dtype))),
        ("clip --min 1", np.maximum(column, 1).astype(column.dtype)),
        ("binarize --threshold -1", (column > -1).astype(column.dtype)),
        ("replace-nan --value 1", column.filled(1)),
    )
    return with_gaps(column, arguments, result)


def map_numbers(draw):
    values = draw.with_nan(draw.values(draw.shape(), REALS, signed=False))
    floats = fractional(values.dtype)
    arguments, result, fills_zeros = draw.one_of(
        ("log1p", np.log1p(wide(values)).astype(floats), False),
        ("scale --factor 1/3", (wide(values) / 3).astype(floats), False),
        ("clip --min -300 --max 1", np.minimum(wide(values), 1).astype(values.dtype), False),
        ("clip --min 1", np.maximum(wide(values), 1).astype(values.dtype), True),
        ("binarize --threshold 2.5", (values > 2.5).astype(values.dtype), False),
        ("binarize --threshold -1", (values > -1).astype(values.dtype), True),
        ("replace-nan --value 1", np.nan_to_num(values, nan=1), False),
    )
    return single(draw, values, arguments, result, layout=SAME, exact=False, dense_only=fills_zeros)
