"""Joining tables side by side, so that each column keeps its name and type."""

from __future__ import annotations

from tensorprep.engine.axes import reconcile_axes
from tensorprep.engine.axis_names import find_names, share_names
from tensorprep.engine.tables import has_header, to_matrix, to_table
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.spec import may_match
from tensorprep.model.table import ROWS
from tensorprep.model.wording import format_list
from tensorprep.ops.shared.compatibility import check_unmatched_axes


def join_columns(bundles: list[Bundle], *, by_position: bool) -> Bundle | None:
    """Return the columns of all the tables, or None if the inputs are to be joined as matrices.

    Rows are matched by an index or by a first column of one name, and otherwise by position.
    """
    tables = list(map(to_table, bundles))
    if not all(map(_is_table, tables)):
        return None
    are_bare = all(UNNAMED in each.arrays and each[UNNAMED].columns for each in bundles)
    result = tables[0]
    for number, table in enumerate(tables[1:], 2):
        row_names = _find_shared_names(result, table)
        if clashes := [key for key in table.arrays if key in result.arrays and key != row_names]:
            if are_bare:
                return None
            raise UsageError(
                f"input {number} has columns that an earlier one has too: {format_list(clashes, 6)}.",
                hint="Rename or drop them first. A first column that both have must hold the same ids, once each.",
            )
        if not may_match((result.sizes[ROWS],), (table.sizes[ROWS],)):
            raise UsageError(f"input 1 has {result.sizes[ROWS]:,} rows, and input {number} has {table.sizes[ROWS]:,}.")
        if share_names(result, ROWS, table, ROWS) is False and (ROWS in result.indexes) != (ROWS in table.indexes):
            check_unmatched_axes([ROWS], tables, by_position=by_position)
        table = reconcile_axes(result, table, same_rows=True)
        if table.sizes.keys().isdisjoint([ROWS]):
            raise UsageError(f"the index of input {number} names other rows than that of input 1.")
        result = result.merged(table.without(row_names) if row_names else table)
    return to_matrix(result, header=True) if are_bare else result


def _is_table(bundle: Bundle) -> bool:
    columns = [bundle[key] for key in bundle.arrays]
    are_vectors = any(each.spec.rank == 1 and not each.index_of for each in columns)
    return are_vectors and all(each.dim() == ROWS for each in columns) and has_header(list(bundle.arrays))


def _find_shared_names(table: Bundle, other: Bundle) -> str | None:
    """Return the key of the column that names the same rows in both, if there is one."""
    ours, theirs = find_names(table, ROWS), find_names(other, ROWS)
    if ours is None or theirs is None or ours.key != theirs.key:
        return None
    return None if share_names(table, ROWS, other, ROWS) is False else ours.key
