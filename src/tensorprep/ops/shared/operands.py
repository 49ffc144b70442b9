"""Operands that pick or name positions: index lists, masks and names."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import starmap

import numpy as np

from tensorprep.backend.casting import exact_scalar, to_index_array
from tensorprep.backend.masks import first_true
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import Deferred, InMemory, Mapped, from_array, host_blocks, load_values
from tensorprep.engine.sources.positions import true_positions
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.model.dtypes import (
    TEXT,
    DType,
    is_bool,
    is_float,
    is_integer,
    is_integer_or_float,
    is_masked,
    is_unsigned,
    kind_of,
    value_dtype,
)
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import fill_missing, missing_mask, missing_placeholder, with_missing
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Ragged
from tensorprep.model.text import text_array, to_text
from tensorprep.model.wording import format_list, format_shape, quote_key


class Inline(InMemory):
    """A list that was typed out, and so has no dtype of its own."""


def require_vector(spec: Spec, flag: str, length: int | None = None) -> None:
    if spec.layout != "dense" or spec.rank != 1:
        is_column = spec.dense and spec.shape[1:] == (1,)
        hint = "Make a list of its one column first, with reshape --key KEY --shape -1." if is_column else ""
        raise UsageError(f"{flag} must be a dense list, not {spec}.", hint=hint)
    if None not in (length, spec.shape[0]) and spec.shape[0] != length:
        raise UsageError(f"{flag} has {format_shape(spec.shape)} values, but the axis has {length}.")


def require_sortable(spec: Spec, flag: str, length: int | None = None) -> None:
    require_vector(spec, flag, length)
    if kind_of(value_dtype(spec.dtype)) not in "biufmMSU":
        raise UsageError(f"{flag} must hold real numbers, dates or text, not {spec}.")


def require_index(spec: Spec, flag: str) -> None:
    require_vector(spec, flag)
    if not is_integer_or_float(value_dtype(spec.dtype)):
        hints = {"b": "For a mask, take has --mask.", "U": "For names, take has --names."}
        raise UsageError(
            f"{flag} must hold whole numbers, not {spec}.", hint=hints.get(kind_of(value_dtype(spec.dtype)), "")
        )


def without_gaps(source: Source, what: str = "the array", *, key: str | None = None) -> Source:
    """Return masked integers or booleans as plain ones, refusing any gap, and another array as it is."""
    if not is_masked(source.spec.dtype):
        return source
    spec = source.spec.replace(dtype=value_dtype(source.spec.dtype))

    def unmask(block: Block, rows: Positions) -> Block:
        if len(gaps := np.argwhere(missing_mask(block.data))):
            row, test = gaps[0][0] if spec.rank else None, f"ismissing({quote_key(key or 'KEY')})"
            if isinstance(block, Ragged):
                row, test = block.indptr.searchsorted(row, side="right") - 1, f"any({test})"
            raise DataError(
                f"{repr(key) if key else what} has a missing value in row {0 if row is None else rows[row]}.",
                hint=f"Drop such rows first, with take --where 'not {test}'.",
            )
        return block.with_data(fill_missing(block.data))

    return Planned(spec) if isinstance(source, Planned) else Mapped(source, spec, unmask)


def read_index(source: Source, size: int, flag: str, *, negative: bool = False) -> Array:
    """Return int64 positions in `range(size)`, on the host. With `negative`, those below 0 count from the end."""
    budget().reserve(8 * source.shape[0], flag)
    values = to_index_array(load_values(without_gaps(source, flag), flag), flag).astype(np.int64, copy=False)
    if negative and len(values) and values.min() < 0:
        values = np.where((values < 0) & (values >= -size), values + size, values)
    return validation.validate_indices(values, size, flag)


def read_mask(source: Source, flag: str) -> Positions:
    """Return the positions at which a list of booleans, or of 0 and 1, is true. A gap is not."""
    with error_context(flag):
        source.spec.replace(dtype=value_dtype(source.spec.dtype)).require_numbers()

    def to_mask(start: int, block: Block) -> Array:
        values = fill_missing(block.data) if source.spec.nullable else block.data
        if (place := first_true((values != 0) & (values != 1))) is not None:
            raise DataError(
                f"{flag} holds {values[place]} at position {start + place}; a mask holds only 0 and 1.",
                hint="For ids, use --index.",
            )
        return values != 0

    return true_positions(starmap(to_mask, with_offsets(host_blocks(source))), source.shape[0])


def to_comparable(number: float, dtype: DType) -> float:
    """Return a number that the user typed in a form that compares correctly with values of `dtype`."""
    if isinstance(number, float):
        return number  # it rounds as the values did, so that 0.1 equals a float32 0.1
    if is_float(dtype):
        return np.float64(number)  # a plain int would round too
    limit = 2**64 if is_unsigned(dtype) else 2**63
    if -(2**63) <= number < limit:
        return number
    return math.copysign(math.inf, number)  # CuPy takes no integer beyond 64 bits


def load_text(source: Source, what: str = "the array") -> Array:
    """Return all the values as text, with missing ones spelt out."""
    values = load_values(source, what)
    if not source.spec.nullable:
        return to_text(values)
    return np.where(missing_mask(values), missing_placeholder(source.spec.categories), to_text(fill_missing(values)))


def join_names(columns: Mapping[str, Source]) -> Source:
    """Return, for each position, the values of these vectors joined by `_`."""
    length = next(iter(columns.values())).spec.shape[0]
    for key, column in columns.items():
        require_sortable(column.spec, f"'{key}'", length)

    def join() -> Source:
        from tensorprep.engine.executors.groups import find_groups
        from tensorprep.engine.executors.ordering import number_combinations

        groups = [find_groups(column, f"'{key}'") for key, column in columns.items()]
        codes, count = number_combinations([each.codes for each in groups])
        examples = np.empty(count, np.int64)
        examples[codes] = np.arange(len(codes))
        parts = (load_text(each.names)[each.codes[examples]].tolist() for each in groups)
        names = ["_".join(values) for values in zip(*parts, strict=True)]
        if len(set(names)) < count:
            raise DataError(f"different values of {format_list(columns)} are alike once they are joined by _.")
        return from_array(text_array(names)[codes])

    spec = Spec("dense", (length,), TEXT)
    return Planned(spec) if any(isinstance(each, Planned) for each in columns.values()) else Deferred(spec, join)


def make_scalar(number: float, dtype: DType) -> Array:
    """Return a number that the user typed as one value of `dtype`, which must hold it."""
    value = exact_scalar(number, value_dtype(dtype))
    return with_missing(np.asarray(value), np.False_) if is_masked(dtype) else value


def value_range(dtype: DType) -> tuple[float, float]:
    """Return the least and the greatest value of a real dtype."""
    if is_bool(dtype):
        return False, True
    if is_integer(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -math.inf, math.inf


def require_time_counts(spec: Spec) -> None:
    """Refuse an array that cannot hold the counts of a unit of time."""
    if not spec.dense or not is_integer_or_float(value_dtype(spec.dtype)):
        raise UsageError(f"only dense whole numbers can be taken for timestamps, and this is {spec}.")
