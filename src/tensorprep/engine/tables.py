"""The two sides of a bare table: its named, typed columns, and the matrix `x` that is derived from them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tensorprep.engine.axes import reconcile_axes
from tensorprep.engine.executors.concat import concat_columns
from tensorprep.engine.executors.elementwise import convert_dtype
from tensorprep.engine.sources.basic import Streamed, from_array
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import DType, common_dtype, is_numeric, is_str_or_bytes, value_dtype
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import COLUMNS
from tensorprep.model.tensors import Block
from tensorprep.model.text import text_array
from tensorprep.model.variable import Variable

HEADER_KEY = f"{UNNAMED}/{COLUMNS}"
"""The unlisted variable that names the columns of `x`."""


def has_header(names: Sequence[str]) -> bool:
    """Return whether columns have names, and not only their positions."""
    return not all(map(str.isdecimal, names))


def to_matrix(table: Bundle, *, header: bool) -> Bundle:
    """Return a table of numbers, or of text, as the matrix `x`, and any other as it is.

    An index, or a first column of text beside numbers, names the rows. A lone column gives a vector.
    """
    columns = {key: table.variables[key] for key in table.arrays}
    if not columns or table.opaque:
        return table
    is_lone = len(columns) == 1
    variables = {key: each for key, each in table.variables.items() if not each.listed}
    rows = next(iter(columns.values())).dim()
    if names_key := _find_row_names(columns):
        variables[names_key] = columns.pop(names_key).replace(index_of=rows)
    dtype = common_dtype(each.spec.dtype for each in columns.values())
    if dtype is None or not all(each.spec.dense and each.spec.rank == 1 for each in columns.values()):
        return table
    if is_lone:
        return table.replace(items={UNNAMED: next(iter(columns.values())).replace(columns=columns), **variables})
    matrix = side_by_side([each.source for each in columns.values()], dtype)
    variables[UNNAMED] = Variable(matrix, (rows, COLUMNS) if header else (rows,), columns=columns)
    if header:
        variables[HEADER_KEY] = Variable(from_array(text_array(list(columns))), (COLUMNS,), {}, COLUMNS, listed=False)
    return table.replace(items=variables)


def _find_row_names(columns: Mapping[str, Variable]) -> str | None:
    (first_key, first), *others = columns.items()
    found = [key for key, each in columns.items() if each.index_of]
    if is_str_or_bytes(first.spec.dtype) and all(is_numeric(value_dtype(each.spec.dtype)) for _, each in others):
        found.append(first_key)
    return found[0] if found and others and found[0] != UNNAMED else None


def merge_tables(base: Bundle, added: Bundle, hint: str = "") -> Bundle:
    """Return the variables of both on matching axes. Bare tables whose keys would clash come as their columns."""
    if not _list_keys(base).isdisjoint(_list_keys(added)):
        base, added = to_table(base), to_table(added)
    return base.merged(reconcile_axes(base, added), hint)


def _list_keys(bundle: Bundle) -> set[str]:
    return {*bundle.arrays, *(bundle[UNNAMED].columns if UNNAMED in bundle.variables else ())}


def to_table(bundle: Bundle) -> Bundle:
    """Return the bundle with each derived matrix replaced by the columns that it came from."""
    matrices = {key: each for key, each in bundle.variables.items() if each.columns}
    if not matrices:
        return bundle
    headers = {bundle.indexes.get(each.dim(1) or "") for each in matrices.values()}
    others = bundle.arrays.keys() - matrices.keys()
    variables: dict[str, Variable] = {}
    for key, each in bundle.variables.items():
        if key in matrices:
            prefix = "" if key == UNNAMED else f"{key}/"
            if clashes := [name for name in each.columns if prefix + name in others]:
                raise UsageError(f"'{clashes[0]}' is both an array and a column of '{key}'.", hint="Rename the array.")
            variables |= {prefix + name: bundle[f"{key}/{name}"] for name in each.columns}
        elif key not in headers:
            variables[key] = each
    return bundle.replace(items=variables, main=None if bundle.main in matrices else bundle.main)


def side_by_side(columns: Sequence[Source], dtype: DType) -> Source:
    """Return the matrix that has these vectors as its columns."""

    def blocks() -> Iterator[Block]:
        return concat_columns([convert_dtype(column.resolve(), dtype) for column in columns])

    nullable = any(column.spec.nullable for column in columns)
    return Streamed(Spec("dense", (columns[0].spec.shape[0], len(columns)), dtype, nullable=nullable), blocks)
