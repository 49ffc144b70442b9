"""The largest eigenvalues of a symmetric matrix, and their vectors, with the same bytes on any number of threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blas
from tensorprep.backend.arrays import array_module, to_device_of, to_host
from tensorprep.model.tensors import Array

TOLERANCE = 1e-8
"""Of a vector's residual, as a share of its eigenvalue."""
MOST_PRODUCTS = 500
BLOCKS_HELD = 16
"""The basis is up to four blocks. It is held with its product, and both are copied at a restart."""
_EXTRA_VECTORS = 10
_DEPENDENT = 1e-12


class Eigenpairs(NamedTuple):
    values: Array
    """In descending order."""
    vectors: Array
    """One in each column."""


def solve(matrix: Array, count: int) -> Eigenpairs:
    """Return the largest eigenpairs of a host matrix, by LAPACK. The matrix is overwritten."""
    eigh, size, diagonal = blas.import_lapack().eigh, len(matrix), matrix.diagonal().copy()
    options = {"overwrite_a": True, "check_finite": False}
    with blas.one_thread():
        try:
            values, vectors = eigh(matrix.T, subset_by_index=(size - count, size - 1), **options)
        except np.linalg.LinAlgError:
            values = ()
        if len(values) < count:  # LAPACK may fail to cut among equal eigenvalues. It has left one triangle intact.
            np.fill_diagonal(matrix, diagonal)
            values, vectors = eigh(matrix.T, lower=False, **options)
    return Eigenpairs(values[::-1][:count], np.ascontiguousarray(vectors[:, ::-1][:, :count]))


def block_width(count: int) -> int:
    return count + _EXTRA_VECTORS


def iterate(multiply: Callable[[Array], Array], size: int, count: int, noise: float, like: Array) -> Eigenpairs | None:
    """Return on the host the largest eigenpairs of the matrix that `multiply` applies, or None if they do not converge.

    This is block Davidson, restarted from the best vectors and those of the step before (GD+k). A product is a pass
    over the data, so it takes a block of vectors, where ARPACK would take one. They stay on the device of `like`.
    A residual below `noise` counts as zero.
    """
    xp, width = array_module(like), block_width(count)
    new = to_device_of(np.random.default_rng(0).standard_normal((size, width)), like)
    basis = products = xp.zeros((size, 0))
    with blas.one_thread():
        for _ in range(MOST_PRODUCTS):
            new = _orthonormalize(_orthonormalize(new, basis), basis)
            if not new.shape[1]:
                break
            previous = min(basis.shape[1], width)
            basis, products = xp.concatenate([basis, new], 1), xp.concatenate([products, multiply(new)], 1)
            values, rotation = _rayleigh_ritz(to_host(basis.transpose() @ products), 2 * width, previous)
            basis = basis @ to_device_of(rotation, like)
            products = products @ to_device_of(rotation, like)
            residuals = products[:, :width] - basis[:, :width] * to_device_of(values[:width], like)
            norms = np.sqrt(to_host((residuals * residuals).sum(axis=0)))
            unfinished = np.flatnonzero(norms > np.maximum(TOLERANCE * values[:width], noise))
            if not (unfinished < count).any():
                return Eigenpairs(values[:count], np.ascontiguousarray(to_host(basis[:, :count])))
            new = residuals.take(to_device_of(unfinished, like), 1) / to_device_of(norms[unfinished], like)
    return None


def _rayleigh_ritz(projected: Array, kept: int, previous: int) -> Eigenpairs:
    """Return the Ritz values, and a basis of the `kept` best vectors followed by the first `previous` old ones."""
    values, vectors = np.linalg.eigh((projected + projected.T) / 2)
    best, rest = np.hsplit(vectors[:, ::-1], [kept])
    return Eigenpairs(values[::-1].copy(), np.hstack([best, rest @ np.linalg.qr(rest[:previous].T).Q]))


def _orthonormalize(vectors: Array, basis: Array) -> Array:
    """Return an orthonormal basis of what vectors of length 1 or more add to `basis`. Twice gives full precision."""
    vectors = vectors - basis @ (basis.transpose() @ vectors)
    squares, directions = np.linalg.eigh(to_host(vectors.transpose() @ vectors))
    kept = squares > _DEPENDENT
    return vectors @ to_device_of(directions[:, kept] / np.sqrt(squares[kept]), vectors)
