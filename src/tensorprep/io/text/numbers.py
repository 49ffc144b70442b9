"""NumPy's parser for lines of numbers, made strict."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorprep.model.tensors import Array

EXACT_IN_FLOAT = 2**53


def number_columns(text: str, dtypes: Sequence[Any], separator: str | None = None) -> list[Array]:
    """One array for each column, or a ValueError. A separator of None is any run of spaces and tabs."""
    record = np.dtype([("", dtype) for dtype in dtypes])
    with warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)  # before 2.3, NumPy only warns as it reads 1.5 as 1
        warnings.simplefilter("ignore", UserWarning)  # for a text without data
        rows = np.loadtxt(text.split("\n"), record, comments=None, delimiter=separator, ndmin=1)
    return [np.ascontiguousarray(rows[name]) for name in record.names or ()]
