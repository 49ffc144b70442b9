"""Dense products by NumPy's BLAS, with the same bytes on any number of threads and any budget.

How BLAS rounds a cell depends on the shapes that it is given, and on its own threads. So it gets one thread, and tiles
whose shape follows from the length of a row alone.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tensorprep.model.dtypes import DType
from tensorprep.model.tensors import Array

_MOST_ROWS, _MOST_COLUMNS = 256, 512
"""Larger tiles are no quicker."""
TILE_BYTES = 4 << 20
"""Of the left factor. With four times as much of the right one, it fits what a process has beyond any budget."""

_lock = threading.Lock()
_users = 0
_usual_threads: dict[Any, int] = {}


class Tile(NamedTuple):
    rows: int
    columns: int


def choose_tile(inner: int, dtype: DType) -> Tile:
    """Return the shape of the product's tiles, where each cell has `inner` terms."""
    lines = TILE_BYTES // (max(inner, 1) * dtype.itemsize)
    return Tile(max(1, min(lines, _MOST_ROWS)), max(1, min(4 * lines, _MOST_COLUMNS)))


def multiply(left: Array, right: Array) -> Array:
    """Return `left @ right`, for rows and columns of the whole factors that start at multiples of the tile's shape.

    `right` is in Fortran order, so that a tile's strides do not depend on how many others are held with it.
    """
    assert right.flags.f_contiguous
    left, (inner, width) = np.ascontiguousarray(left), right.shape
    tile, product = choose_tile(inner, right.dtype), np.empty((len(left), width), right.dtype)
    count = len(left) // tile.rows
    end = count * tile.rows
    stack = left[:end].reshape(count, tile.rows, inner)  # NumPy calls BLAS for each, without the interpreter lock
    stacked_product = product[:end].reshape(count, tile.rows, width)
    with one_thread(), np.errstate(all="ignore"):
        for start in range(0, width, tile.columns):
            columns = slice(start, start + tile.columns)
            _multiply_into(stacked_product[:, :, columns], stack, right[:, columns])
            _multiply_into(product[end:, columns], left[end:], right[:, columns])
    return product


def _multiply_into(out: Array, left: Array, right: Array) -> None:
    """BLAS gets no strided result, for which it may take another path."""
    if out.flags.c_contiguous:
        np.matmul(left, right, out=out)
    else:
        out[...] = left @ right


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS until the last of our threads is done with it, as most builds have one limit for the process."""
    global _users
    with _lock:
        for library in _find_libraries():
            _usual_threads.setdefault(library, library.num_threads)
            _set_threads(library, 1)  # on each thread, as OpenMP builds have a limit for each
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            while _usual_threads and not _users:
                _set_threads(*_usual_threads.popitem())


def _set_threads(library: Any, count: int) -> None:
    """Recent versions of threadpoolctl ignore all threads but the first that set a limit, until that is cleared."""
    clear = getattr(library, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    library.set_num_threads(count)
    clear(force=True)


@cache
def import_lapack() -> Any:
    """Return `scipy.linalg`. It may bring a BLAS of its own, which `one_thread` must then limit too."""
    from scipy import linalg

    _find_libraries.cache_clear()
    return linalg


@cache
def _find_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers
