import numpy as np
from scipy.linalg import hadamard

from oracles.base import FLOATS, INTEGERS, Case, fractional, oracle


@oracle("pca")
def pca(draw):
    """The columns are uncorrelated, so the components are exact. `tests/ops/test_pca.py` has general matrices."""
    rows, width, count = draw.one_of(8, 16), draw.one_of(1, 3, 7), draw.one_of(1, 1, 2, 3)
    scales = draw.rng.permutation(width) + 1
    mean = scales + draw.rng.choice([0, 0, 3, 100], width)
    centred = draw.rng.permutation(hadamard(rows)[:, 1 : width + 1] * scales)
    values = (centred + mean).astype(draw.one_of(*INTEGERS, *FLOATS))
    files, arguments = {"in": {"x": draw.members(values)}}, f"in.npz --components {count}"
    if count > width:
        return Case(arguments, files, None)
    order = np.argsort(-scales)[:count]
    expected = {
        "x": centred[:, order].astype(np.promote_types(fractional(values.dtype), np.float32)),
        "x_components": np.eye(width)[order],
        "x_mean": mean.astype(float),
        "x_variance": scales[order] ** 2 * rows / (rows - 1),
    }
    return Case(arguments, files, {"out": expected}, exact=False)
