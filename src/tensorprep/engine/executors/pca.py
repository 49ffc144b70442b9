"""Principal components of rows that stream by, in float64.

They are eigenvectors of the centred Gram matrix of the shorter side. Centring that matrix afterwards would cancel the
digits of a large mean, so a shift near the mean is taken off the values first, and only the small rest afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks, eigen
from tensorprep.backend.arrays import DeviceCache, to_device_of, to_host
from tensorprep.backend.gram import highest_sparse_density
from tensorprep.backend.totals import Accumulator
from tensorprep.engine.executors.elementwise import map_values
from tensorprep.engine.executors.gram import gram_matrix, gram_operator, tile_bytes
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.product import matmul
from tensorprep.engine.executors.reduce import AllLines
from tensorprep.engine.executors.select import select
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget, detail, runtime
from tensorprep.engine.sources.basic import Mapped, Streamed, empty_on_device, from_array, load_values, on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.streams import block_spans
from tensorprep.model.dtypes import FLOAT64, DType
from tensorprep.model.errors import DataError
from tensorprep.model.source import Positions, Source
from tensorprep.model.tensors import Array, Block, Compressed, Dense
from tensorprep.model.wording import format_count

_SUM, _SQUARES, _NONZERO = Accumulator("value"), Accumulator("square"), Accumulator("nonzero")
_LARGEST_GRAM = 4096
"""Beyond this side, the eigenvectors alone take LAPACK longer than iterating does."""
_SMALL_GRAM_BYTES = 32 << 20
"""A Gram matrix of this size fits any budget."""
_FIRST_ROWS = 256
_FAR = 32
"""A sparse column is shifted if its mean is so many deviations from 0. Nearly all its values are then stored anyway."""
_NOISE = 1e-13
"""The share of the sum of all squares that cannot be told from rounding."""
_TIE = 1e-9
"""Loadings that differ by less than this share are equally large, so that rounding does not decide a sign."""


class Components(NamedTuple):
    """Host arrays of float64."""

    components: Array
    """One in each row."""
    mean: Array
    variance: Array
    variance_ratio: Array


class _Spectrum(NamedTuple):
    pairs: eigen.Eigenpairs
    sums: Array
    """Of the columns."""
    squares: float
    """The sum of all, before centring."""


def fit_components(source: Source, count: int, *, center: bool) -> Components:
    """Return the leading components of a dense or canonical CSR matrix of finite values, which is on the device."""
    rows, columns = source.shape
    size, is_wide = min(rows, columns), columns > rows
    gram_bytes, basis_bytes = 8 * size**2, 8 * size * eigen.block_width(count) * eigen.BLOCKS_HELD
    gram_fits = size <= _LARGEST_GRAM and gram_bytes <= max(budget().total // 3, _SMALL_GRAM_BYTES)
    is_exact = gram_fits or gram_bytes <= basis_bytes
    needed = gram_bytes if is_exact else basis_bytes + (0 if source.spec.sparse else 3 * tile_bytes(size))
    with _holding(max(needed, 24 * columns * count), f"finding {format_count(count, 'component')}"):
        shift, density = _look_at_first_rows(source, center)
        tall = _subtract(source, shift)
        if is_wide:
            tall = cache_unless_rereadable(_by_rows(transpose(tall, (1, 0))))
        if is_exact and density > highest_sparse_density(empty_on_device(FLOAT64)):
            tall = to_layout(tall, "dense")
        with np.errstate(all="ignore"):
            (values, vectors), sums, squares = (_solve if is_exact else _iterate)(tall, count, center, is_wide)
        _require_variance(values, squares)
        if is_wide:
            factor = on_device(from_array(np.column_stack([vectors / np.sqrt(values), np.ones(rows)])))
            products = load_values(matmul(tall, factor), "the components")
            vectors, sums = products[:, :-1], products[:, -1]
        rest = sums / rows if center else np.zeros(columns)
        total = squares - (sums * rest).sum()
        return Components(_fix_signs(vectors.T), shift + rest, values / (rows - 1), values / total)


def project(source: Source, fitted: Components, dtype: DType) -> Source:
    """Return the scores of the rows of a dense or canonical CSR matrix."""
    shift = fitted.mean
    if source.spec.sparse:
        shift = np.where(np.abs(shift) > _FAR * math.sqrt(fitted.variance[-1]), shift, 0)
    offsets = DeviceCache((fitted.components * (fitted.mean - shift)).sum(axis=1))
    products = matmul(_subtract(source, shift), on_device(from_array(np.ascontiguousarray(fitted.components.T))))
    return map_values(products, dtype, lambda block, _: block.data - offsets.on_device_of(block.data))


def _by_rows(source: Source) -> Source:
    return to_layout(source, "csr") if source.spec.sparse else source


@contextmanager
def _holding(nbytes: int, what: str) -> Iterator[None]:
    """Set memory aside, so that caches spill in its place."""
    memory, on_gpu = budget(), bool(runtime().device.gpu)
    memory.require(nbytes if nbytes > _SMALL_GRAM_BYTES else 0, what)
    memory.release(-nbytes, on_gpu=on_gpu)
    try:
        yield
    finally:
        memory.release(nbytes, on_gpu=on_gpu)


def _look_at_first_rows(source: Source, center: bool) -> tuple[Array, float]:
    """Return the shift of each column, and the share of values that are not zero.

    The mean of m rows of n is within sqrt(n / m) deviations of the mean of all, however they are sorted.
    """
    count = min(source.shape[0], _FIRST_ROWS)
    totals = AllLines(select(source, range(count)), 0).totals(_SUM, _SQUARES, _NONZERO)
    means, squares, stored = (to_host(each) / count for each in totals)
    _require_finite(squares.sum())
    is_far = means**2 > _FAR**2 * (squares - means**2)
    return np.where(center & (is_far | source.spec.dense), means, 0), float(stored.mean())


def _subtract(source: Source, shift: Array) -> Source:
    """Return the rows less `shift`, in float64. A sparse matrix is filled only in the columns that are shifted."""
    spec, shifts = source.spec.replace(dtype=FLOAT64), DeviceCache(shift)
    if spec.dense:
        return Mapped(source, spec, lambda block, _: Dense(block.data - shifts.on_device_of(block.data)), growth=2)
    if not shift.any():
        return Mapped(source, spec, lambda block, _: block.with_data(block.data.astype(FLOAT64, copy=False)))
    from scipy.sparse import csr_array

    row = csr_array(shift[None])

    def subtract(block: Compressed, _: Positions) -> Compressed:
        parts = map(to_host, (block.data.astype(FLOAT64), block.indices, block.indptr))
        result = csr_array(tuple(parts), block.shape) - row[np.zeros(block.shape[0], np.intp)]
        shifted = Compressed(result.data, result.indices, result.indptr.astype(np.int64), block.shape, 0)
        return shifted.map_arrays(lambda array: to_device_of(array, block.data))

    def cut_rows() -> Iterator[Block]:  # as each may gain all of `row`
        most = max(1, budget().block_items // row.nnz)
        for block in source.blocks():
            yield from (blocks.cut(block, *span) for span in block_spans(blocks.length(block), most))

    return Mapped(Streamed(source.spec, cut_rows), spec.replace(nnz=None), subtract)


def _solve(tall: Source, count: int, center: bool, is_wide: bool) -> _Spectrum:
    gram, sums = gram_matrix(tall)
    squares = _require_finite(float(gram.trace()))
    if center and is_wide:
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
    elif center:
        for row, mean in zip(gram, sums / tall.shape[0], strict=True):
            row -= mean * sums
    return _Spectrum(eigen.solve(gram, count), sums, squares)


def _iterate(tall: Source, count: int, center: bool, is_wide: bool) -> _Spectrum:
    tall, (length, size) = cache_unless_rereadable(tall), tall.shape
    sums, column_squares = AllLines(tall, 0).totals(_SUM, _SQUARES)
    squares, apply_gram, passes = _require_finite(float(column_squares.sum())), gram_operator(tall), 0

    def multiply(vectors: Array) -> Array:
        nonlocal passes
        passes += 1
        advance(1)
        if center and is_wide:
            products = apply_gram(vectors - vectors.sum(axis=0) / size)
            return products - products.sum(axis=0) / size
        products = apply_gram(vectors)
        return products - sums[:, None] * (sums @ vectors / length) if center else products

    with runtime().reporter.progress("fitting", None) as advance:
        pairs = eigen.iterate(multiply, size, count, _NOISE * squares, sums)
    if pairs is None:
        raise DataError(
            f"the components have not converged after {passes:,} passes, as their variances are too close together.",
            hint="Ask for another number of them, or pick fewer columns with --where.",
        )
    detail(f"the components converged in {passes:,} passes.")
    return _Spectrum(pairs, to_host(sums), squares)


def _require_finite(squares: float) -> float:
    if not math.isfinite(squares):
        raise DataError("the sum of the values' squares is too large for float64.", hint="Use map scale first.")
    return squares


def _require_variance(values: Array, squares: float) -> None:
    """Refuse components without variance, whose directions would be arbitrary."""
    found = int(np.count_nonzero(values > _NOISE * squares))
    if found < len(values):
        raise DataError(
            f"--components is {len(values):,}, and the data has only {found:,}: beyond those, it varies by no more "
            "than rounding does.",
            hint="Ask for fewer. If the columns differ hugely in scale, standardize them first.",
        )


def _fix_signs(components: Array) -> Array:
    """Return the rows with the largest loading of each positive, and of equal ones the first."""
    sizes = np.abs(components)
    largest = np.argmax(sizes >= sizes.max(axis=1, keepdims=True) * (1 - _TIE), axis=1)
    return np.ascontiguousarray(components) * np.sign(components[np.arange(len(largest)), largest])[:, None]
