"""A lazy array: a spec now, and its values block by block when asked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Dense

Positions: TypeAlias = Any
"""Places along one axis: a `range`, or a 1-D int64 NumPy array."""
Block: TypeAlias = Any
"""A `Tensor` in the layout that its source's spec names."""


class Access(IntEnum):
    """What it costs to read a few rows."""

    STREAM = 0
    """Everything before them is computed too."""
    SKIP = 1
    """`pick` works, but decodes more than it returns."""
    RANDOM = 2
    """`pick` costs in proportion to what it returns."""


class Source(ABC):
    spec: Spec
    access = Access.STREAM
    most_entries: int | None = None
    """A bound on the stored values that is usually close, where `spec.nnz` is not known."""

    @property
    def shape(self) -> Shape:
        return self.spec.sizes

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """The array in storage order, cut along `spec.major`. Callers must not write to a block."""

    def pick(self, positions: Positions) -> Iterator[Block]:
        """Blocks of only these ascending, distinct positions on the major axis. Not for `Access.STREAM`."""
        raise NotImplementedError


class Planned(Source):
    """Stands for a result while a pipeline is checked."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def blocks(self) -> Iterator[Block]:
        raise AssertionError("planning reads no data")


class Field(Source):
    """One field of a dense array of records."""

    def __init__(self, records: Source, name: str) -> None:
        dtype = records.spec.dtype[name]
        self.spec = Spec("dense", records.spec.shape + dtype.shape, dtype.base)
        self.access = records.access
        self._records, self._name = records, name

    def blocks(self) -> Iterator[Block]:
        return map(self._extract, self._records.blocks())

    def pick(self, positions: Positions) -> Iterator[Block]:
        return map(self._extract, self._records.pick(positions))

    def _extract(self, block: Dense) -> Dense:
        return Dense(np.array(block.data[self._name]))


def as_array(positions: Positions) -> Any:
    if isinstance(positions, range):
        return np.arange(len(positions), dtype=np.int64) * positions.step + positions.start
    return positions
