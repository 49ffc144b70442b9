"""Which columns of a table are an edge list's sources, targets and weights."""

from __future__ import annotations

from typing import NamedTuple

from tensorprep.engine.runtime.context import note
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import is_numeric, value_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.table import ADJACENCY_LIST, EdgeColumns, find_edge_columns, is_weight_name
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import Keyed
from tensorprep.ops.base.kinds import FLAG
from tensorprep.ops.base.op import param

PICK_COLUMNS = "Pick the columns with --key, once for each."


class EdgeTable(NamedTuple):
    table: Bundle
    columns: EdgeColumns

    @property
    def other_keys(self) -> list[str]:
        return [key for key in self.table.data_keys() if key not in self.columns]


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
        columns = _choose_columns(table, keys, has_header(keys), edge_per_line) if len(keys) > 1 else None
        return columns and EdgeTable(table, columns)


def _choose_columns(table: Bundle, keys: list[str], has_header: bool, edge_per_line: bool) -> EdgeColumns | None:
    named = find_edge_columns(keys)
    if named and (named.weight or len(keys) != 3 or list(named[:2]) != keys[:2]):
        return named
    specs = [table.arrays[key].spec for key in keys]
    is_weighted = len(keys) == 3 and is_numeric(value_dtype(specs[2].dtype))
    if not has_header and not edge_per_line and specs[0].shape == (2,) and len(keys) > 2:
        if not is_weighted:
            return None  # two long lines are the sources and the targets
        if len({spec.dtype for spec in specs}) == 1:
            note(
                "the two lines are taken as the sources and the targets. "
                "If each is an edge, put a header above them: source, target and weight."
            )
            return None
    if len(keys) > 3 and has_header:
        raise UsageError(f"nothing says which of {format_list(keys)} are source and target.", hint=PICK_COLUMNS)
    if is_weighted:
        return EdgeColumns(*keys)
    return named or (EdgeColumns(*keys) if len(keys) == 2 else None)


def note_third_column(columns: EdgeColumns) -> None:
    if columns.weight is not None and not is_weight_name(columns.weight):
        note("the third column is taken as the weights. If it is not, pick the columns with --key, once for each.")
