"""Which columns of a text file are an edge list's sources, targets and weights. docs/tables.md has the rule."""

from __future__ import annotations

import re
from typing import NamedTuple

from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import is_numeric, value_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.table import ADJACENCY_LIST, EdgeColumns, find_edge_columns
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import Keyed
from tensorprep.ops.base.kinds import FLAG
from tensorprep.ops.base.op import param

PICK_COLUMNS = "Pick the columns with --key, once for each."
_AMOUNT = r"(?i)w|wt|.*(weight|rating|score|value|count|strength|similarity)s?"
_TIME_OR_ID = r"t|ts|.*(time|timestamp|date)|(.*[ ._-])?(year|month|day|at|id|idx|index|key)"
_NO_AMOUNT = rf"(?i){_TIME_OR_ID}|(.*[ ._-])?(type|label|relation)"
_CLASS_ID = r"(?i)(.*(type|label|relation|class|category)|(.*[ ._-])?rel)[ ._-](id|idx|index|key)"


class EdgeTable(NamedTuple):
    table: Bundle
    columns: EdgeColumns

    @property
    def other_keys(self) -> list[str]:
        return [key for key in self.table.data_keys() if key not in self.columns]

    @property
    def possible_weights(self) -> list[str]:
        """The other columns of numbers, but for those whose names say that they are times, ids or classes."""
        return [key for key in self.other_keys if _has_numbers(self.table, key) and not re.fullmatch(_NO_AMOUNT, key)]

    @property
    def attribute_keys(self) -> list[str]:
        """The other columns that have a name, but for times and the rows' own ids."""
        return [key for key in self.other_keys if not key.isdecimal() and not _is_time_or_row_id(key)]

    def require_known_third_column(self) -> None:
        """Refuse a list of three columns if nothing says whether the third holds the weights."""
        if not self.columns.weight and len(self.other_keys) == 1 and self.possible_weights:
            raise UsageError(
                f"nothing says whether the weights are in {self.other_keys[0]}.",
                hint="Name the ids with --key, once for each, and add --shared. Then give from-edges --weighted.",
            )


class ReadsEdgeLists(Keyed):
    adjacency_list: bool = param(FLAG, "Each line of the text file holds a node and then its neighbours.", False)

    def find_bare_edges(self, bundle: Bundle, *, edge_per_line: bool = False) -> EdgeTable | None:
        """Return the edge list that a bare text file holds in its columns, or None for any other input."""
        if self.adjacency_list:
            if ADJACENCY_LIST not in bundle.views:
                raise UsageError("--adjacency-list reads a text file, which no earlier step has changed.")
            return EdgeTable(bundle.views[ADJACENCY_LIST](), EdgeColumns("source", "target", nodes="nodes"))
        is_matrix = UNNAMED in bundle.arrays and bool(bundle[UNNAMED].columns)
        if self.key not in ((), (UNNAMED,)) or not (is_matrix or ADJACENCY_LIST in bundle.views):
            return None
        if is_matrix and len(bundle.data_keys()) > 1:
            return None
        from tensorprep.engine.tables import has_header, to_table

        table = to_table(bundle)
        keys = [key for key in table.arrays if key != "index" or not table[key].index_of]
        if len(keys) < 2:
            return None
        columns = _choose_by_names(table, keys) if has_header(keys) else _choose_by_position(table, keys, edge_per_line)
        return columns and EdgeTable(table, columns)


def _choose_by_names(table: Bundle, keys: list[str]) -> EdgeColumns | None:
    columns = find_edge_columns(keys) or _find_leading_ids(table, keys)
    if columns is None:
        return None
    others = [key for key in keys if key not in columns.ids]
    if len(others) == 1 and re.fullmatch(_AMOUNT, others[0]) and _has_numbers(table, others[0]):
        return columns._replace(weight=others[0])
    return columns


def _find_leading_ids(table: Bundle, keys: list[str]) -> EdgeColumns | None:
    """Return the first two columns, if they are all, or if the name of a third says that it holds no nodes."""
    if len(keys) == 3 and not (_has_numbers(table, keys[2]) or re.fullmatch(_NO_AMOUNT, keys[2])):
        return None
    has_role = [bool(re.fullmatch(_AMOUNT, key) or re.fullmatch(_NO_AMOUNT, key)) for key in keys]
    are_ids = [not role or key.lower().endswith("id") for key, role in zip(keys, has_role, strict=True)]
    if len(keys) == 2 or are_ids == [True, True, False]:
        return EdgeColumns(*keys[:2])
    raise UsageError(f"nothing says which of {format_list(keys)} are source and target.", hint=PICK_COLUMNS)


def _choose_by_position(table: Bundle, keys: list[str], edge_per_line: bool) -> EdgeColumns | None:
    """Return None for a file that is no list of one edge a line. Two long lines are the sources and the targets."""
    if len(keys) == 2:
        return EdgeColumns(*keys)
    if len(keys) > 3 or not _has_numbers(table, keys[2]):
        return None
    specs = [table.arrays[key].spec for key in keys]
    if not edge_per_line and specs[0].shape == (2,) and len({spec.dtype for spec in specs}) == 1:
        raise UsageError(
            "two lines of three numbers may be two weighted edges, or the sources and the targets of three.",
            hint="Say which with from-edges --entries rows or columns, or add the header source,target,weight.",
        )
    return EdgeColumns(*keys)


def _is_time_or_row_id(key: str) -> bool:
    return bool(re.fullmatch(f"(?i){_TIME_OR_ID}", key)) and not re.fullmatch(_CLASS_ID, key)


def _has_numbers(table: Bundle, key: str) -> bool:
    return is_numeric(value_dtype(table.arrays[key].spec.dtype))
