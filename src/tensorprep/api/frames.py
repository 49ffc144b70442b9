"""Data frames and columns of pandas, Polars and Arrow. They pass through Parquet, and so mean what a file would."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tensorprep.engine.runtime.context import runtime
from tensorprep.io.registry import read_table
from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Source
from tensorprep.model.table import TableOptions


def read_frame(frame: Any) -> Bundle:
    """Return a data frame as an array for each column."""
    with _translate_errors(frame):
        return _read_table(pa.table(frame))


def read_column(column: Any) -> Source:
    """Return a series, an Arrow array or a sequence of lists as one array."""
    with _translate_errors(column):
        cells = (
            pa.chunked_array(column) if hasattr(column, "__arrow_c_stream__") else pa.array(column, from_pandas=True)
        )
        return _read_table(pa.table({UNNAMED: cells})).find(UNNAMED)


def _read_table(table: pa.Table) -> Bundle:
    file = tempfile.TemporaryFile(dir=runtime().settings.temp_dir)  # noqa: SIM115
    pq.write_table(table, file, compression="none", use_dictionary=False)
    file.flush()
    return read_table(InputFile(file, "the data frame"), TableOptions())


@contextmanager
def _translate_errors(value: Any) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"this {type(value).__name__} cannot be read as a table's columns ({error}).") from error
