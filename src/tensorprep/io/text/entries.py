"""What Matrix Market and FROSTT share: parsing, spooling and writing entries, and our comment on their dtype."""

from __future__ import annotations

import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorprep.backend.casting import convert, lossy_mask
from tensorprep.engine.executors.elementwise import masked_to_float
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.runtime.context import budget, detail, note
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Streamed, host_blocks
from tensorprep.engine.sources.streams import block_spans, merge_small_blocks, split_block
from tensorprep.io.text.stream import bad_line
from tensorprep.model.dtypes import INT64_MAX, DType, format_dtype, index_dtype, is_complex, kind_of, value_dtype
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import MAX_RANK, Shape, Spec
from tensorprep.model.tensors import Array, Block, Coo

_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bBhHiIqQefdFD"}
_WIDEST = {"b": np.int64, "i": np.int64, "u": np.uint64, "f": np.float64, "c": np.complex128}
_warning_filters = threading.Lock()
"""They are the whole process's, so threads take turns to change them."""


class TypeComment(NamedTuple):
    dtype: DType
    shape: Shape | None = None

    def __str__(self) -> str:
        shape = f" shape={','.join(map(str, self.shape))}" if self.shape else ""
        return f"tensorprep dtype={self.dtype.name}{shape}"


def read_type_comment(number: int, comment: str) -> TypeComment | None:
    match = re.fullmatch(r"\s*[#%] tensorprep dtype=(\w+)(?: shape=([0-9]{1,19}(?:,[0-9]{1,19})*))?\s*", comment)
    if not match:
        return None
    shape = tuple(map(int, match[2].split(","))) if match[2] else ()
    if match[1] not in _DTYPES or len(shape) > MAX_RANK or max(shape, default=0) > INT64_MAX:
        raise bad_line(number, comment, "names an impossible dtype or shape. Correct it, or remove it.")
    return TypeComment(_DTYPES[match[1]], shape or None)


def require_writable(spec: Spec, ending: str, kinds: str) -> None:
    dtype = value_dtype(spec.dtype)
    if spec.layout == "list":
        raise UsageError(f"a {ending} file cannot hold lists.", hint="Write .npz, .h5 or .parquet instead.")
    if kind_of(dtype) not in kinds or dtype.name not in _DTYPES:
        raise UsageError(f"a {ending} file cannot hold {format_dtype(dtype)}.", hint="Write .npz or .h5 instead.")


def gaps_as_nan(source: Source) -> Source:
    if source.spec.nullable:
        note("this format has no missing values, so any that there are become NaN, in floats.")
    return masked_to_float(source)


def widest_dtype(dtype: DType) -> DType:
    """Return the type in which values are printed and parsed, so that any reader gets them exactly."""
    return np.dtype(_WIDEST[kind_of(dtype)])


def narrow_values(values: Array, type_comment: TypeComment | None) -> Array:
    if type_comment is None or values.dtype == type_comment.dtype:
        return values
    if is_complex(values.dtype) and not is_complex(type_comment.dtype):
        raise FileError(
            f"the values are complex, but a comment says '{type_comment}'.", hint="Correct it, or remove it."
        )
    result = convert(values, type_comment.dtype)
    lost = lossy_mask(values, result)
    if lost is not None and lost.any():
        raise FileError(
            f"the value {values[lost][0]} does not fit the comment '{type_comment}'.", hint="Correct it, or remove it."
        )
    return result


def number_columns(text: str, dtypes: Sequence[Any], delimiter: str | None = None) -> list[Array]:
    """Return an array for each column, or raise a ValueError. A delimiter of None is any run of spaces and tabs."""
    record = np.dtype([("", dtype) for dtype in dtypes])
    with _warning_filters, warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)  # before 2.3, NumPy only warns as it reads 1.5 as 1
        warnings.simplefilter("ignore", UserWarning)  # for a text without data
        rows = np.loadtxt(text.split("\n"), record, comments=None, delimiter=delimiter, ndmin=1)
    return [np.ascontiguousarray(rows[name]) for name in record.names or ()]


class SpooledEntries:
    def __init__(self) -> None:
        self._spool = Spool()
        self._blocks: list[list[Array]] = []

    def add(self, data: Array, coords: Sequence[Array]) -> None:
        self._blocks.append([self._spool.store(array) for array in (data, *coords)])

    def source(self, shape: Shape, dtype: DType, bases: Sequence[int] = ()) -> Source:
        """Return the entries as a COO array. `bases` are the numbers from which each axis was counted, if not 0."""
        bases, id_dtype = bases or [0] * len(shape), index_dtype(*shape)

        def read_blocks() -> Iterator[Coo]:
            for data, *coords in self._blocks:
                for start, stop in block_spans(len(data), budget().block_items):
                    ids = [each[start:stop] for each in coords]
                    ids = [each - base if base else each for each, base in zip(ids, bases, strict=True)]
                    yield Coo(data[start:stop], tuple(each.astype(id_dtype, copy=False) for each in ids), shape)

        spec = Spec("coo", shape, dtype, sum(len(block[0]) for block in self._blocks))
        return Streamed(spec, lambda: merge_small_blocks(read_blocks(), budget().cache_items))


def entries_to_write(source: Source) -> Source:
    if source.spec.layout != "coo":
        detail(f"this format lists entries, so the {source.spec.layout} array will be read back as coo.")
    return to_coo(source)


def widened_blocks(source: Source) -> Iterator[Block]:
    """Yield small blocks in the widest dtype, since text takes many times the room of its values."""
    dtype = widest_dtype(source.spec.dtype)
    for whole in host_blocks(source):
        for block in split_block(whole, budget().cache_items):
            if block.data.size:
                yield block.with_data(block.data.astype(dtype))
