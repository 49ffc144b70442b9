"""What is remembered of a table and its Arrow fields. The records hold only JSON values, so a pipe can carry them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorprep.model.bundle import Encoding

UNNAMED_INDEX = "__index_level_0__"
"""The column in which pandas stores an index that has no name."""
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading another program's JSON may raise. Such metadata says nothing."""


class StoredFrame(NamedTuple):
    """What a file says of its table as a whole."""

    metadata: Mapping[str, str] = {}
    keys: Sequence[str] = ()
    """The columns that the metadata was written for."""
    index_keys: Sequence[str] = ()
    """The keys of the levels of pandas' index."""
    rows: int = 0
    """The rows that the metadata was written for."""


@dataclass(frozen=True)
class FrameEncoding(Encoding):
    frame: StoredFrame = StoredFrame()


class StoredField(NamedTuple):
    """The encoding of a variable that is a column, or one field of a struct."""

    key: str
    """The key that it was read under."""
    field: str
    """The column's Arrow field, serialized. Its structs have only the field that leads to this variable."""
    leaves: int = 1
    """How many variables the whole column gave."""
    pandas: str = ""
    """The column's entry in pandas' metadata, as JSON."""
    class_names: str = ""
    """What the numbers in a column of labels stand for, as JSON. Columns that differ in this cannot be joined."""


class RowBytes(NamedTuple):
    """The encoding of a `Variable.packed` that holds each row of a column as a list of bytes: see `arrow_rows`."""

    type: str
    """The Arrow type of the rows, as a serialized field."""
