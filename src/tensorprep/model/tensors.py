"""The layouts, each a few plain arrays on the host or on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias, TypeVar

from tensorprep.model.spec import Layout, Shape, Spec

Array: TypeAlias = Any
"""A NumPy or CuPy array."""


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

    def map_arrays(self, function: Callable[[Array], Array]) -> Dense:
        return Dense(function(self.data))


@dataclass(eq=False)
class Coo(_Values):
    """Entries in any order. Those at one position add up."""

    coords: tuple[Array, ...]
    shape: Shape

    @property
    def layout(self) -> Layout:
        return "coo"

    def map_arrays(self, function: Callable[[Array], Array]) -> Coo:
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

    def map_arrays(self, function: Callable[[Array], Array]) -> Compressed:
        return Compressed(function(self.data), function(self.indices), function(self.indptr), self.shape, self.major)

    def with_lines(self, data: Array, indices: Array, indptr: Array) -> Compressed:
        """Return other rows (columns, for CSC) of the same width."""
        shape = (self.shape[0], len(indptr) - 1) if self.major else (len(indptr) - 1, self.shape[1])
        return Compressed(data, indices, indptr, shape, self.major)


@dataclass(eq=False)
class RowSparse(_Values):
    """Whole rows at strictly ascending `indices`. The others are zero."""

    indices: Array
    shape: Shape

    @property
    def layout(self) -> Layout:
        return "row_sparse"

    def map_arrays(self, function: Callable[[Array], Array]) -> RowSparse:
        return RowSparse(function(self.data), function(self.indices), self.shape)


Block: TypeAlias = Dense | Coo | Compressed | RowSparse
"""Part of an array, or all of it, in memory."""
B = TypeVar("B", bound=Block)


def spec_of(tensor: Block) -> Spec:
    nnz = None if isinstance(tensor, Dense) else int(tensor.data.size)
    return Spec(tensor.layout, tensor.shape, tensor.data.dtype, nnz)
