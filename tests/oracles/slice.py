import shlex

import numpy as np
from hypothesis import strategies as st

from oracles.base import oracle, single


@oracle("slice")
def slice_(draw):
    values = draw.values(draw.shape((1, 2, 2, 2, 3, 3, 4)))
    index = draw_index(draw, values.shape)
    try:
        expected = values[index]
    except IndexError:
        expected = None
    return single(draw, values, shlex.quote(", ".join(map(index_text, index))), expected)


def draw_index(draw, shape):
    """Return any of NumPy's indices. An integer may be just out of bounds."""
    items, axis, list_shape = [], 0, draw.one_of((0,), (1,), (3,), (3,), (2, 2))
    while axis < len(shape) and draw.rng.random() < 0.85:
        size, kind = shape[axis], draw.one_of("int", "range", "range", "list", "list", "mask", "none", "dots")
        if kind == "none":
            item, axes = None, 0
        elif kind == "dots" and not any(item is ... for item in items):
            item, axes = ..., draw.rng.integers(len(shape) - axis + 1)
        elif kind == "int":
            item, axes = int(draw.rng.integers(-size - 1, size + 1)), 1
        elif kind == "list" and size:
            item, axes = draw.rng.integers(-size, size, list_shape), 1
        elif kind == "mask" and all(shape[axis : axis + 2]):
            item = draw.rng.random(shape[axis : axis + draw.one_of(1, 1, 2)]) < 0.5
            axes = item.ndim
        else:
            item, axes = draw(st.slices(size)), 1
        items.append(item)
        axis += axes
    return tuple(items or [...])


def index_text(item):
    if isinstance(item, slice):
        return ":".join("" if bound is None else str(bound) for bound in (item.start, item.stop, item.step))
    return "..." if item is ... else str(item.tolist() if isinstance(item, np.ndarray) else item)
