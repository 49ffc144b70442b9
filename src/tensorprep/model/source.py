"""A lazy array: a spec now, and its values block by block when asked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorprep.model.bitmap import Bitmap
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, B, Block, Dense

Positions: TypeAlias = range | np.ndarray[Any, np.dtype[Any]] | Bitmap
"""Positions along one axis: a `range`, a 1-D int64 array, or for many that ascend, a `Bitmap`."""
Span: TypeAlias = tuple[int, int]
"""The start and the stop of consecutive rows."""
Select: TypeAlias = Callable[["Source", Positions, int], "Source"]
"""Returns some positions on an axis of an array."""
SpanReader: TypeAlias = Callable[[Iterable[Span]], Iterator[Array]]
"""Yields the rows of each span. Spans ascend and may overlap."""


class Access(IntEnum):
    """What it costs to read a few rows."""

    STREAM = 0
    """Everything before them is computed too."""
    SKIP = 1
    """`blocks_at` works, but decodes more than it returns."""
    RANDOM = 2
    """`blocks_at` costs in proportion to what it returns."""


class ReadCost(NamedTuple):
    """What a pass over a source takes. It decides what is cached and how it is read, and never changes a result."""

    access: Access = Access.STREAM
    computes: bool = True
    """Whether each pass computes or uploads the blocks again, rather than only reading them."""
    decodes: bool = False
    """Whether each pass decompresses a file."""
    selectivity: float = 1
    """Output bytes divided by input bytes read."""
    input_bytes: int | None = None
    """The size of the array that it is derived from, as an estimate where its own is not known."""
    max_nnz: int | None = None
    """A bound on the stored values that is usually close, where `spec.nnz` is not known."""
    has_checksum: bool = False
    """Whether a pass in order verifies a checksum, which reads in another order cannot."""
    joins_files: bool = False
    """Whether its rows lie in several files, and so are better read many at a time and in ascending order."""
    is_remote: bool = False
    """Whether the first read of any rows waits for a server, unless they were asked for ahead. Later ones do not."""

    @classmethod
    def of_file(cls, *, compressed: bool, remote: bool = False) -> ReadCost:
        """Return the cost of an array in a file, from which any rows can be read."""
        return cls(Access.SKIP if compressed else Access.RANDOM, computes=False, decodes=compressed, is_remote=remote)

    @classmethod
    def of_held(cls, spec: Spec) -> ReadCost:
        """Return the cost of an array in memory or in a spool."""
        return cls(Access.STREAM if spec.major is None else Access.RANDOM, computes=False)


class Unmade(NamedTuple):
    """A block that is left to the thread which will use it, so that its values are in that thread's cache."""

    length: int
    make: Callable[[], Block]


class LocatedRows(NamedTuple):
    """Rows that have been found in a file, and are not yet read. The functions take places among them."""

    sizes: Array
    """How many values each has."""
    take: Callable[[Array | slice], Block]
    """Reads any of them, in any order and on any thread, into new memory."""
    prefetch: Callable[[Array | slice], None]


class StoredAs(NamedTuple):
    """How an array lies in the file that it was read from."""

    format: str
    """The format or dialect whose writer can copy it, or `SPARSE_PARTS`."""
    handle: Any = None
    """That format's own object, such as a zip member or an HDF5 dataset."""
    parts: Mapping[str, Source] = {}
    """The dense arrays that it was put together from, by name."""


class Bounds(NamedTuple):
    """The extremes of consecutive spans of a vector, leaving aside gaps and NaN. Each field has an item for a span."""

    lengths: Array
    least: Array
    greatest: Array
    known: Array


class ListSpans(NamedTuple):
    """Lists as spans of a vector. The other fields are host arrays with an item for each list."""

    elements: Source
    starts: Array
    lengths: Array
    valid: Array

    def select(self, positions: Positions) -> ListSpans:
        rows = positions_to_array(positions)
        return ListSpans(self.elements, self.starts[rows], self.lengths[rows], self.valid[rows])


SPARSE_PARTS = "sparse parts"
"""A sparse array read from the parts that `SparseParts` names, in any format."""


