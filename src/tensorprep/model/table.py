"""What the layers share about tables: the options for reading one, and the names of its other readings."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from tensorprep.model.dtypes import DType
from tensorprep.model.errors import UsageError, suggest
from tensorprep.model.wording import format_list

T = TypeVar("T")

BOOLEAN = "(?i:true|false)"
NO_VALUE = r"(?i:n/?a|#n/a|null|none|<na>)|\\N|"
"""What marks a missing value among numbers. Among text, only an empty cell does."""

ID_NAME = r"(?i:(?:[a-z]+[ ._-])?(?:id|idx|index|name|symbol|barcode)s?)|[a-z]+(?:Id|ID)"
"""What a column that tells the rows apart is usually called."""

ROWS = "rows"
"""The label of the axis that a table's columns run over."""

DOCUMENT = "document"
"""The column that numbers the document of each of Megatron's sequences."""

COLUMNS = "columns"
"""The label of the second axis of a matrix that is derived from a table."""
PANDAS_INDEX = "__index_level_0__"
"""The key of a pandas index that has no name."""
AS_TYPED = "text"
"""The view of a text file that holds its items as text. `text/NAME` holds one column's."""
AS_NUMBERS = "numbers"
"""The same for items that are kept as text because of their leading zeros, but could be read as numbers."""
ALL_COLUMNS = "all-columns"
"""The view that holds what from-table gives, of a text file that cannot be read bare."""
WEIGHTED_EDGES = "weighted-edges"
"""The view of networkx's edge list without its attributes other than the weight."""
ADJACENCY_LIST = "adjacency-list"
"""The view with `source`, `target` and `nodes`, for a file whose lines each hold a node and its neighbours."""


class TableOptions(NamedTuple):
    """What the user says of a table. Whatever is None is found from the file."""

    columns: tuple[str, ...] | None = None
    """Names, positions or globs."""
    types: tuple[tuple[str, DType], ...] = ()
    names: tuple[str, ...] | None = None
    header: bool | None = None
    delimiter: str | None = None
    missing: str | None = None
    """The value that fills empty cells."""
    encoding: str | None = None
    date_formats: tuple[tuple[str | None, str], ...] = ()
    """Pairs of a column, or None for every column of dates, and a format in strptime's codes."""
    row_names: bool | None = None
    """Whether a header that is one short lacks the first column's name, and not the last one's."""
    decimal: str | None = None
    escape: str | None = None
    quoted: bool | None = None
    """False if a quote is text like any other."""
    na: tuple[str, ...] = ()
    """More spellings of a missing value."""
    lists: tuple[tuple[str, str], ...] = ()
    """Pairs of a column and what separates the elements in its cells. Its type is then that of the elements."""


class HeaderCell(NamedTuple):
    """The encoding of a text column that has a header, which a key such as `2019` or `index` does not show."""

    text: str
    key: str
    """The key that it was given. Under another, the text is out of date."""


class AsTyped(NamedTuple):
    """The encoding of a `Variable.packed` that holds the cells from which times were parsed, for a CSV output."""

    formats: tuple[str, ...]
    """The format that fits them, or the several between which nothing decides."""


def find_column(name: str, keys: Sequence[str]) -> int:
    """Return the position of the column with this name or number. Letter case counts only where it must."""
    alike = [position for position, key in enumerate(keys) if key.casefold() == name.casefold()]
    if name in keys:
        return keys.index(name)
    if len(alike) == 1:
        return alike[0]
    if name.isdecimal() and int(name) < len(keys):
        return int(name)
    raise UsageError(
        f"there is no column '{name}'.", hint=f"{suggest(name, keys)} The columns are {format_list(keys, 30)}."
    )


def find_columns(name: str, keys: Sequence[str]) -> list[int]:
    """As `find_column`, or else the positions of the columns that a glob matches."""
    if not _is_glob(name, keys):
        return [find_column(name, keys)]
    positions = [position for position, key in enumerate(keys) if fnmatchcase(key, name)]
    if not positions:
        raise UsageError(f"no column matches '{name}'.", hint=f"The columns are {format_list(keys, 30)}.")
    return positions


def find_types(
    types: Sequence[tuple[str, T]],
    keys: Sequence[str],
    find: Callable[[str, Sequence[str]], list[int]] = find_columns,
) -> dict[int, T]:
    """Return dtypes or separators by position. A name wins over a glob, and a later glob over an earlier one."""
    globs_first = sorted(types, key=lambda pair: not _is_glob(pair[0], keys))
    return {position: dtype for name, dtype in globs_first for position in find(name, keys)}


def _is_glob(name: str, keys: Sequence[str]) -> bool:
    return any(wildcard in name for wildcard in "*?[") and name.casefold() not in map(str.casefold, keys)


_ID = r"(?:[ ._-]?node)?(?:[ ._-]?(?:n?id|idx|index|name))?"
_ROLES = (f"(?:source|src|from){_ID}", f"(?:target|tgt|dst|dest|destination|to){_ID}", "(?:edge[ ._-]?)?weights?")


class EdgeColumns(NamedTuple):
    """The keys of an edge list's columns."""

    source: str
    target: str
    weight: str | None = None
    nodes: str | None = None
    """A list of nodes that exist whether or not they have edges."""

    @property
    def ids(self) -> list[str]:
        return [key for key in (self.source, self.target, self.nodes) if key is not None]


def find_edge_columns(keys: Sequence[str]) -> EdgeColumns | None:
    """Return the columns that are called source, target and weight, or the like, if just one of each is."""
    sources, targets, weights = ([key for key in keys if re.fullmatch(role, key, re.IGNORECASE)] for role in _ROLES)
    return EdgeColumns(*sources, *targets, *weights[:1]) if len(sources) == len(targets) == 1 else None
