"""Operands that pick or name positions: index lists, masks and names."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tensorprep.backend.casting import to_index_array
from tensorprep.backend.masks import first_true
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import Deferred, InMemory, from_array, load_values
from tensorprep.model.dtypes import (
    TEXT,
    DType,
    is_bool,
    is_float,
    is_integer,
    is_integer_or_float,
    is_unsigned,
    kind_of,
)
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import spell_missing
from tensorprep.model.scalars import parse_number
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.model.text import text_array, to_text
from tensorprep.model.wording import format_list, format_shape


class Inline(InMemory):
    """A list that was typed out, and so has no dtype of its own."""


def require_vector(spec: Spec, flag: str, length: int | None = None) -> None:
    if spec.sparse or spec.rank != 1:
        raise UsageError(f"{flag} must be a dense list, not {spec}.")
    if None not in (length, spec.shape[0]) and spec.shape[0] != length:
        raise UsageError(f"{flag} has {format_shape(spec.shape)} values, but the axis has {length}.")


def require_sortable(spec: Spec, flag: str, length: int | None = None) -> None:
    require_vector(spec, flag, length)
    if kind_of(spec.dtype) not in "biufmMSU":
        raise UsageError(f"{flag} must hold real numbers, dates or text, not {spec}.")


def require_index(spec: Spec, flag: str) -> None:
    require_vector(spec, flag)
    if not is_integer_or_float(spec.dtype):
        hints = {"b": "For a mask, take has --mask.", "U": "For names, take has --names."}
        raise UsageError(f"{flag} must hold whole numbers, not {spec}.", hint=hints.get(kind_of(spec.dtype), ""))


def read_index(source: Source, size: int, flag: str, *, negative: bool = False) -> Array:
    """Return int64 positions in `range(size)`, on the host. With `negative`, those below 0 count from the end."""
    budget().reserve(8 * source.shape[0], flag)
    values = to_index_array(load_values(source, flag), flag).astype(np.int64, copy=False)
    if negative and len(values) and values.min() < 0:
        values = np.where((values < 0) & (values >= -size), values + size, values)
    return validation.validate_indices(values, size, flag)


def read_mask(source: Source, flag: str) -> Array:
    """Return the positions at which a list of booleans, or of 0 and 1, is true."""
    with error_context(flag):
        source.spec.require_numbers()
    values = load_values(source, flag)
    position = first_true((values != 0) & (values != 1))
    if position is not None:
        raise DataError(
            f"{flag} holds {values[position]} at position {position}; a mask holds only 0 and 1.",
            hint="For ids, use --index.",
        )
    return np.flatnonzero(values)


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


def find_names(wanted: Array, known: Array, what: str) -> Array:
    """Return the position in `known` of each wanted name, which must be there exactly once."""
    absent, duplicated = -1, -2
    position_of: dict[str, int] = {}
    for position, name in enumerate(known.tolist()):
        position_of[name] = duplicated if name in position_of else position
    positions = np.array([position_of.get(name, absent) for name in wanted.tolist()], np.int64)
    for code, problem in ((absent, "not in"), (duplicated, "more than once in")):
        if (wrong := positions == code).any():
            raise DataError(
                f"'{wanted[wrong][0]}' is {problem} {what} ({np.count_nonzero(wrong):,} such in all).",
                hint=f"The names are {format_list(known, 4)}." if code == absent and len(known) else "",
            )
    return positions


def respell_numbers(names: Array, dtype: DType) -> Array:
    """Return the names with each number spelt as a value of `dtype` is, so that 20 finds the coordinate 20.0."""
    return text_array([_respell_number(name, dtype) for name in names.tolist()])


def _respell_number(name: str, dtype: DType) -> str:
    try:
        number = parse_number(name)
    except UsageError:
        return name
    if not is_float(dtype):
        is_whole_float = isinstance(number, float) and number.is_integer() and abs(number) < 2**53
        return str(int(number)) if is_whole_float else name
    with np.errstate(over="ignore"):
        rounded = np.array([number], dtype)
    if (isinstance(number, int) or np.isinf(rounded[0])) and float(rounded[0]) != number:
        return name  # a fraction rounds as the values did, but a whole number must be exact
    return to_text(rounded)[0]


def load_text(source: Source, what: str = "the array") -> Array:
    """Return all the values as text, with missing ones spelt out."""
    return spell_missing(to_text(load_values(source, what)), source.spec)


def join_names(columns: Mapping[str, Source]) -> Source:
    """Return, for each position, the values of these vectors joined by `_`."""
    length = next(iter(columns.values())).spec.shape[0]
    for key, column in columns.items():
        require_sortable(column.spec, f"'{key}'", length)

    def join() -> Source:
        from tensorprep.engine.executors.groups import find_groups, number_combinations

        groups = [find_groups(column, f"'{key}'") for key, column in columns.items()]
        codes, count = number_combinations([each.codes for each in groups])
        examples = np.empty(count, np.int64)
        examples[codes] = np.arange(len(codes))
        parts = (load_text(each.names)[each.codes[examples]].tolist() for each in groups)
        names = ["_".join(values) for values in zip(*parts, strict=True)]
        if len(set(names)) < count:
            raise DataError(f"different values of {format_list(columns)} are alike once they are joined by _.")
        return from_array(text_array(names)[codes])

    return Deferred(Spec("dense", (length,), TEXT), join)


def value_range(dtype: DType) -> tuple[float, float]:
    """Return the least and the greatest value of a real dtype."""
    if is_bool(dtype):
        return False, True
    if is_integer(dtype):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -math.inf, math.inf
