"""Which columns of a table are an edge list's sources, targets and weights."""

from __future__ import annotations

from collections.abc import Sequence

from tensorprep.engine.runtime.context import note
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.table import ADJACENCY_LIST, ROWS, EdgeColumns, find_edge_columns, is_weight_name
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import Keyed
from tensorprep.ops.base.kinds import FLAG
from tensorprep.ops.base.op import param

PICK_COLUMNS = "Pick the columns with --key, once for each."


class ReadsEdgeLists(Keyed):
    adjacency_list: bool = param(FLAG, "Each line of the text file holds a node and then its neighbours.", False)

    def text_file_columns(self, bundle: Bundle, *, edge_per_line: bool = False) -> EdgeColumns | None:
        """Return the columns of an edge list that is the bare matrix of a text file, or None if it is not."""
        if self.adjacency_list:
            keys = [f"{ADJACENCY_LIST}/{name}" for name in ("source", "target", "nodes")]
            if not has_member(bundle, keys[0]):
                raise UsageError("--adjacency-list reads a text file, which no earlier step has changed.")
            return EdgeColumns(keys[0], keys[1], nodes=keys[2])
        # A column that has the matrix's own name is reached by its position.
        keys = [str(position) if key == UNNAMED else key for position, key in enumerate(_matrix_columns(bundle))]
        if self.key not in ((), (UNNAMED,)) or len(keys) < 2:
            return None
        named = find_edge_columns(keys)
        if named and (named.weight or len(keys) != 3 or list(named[:2]) != keys[:2]):
            if others := [key for key in keys if key not in named]:
                note(f"the edges run from '{named.source}' to '{named.target}', without {format_list(others)}.")
            return named
        has_header = bool(bundle.encoding.details["columns"])
        specs = [bundle.find(key).spec for key in keys]
        is_weighted = len(keys) == 3 and specs[2].numeric
        if not has_header and not edge_per_line and specs[0].shape == (2,) and len(keys) > 2:
            if not is_weighted:
                return None  # two long lines are the sources and the targets
            if len({spec.dtype for spec in specs}) == 1:
                note(
                    "the two lines are taken as the sources and the targets. "
                    "If each is an edge, put a header above them: source, target and weight."
                )
                return None
        if first_row := bundle.encoding.details["possible_header"]:
            note(
                f"the first row ({', '.join(first_row[:3])}) is taken as an edge. "
                "If it is a header, remove it, or use from-table --header yes."
            )
        if len(keys) > 3 and has_header:
            raise UsageError(f"nothing says which of {format_list(keys)} are source and target.", hint=PICK_COLUMNS)
        if is_weighted:
            return EdgeColumns(*keys)
        return named or (EdgeColumns(*keys) if len(keys) == 2 else None)


def note_third_column(columns: EdgeColumns) -> None:
    if columns.weight is not None and not is_weight_name(columns.weight):
        note("the third column is taken as the weights. If it is not, pick the columns with --key, once for each.")


def has_member(bundle: Bundle, key: str) -> bool:
    return key in bundle.members and bundle.members[key].relation is not Relation.STALE


def _matrix_columns(bundle: Bundle) -> list[str]:
    """Return the keys of a text file's columns, or none if the bundle is not its whole matrix."""
    keys = list(bundle.encoding.details.get("column_dtypes", ()))
    return keys if all(has_member(bundle, key) and bundle.members[key].owner == UNNAMED for key in keys) else []


def without_matrix(bundle: Bundle) -> Bundle:
    """Return a text file's bundle ready for a new `x`, though the old one may have been unreadable."""
    return bundle.replace(opaque=without_keys(bundle.opaque, [UNNAMED]))


def with_columns_shown(bundle: Bundle, keys: Sequence[str]) -> Bundle:
    """Return a text file's bundle as `from-table` would give it, if `keys` name its columns."""
    columns = _matrix_columns(bundle)
    if not keys or UNNAMED in keys or not columns or not all(has_member(bundle, key) for key in keys):
        return bundle
    arrays = {key: bundle.members[key].source.resolve() for key in dict.fromkeys([*keys, *columns])}
    return without_matrix(bundle).without(UNNAMED).merged(Bundle(arrays, axes=dict.fromkeys(arrays, (ROWS,))))
