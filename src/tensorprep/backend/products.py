"""The product of a block and a dense matrix. On the CPU, each cell's terms are added in ascending order."""

from __future__ import annotations

import numpy as np

from tensorprep.backend import native
from tensorprep.backend.arrays import array_module, on_host, to_device_of
from tensorprep.backend.segments import fold_at, segment_ids
from tensorprep.model.tensors import Array, Compressed, Dense


def multiply(left: Dense | Compressed, right: Array) -> Array:
    """Return `left @ right` for a dense or canonical CSR block of the same dtype as `right`."""
    left = left.map_arrays(lambda array: to_device_of(array, right))
    if right.dtype in (np.float32, np.float64) and native.supports(left.data, right):
        return native.multiply(left, right)
    xp = array_module(right)
    if on_host(right):
        from scipy.sparse import csr_array

        parts = left.data if isinstance(left, Dense) else (left.data, left.indices, left.indptr)
        return csr_array(parts, shape=left.shape) @ right
    if isinstance(left, Dense):
        return left.data @ right
    product = xp.zeros((left.shape[0], right.shape[1]), right.dtype)
    fold_at("add", product, segment_ids(left.indptr), left.data[:, None] * right[left.indices])
    return product
