"""Symmetric, skew-symmetric and Hermitian matrices of which a file stores one triangle."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.sources.basic import Streamed, host_blocks
from tensorprep.model.dtypes import is_bool, is_signed, is_unsigned
from tensorprep.model.errors import FileError
from tensorprep.model.source import Source, all_as
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Coo


def mirror_triangle(triangle: Source, symmetry: str, nnz: int | None = None) -> Source:
    """Return the whole matrix as COO: the stored entries, and then the mirror image of those off the diagonal.

    `nnz` is the number of both together, if the caller knows it.
    """
    shape, dtype = triangle.shape, triangle.spec.dtype
    if not triangle.spec.sparse or shape != (shape[0], shape[0]):
        raise FileError(f"it is {symmetry}, but {triangle.spec}")
    mirror_values(np.zeros(0, dtype), symmetry)  # refuses a dtype early

    def produce() -> Iterator[Coo]:
        yield from all_as(Coo, host_blocks(to_coo(triangle)))
        for block in all_as(Coo, host_blocks(to_coo(triangle))):
            entries = block.entries(block.coords[0] != block.coords[1])
            yield Coo(mirror_values(entries.data, symmetry), entries.coords[::-1], shape)

    return Streamed(Spec("coo", shape, dtype, nnz), produce)


def mirror_values(values: Array, symmetry: str) -> Array:
    """Return the values on the other side of the diagonal."""
    if symmetry == "hermitian":
        return values.conj()
    if symmetry == "symmetric":
        return values
    if is_bool(values.dtype) or is_unsigned(values.dtype):
        raise FileError(f"it is {symmetry}, but {values.dtype} has no negative values.")
    if is_signed(values.dtype) and (values == np.iinfo(values.dtype).min).any():
        raise FileError(
            f"it is {symmetry}, but the negative of {values.min()} does not fit {8 * values.itemsize} bits."
        )
    return -values
