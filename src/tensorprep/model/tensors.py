"""The layouts, each a few plain arrays on the host or on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from tensorprep.model.spec import Layout, Shape, Spec

Array: TypeAlias = Any
"""A NumPy or CuPy array."""
ArrayFunction: TypeAlias = Callable[[Array], Array]


@dataclass(eq=False)
class _Values:
    """What the blocks of every layout have."""

    data: Array

    def with_data(self, data: Array) -> Self:
        return replace(self, data=data)


class Dense(_Values):
    layout: Layout = "dense"

    @property
    def shape(self) -> Shape:
        return self.data.shape

    def map_arrays(self, function: ArrayFunction) -> Dense:
        return Dense(function(self.data))


@dataclass(eq=False)
class Coo(_Values):
    """Entries in any order. Those at one position add up."""

    coords: tuple[Array, ...]
    shape: Shape

    @property
    def layout(self) -> Layout:
        return "coo"

    def map_arrays(self, function: ArrayFunction) -> Coo:
        return Coo(function(self.data), tuple(map(function, self.coords)), self.shape)

    def entries(self, which: Array | slice) -> Coo:
        return self.map_arrays(lambda array: array[which])


@dataclass(eq=False)
class Compressed(_Values):
    """CSR (`major` 0) or CSC (`major` 1). `indptr` starts at 0; `indices` may be unsorted and may repeat."""

    indices: Array
    indptr: Array
    shape: Shape
    major: int = 0

    @property
    def layout(self) -> Layout:
        return "csc" if self.major else "csr"

    def map_arrays(self, function: ArrayFunction) -> Compressed:
        return Compressed(function(self.data), function(self.indices), function(self.indptr), self.shape, self.major)

    def with_lines(self, data: Array, indices: Array, indptr: Array) -> Compressed:
        """Return other rows (columns, for CSC) of the same width."""
        shape = (self.shape[0], len(indptr) - 1) if self.major else (len(indptr) - 1, self.shape[1])
        return Compressed(data, indices, indptr, shape, self.major)

    def with_segments(self, indptr: Array, pick_values: ArrayFunction, pick_rows: ArrayFunction) -> Compressed:
        """As `Ragged.with_segments`."""
        return self.with_lines(pick_values(self.data), pick_values(self.indices), indptr)


@dataclass(eq=False)
class Ragged(_Values):
    """Lists of unequal length, on the host: row `i` is `data[indptr[i] : indptr[i + 1]]`, and `indptr` starts at 0."""

    indptr: Array
    valid: Array | None = None
    """False for each list that is missing, which has no elements. A block in which none is may leave it out."""

    @property
    def layout(self) -> Layout:
        return "list"

    @property
    def shape(self) -> Shape:
        return (len(self.indptr) - 1,)

    def valid_mask(self) -> Array:
        """Return `valid`, also where it was left out."""
        return np.ones(self.shape, bool) if self.valid is None else self.valid

    def map_arrays(self, function: ArrayFunction) -> Ragged:
        return self.with_segments(function(self.indptr), function, function)

    def with_segments(self, indptr: Array, pick_values: ArrayFunction, pick_rows: ArrayFunction) -> Ragged:
        """Return other rows. The functions pick them from an array with an item for each value, or for each row."""
        return Ragged(pick_values(self.data), indptr, None if self.valid is None else pick_rows(self.valid))


@dataclass(eq=False)
class RowSparse(_Values):
    """Whole rows at strictly ascending `indices`. The others are zero."""

    indices: Array
    shape: Shape

    @property
    def layout(self) -> Layout:
        return "row_sparse"

    def map_arrays(self, function: ArrayFunction) -> RowSparse:
        return RowSparse(function(self.data), function(self.indices), self.shape)


Segmented: TypeAlias = Compressed | Ragged
"""The blocks whose rows are segments of `data`, delimited by `indptr`."""
Block: TypeAlias = Dense | Coo | Compressed | RowSparse | Ragged
"""Part of an array, or all of it, in memory."""
B = TypeVar("B", bound=Block)


def spec_of(tensor: Block) -> Spec:
    nnz = None if isinstance(tensor, Dense) else int(tensor.data.size)
    return Spec(tensor.layout, tensor.shape, tensor.data.dtype, nnz)
