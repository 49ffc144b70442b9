"""Data frames and columns of pandas, Polars and Arrow. They pass through Parquet, and so mean what a file would."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tensorprep.engine.runtime.context import runtime
from tensorprep.engine.sources.basic import from_array
from tensorprep.io.registry import read_table
from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.table import PANDAS_INDEX, ROWS, TableOptions
from tensorprep.model.variable import Variable


def read_frame(frame: Any) -> Bundle:
    """Return a data frame as an array for each column. pandas' default index accompanies them unlisted."""
    with _translate_errors(frame):
        table = _read_table(frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame))
    if not hasattr(frame, "index") or ROWS in table.indexes:
        return table
    numbers = Variable(from_array(np.arange(len(frame))), (ROWS,), index_of=ROWS, listed=False)
    return table.with_variables({PANDAS_INDEX: numbers})


def read_column(column: Any) -> Source:
    """Return a series, an Arrow array or a sequence of lists as one array."""
    with _translate_errors(column):
        if hasattr(column, "to_arrow"):
            column = column.to_arrow()
        elif isinstance(column, list | np.ndarray):
            column = [item.tolist() if _is_foreign_to_arrow(item) else item for item in column]
        cells = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column, from_pandas=True)
        return _read_table(pa.table({UNNAMED: cells})).find(UNNAMED)


def _is_foreign_to_arrow(item: Any) -> bool:
    """Return whether Arrow would misread or refuse this array as one of many lists."""
    return np.ma.isMaskedArray(item) or (isinstance(item, np.ndarray) and item.dtype == "M8[D]")


def _read_table(table: pa.Table) -> Bundle:
    file = tempfile.TemporaryFile(dir=runtime().settings.temp_dir)  # noqa: SIM115
    pq.write_table(table, file, compression="none", use_dictionary=False)
    file.flush()
    return read_table([InputFile(file, "the data frame")], TableOptions())


@contextmanager
def _translate_errors(value: Any) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"this {type(value).__name__} cannot be read as a table's columns ({error}).") from error