class Source(ABC):
    """A lazy array: its `spec` is known at once, and its values come block by block when they are asked for.

    Making a source reads nothing. `blocks` may be called any number of times, and gives the same values each time,
    though it may cut them differently. Blocks follow one another along `spec.major`: dense, CSR and list blocks hold
    whole rows, CSC blocks whole columns, and COO and row-sparse blocks some of the entries, under the whole array's
    shape. Their indices are in range. A block may be a view of a mapped file, so nobody writes to one, and whoever
    keeps one beyond the next does so through a `Spool`. A dense array whose rows are too long for a block also offers
    `flat`, and lists that are too long offer `long_lists`.
    """

    spec: Spec
    cost = ReadCost()
    id_count: int | None = None
    """For ids that are known to be all of `range(id_count)`, which spares a pass for the largest."""
    stored_as: StoredAs | None = None
    """Set by the reader. No op's result has it, so it also means that the array is untouched and may be copied."""

    @property
    def shape(self) -> Shape:
        return self.spec.sizes

    @property
    def access(self) -> Access:
        return self.cost.access

    def derived_cost(self, **changes: Any) -> ReadCost:
        """Return the cost of a source that draws its blocks from this one, with the fields in which it differs."""
        nbytes = self.cost.input_bytes if self.spec.nbytes is None else self.spec.nbytes
        return self.cost._replace(input_bytes=nbytes, max_nnz=None, **changes)

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Yield the array in storage order, cut along `spec.major`. Callers must not write to a block."""

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        """Blocks of only these ascending, distinct positions on the major axis. Not for `Access.STREAM`."""
        raise NotImplementedError

    def select_earlier(self, select: Select, positions: Positions, axis: int) -> Source | None:
        """Return a selection from this array as the same work on a selection from its inputs, if that is less work."""
        return None

    def bound_nnz(self, positions: Positions | None = None) -> int | None:
        """Return a close upper bound on the values stored in these rows, or in all, if that takes no pass.

        Merging duplicates may leave fewer. A sort can tell once its first block has come.
        """
        return (self.spec.nnz or self.cost.max_nnz) if positions is None else None

    def bounds(self) -> Bounds | None:
        """Return what the file records of a vector's values, if spans of it can be left unread."""
        return None

    @property
    def is_in_place(self) -> bool:
        """Whether its numbers lie in a file as they do in memory, so that any thread can map any of them."""
        return False

    def whole(self) -> Block:
        """Return all of the array as one block, with no copy. Only for one that `is_in_place`."""
        raise NotImplementedError

    def unmade_blocks(self, positions: Positions, items: int) -> Iterator[Unmade] | None:
        """As `blocks_at`, for blocks of at most `items` values that any thread can make. None if they cannot."""
        return None

    def row_locator(self) -> Callable[[Array], LocatedRows] | None:
        """Return a function that finds ascending, distinct rows, if each can be read from a file by itself."""
        return None

    def flat(self) -> Source | None:
        """Return a dense array's values as a source of one axis, if they can be had without holding a whole row."""
        return None

    def long_lists(self) -> ListSpans | None:
        """Return lists as spans, if one is too long for a block and can be had without holding all of it."""
        return None

    def span_reader(self) -> SpanReader | None:
        """Return a reader of a dense array's rows, if they can be cut anywhere without being copied."""
        return None

    def resolve(self) -> Source:
        """Return the source itself, or for a deferred one the source that it builds."""
        return self

    def with_spec(self, **changes: Any) -> Source:
        """Return the same values with these fields of the spec changed, such as `categories`."""
        described = copy(self)
        described.spec = self.spec.replace(**changes)
        return described


class Planned(Source):
    """A placeholder with only a spec, used while a pipeline is checked."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def blocks(self) -> Iterator[Block]:
        raise AssertionError("planning reads no data")


class Field(Source):
    """One field of a dense array of records."""

    def __init__(self, records: Source, name: str) -> None:
        dtype = records.spec.dtype[name]
        self.spec = Spec("dense", records.spec.shape + dtype.shape, dtype.base)
        self.cost = records.derived_cost()
        self._records, self._name = records, name

    def blocks(self) -> Iterator[Block]:
        return map(self._extract, self._records.blocks())

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return map(self._extract, self._records.blocks_at(positions))

    def _extract(self, block: Block) -> Dense:
        return Dense(np.array(block.data[self._name]))


def positions_to_array(positions: Positions) -> Any:
    if isinstance(positions, range):
        return np.arange(len(positions), dtype=np.int64) * positions.step + positions.start
    return positions[:] if isinstance(positions, Bitmap) else positions


def first_position(positions: Positions) -> int:
    """Return where a block of consecutive rows starts. For an empty one, that does not matter."""
    return int(positions[0]) if len(positions) else 0


def all_as(layout: type[B], blocks: Iterable[Block]) -> Iterator[B]:
    """Yield the blocks, which the caller knows from their spec to be of this class."""
    for block in blocks:
        assert isinstance(block, layout)
        yield block
