"""The product of a block and a dense matrix. All but CuPy's own add each cell's terms in ascending order.

On the CPU, dense blocks of floats go to `blas` instead.
"""

from __future__ import annotations

import math

from tensorprep.backend import fused, native
from tensorprep.backend.arrays import array_module, on_host, to_device_of
from tensorprep.backend.segments import fold_at, segment_ids
from tensorprep.model.dtypes import DType
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array, Compressed, Dense


def multiply(left: Dense | Compressed, right: Array) -> Array:
    """Return `left @ right` for a dense or canonical CSR block of the same dtype as `right`."""
    left = left.map_arrays(lambda array: to_device_of(array, right))
    if isinstance(left, Compressed) and right.dtype in native.FLOATS and native.supports(left.data, right):
        return native.multiply(left, right)
    xp = array_module(right)
    if on_host(right):
        from scipy.sparse import csr_array

        parts = left.data if isinstance(left, Dense) else (left.data, left.indices, left.indptr)
        return csr_array(parts, shape=left.shape) @ right
    if isinstance(left, Dense):
        return left.data @ right
    if fused.supports_product(right.dtype):
        return fused.multiply(left, right)
    product = xp.zeros((left.shape[0], right.shape[1]), right.dtype)
    fold_at("add", product, segment_ids(left.indptr), left.data[:, None] * right[left.indices])
    return product


def empty_for_lookups(shape: Shape, dtype: DType, reference: Array) -> Array:
    """Return an array on the device of `reference` whose rows are quick to reach at random."""
    if on_host(reference):
        return native.empty_in_huge_pages(math.prod(shape), dtype).reshape(shape)
    return array_module(reference).empty(shape, dtype)
