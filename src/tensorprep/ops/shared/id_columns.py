"""A bare table of numbers is one matrix, though one of its columns may only number the rows."""

from __future__ import annotations

import re

from tensorprep.model.dtypes import is_float, is_integer, value_dtype
from tensorprep.model.errors import DataError
from tensorprep.model.table import ID_NAME
from tensorprep.model.variable import Variable


def refuse_id_column(matrix: Variable) -> None:
    """Refuse distinct integers that are called like an id, beside floats. They would outweigh every coordinate."""
    for name in [name for name in matrix.columns if re.fullmatch(ID_NAME, name)]:
        from tensorprep.engine.matching import has_repeats

        column = matrix.columns[name]
        has_floats = any(is_float(each.spec.dtype) for each in matrix.columns.values())
        if has_floats and is_integer(value_dtype(column.spec.dtype)) and not has_repeats(column.source.resolve()):
            raise DataError(
                f"the column '{name}' seems to number the rows, and would be used as a coordinate.",
                hint="Say which columns are coordinates first, with column-stack --key, which takes globs like 'd*'.",
            )
