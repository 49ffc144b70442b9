import numpy as np

from oracles.base import Case, oracle


@oracle("column-stack")
def column_stack(draw):
    first = draw.values(draw.shape((1, 2, 2)), ("bool", "uint8", "int32", "float32", "float64"))
    others = [draw.values((len(first), *draw.one_of((), (1,), (3,))), ("int8", "float32")) for _ in range(2)]
    arrays = {"b": first, "a1": others[0], "a2": others[1]}
    expected, dtype = np.column_stack(list(arrays.values())), draw.one_of(None, "float32", "int16")
    stored = {key: draw.stored(arrays[key]) for key in ("a1", "b", "a2")}
    return Case(
        "in.npz --key b --key 'a*'" + (f" --dtype {dtype}" if dtype else ""),
        {"in": {key: members for key, (_, members) in stored.items()}},
        {"out": {"x": expected.astype(dtype or expected.dtype)}},
        layouts={"x": "dense" if all(layout == "dense" for layout, _ in stored.values()) else "csr"},
    )
