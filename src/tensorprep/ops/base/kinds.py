"""The types of parameters. Each parses text from the shell or YAML, and converts values from Python."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np

from tensorprep.model import scalars
from tensorprep.model.dtypes import (
    INT64_MAX,
    NARROW_FLOATS,
    DType,
    format_dtype,
    from_ml_dtype,
    is_convertible,
    is_narrow_float,
    to_native_order,
)
from tensorprep.model.errors import UsageError, suggest
from tensorprep.model.indexing import parse_index
from tensorprep.model.lazy import lazy


class Kind(NamedTuple):
    metavar: str
    parse: Callable[[str], Any]
    annotation: str = "str"
    """The Python type that a caller of the API may give in place of text."""
    choices: tuple[str, ...] = ()
    convert: Callable[[Any], Any] | None = None
    """Checks a value of that type, and returns what `parse` would. A kind of word needs none."""

    @property
    def takes_mapping(self) -> bool:
        """Whether YAML may give a mapping, for `NAME=VALUE`."""
        return self is NAMED_ARRAY or self.annotation.startswith("Mapping")

    def read(self, value: Any) -> Any:
        """Return the parameter's value, given as text or as a Python value."""
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if isinstance(value, str) or self.convert is None:
            return self.parse(str(value))
        return self.convert(value)


class Operand(NamedTuple):
    """An array that is named and not yet found: `FILE[:KEY]`, `:KEY`, or an inline list."""

    text: str
    items: tuple[str, ...] | None = None
    """The items of a YAML list, which is never an address."""
    name: str | None = None
    """What the op is to call it, if it was given as `NAME=ARRAY`."""


def choice(*choices: str) -> Kind:
    def parse(text: str) -> str:
        if text not in choices:
            raise UsageError(f"'{text}' is not one of {', '.join(choices)}.", hint=suggest(text, choices))
        return text

    return Kind("|".join(choices), parse, choices=choices)


def integer(least: int, most: int | None = None) -> Kind:
    def read(given: Any) -> int:
        value = read_integer(given)
        if value < least or (most is not None and value > most):
            wanted = f"at least {least}" if most is None else f"from {least} to {most}"
            raise UsageError(f"{value} is not {wanted}.")
        return value

    return Kind("N", read, "int", convert=read)


def list_of(read_item: Callable[[Any], Any], metavar: str, annotation: str) -> Kind:
    """Return the kind of `a,b,c`, or of a Python sequence. `read_item` takes an item as text or as a value."""

    def read(given: Any) -> tuple[Any, ...]:
        return tuple(map(read_item, scalars.split_list(given) if isinstance(given, str) else to_list(given)))

    return Kind(metavar, read, annotation, convert=read)


def to_list(value: Any) -> list[Any]:
    """Return the items of a Python sequence or array. A lone value stands for a list of one."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def read_integer(value: Any) -> int:
    if isinstance(value, str):
        return scalars.parse_integer(value)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise UsageError(f"{value!r} is not a whole number.")
    if abs(int(value)) > INT64_MAX:
        raise UsageError(f"{value} does not fit in 64 bits.")
    return int(value)


def read_number(value: Any) -> int | float:
    if isinstance(value, str):
        return scalars.parse_number(value)
    if isinstance(value, bool) or not isinstance(value, Number) or isinstance(value, complex | np.complexfloating):
        raise UsageError(f"{value!r} is not a number.")
    if isinstance(value, Integral) and abs(int(value)) < 10**20:  # as far as `parse_number` keeps digits exact
        return int(value)
    try:
        return float(value)  # type: ignore[arg-type]
    except OverflowError:
        raise UsageError("the number is too large for a float.") from None


def _read_size(value: Any) -> int:
    """Return a size or a count. None is -1, for whatever is left."""
    return -1 if value is None else read_integer(value)


def _read_size_or_operand(value: Any) -> int | Operand:
    if isinstance(value, str) and value.strip("-+_.eE0123456789"):
        return Operand(value)
    return _read_size(value)


def _read_new_size(value: Any) -> int | None:
    return None if value == "keep" else _read_size(value)


def _convert_flag(value: Any) -> bool:
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise UsageError(f"{value!r} is neither True nor False.")
    return bool(value)


def _parse_axis(text: str) -> int | str:
    return text if text[:1].isidentifier() else scalars.parse_integer(text)


def _read_axis(value: Any) -> int | str:
    return _parse_axis(value) if isinstance(value, str) else read_integer(value)


def _parse_dtype(text: str) -> DType:
    names = sorted({np.dtype(code).name for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]})
    names += NARROW_FLOATS
    if text not in [*names, "int", "float", "complex", "half", "double", "longdouble"]:
        raise UsageError(f"'{text}' is not a number type.", hint=f"{suggest(text, names)} Types: {', '.join(names)}.")
    return NARROW_FLOATS[text] if text in NARROW_FLOATS else np.dtype(text)


_FAMILIES = (np.number, np.integer, np.signedinteger, np.unsignedinteger, np.inexact, np.floating, np.complexfloating)
"""Older NumPy takes each of these for its widest usual member."""


def _convert_dtype(value: Any) -> DType:
    is_one_type = isinstance(value, np.dtype) or (isinstance(value, type) and value not in _FAMILIES)
    with suppress(TypeError):
        if is_one_type and is_convertible(dtype := from_ml_dtype(np.dtype(value))):
            return to_native_order(dtype)
    raise UsageError(f"{value!r} is not a number type.")


def _require_numpy_dtype(dtype: DType) -> DType:
    if is_narrow_float(dtype):
        raise UsageError(f"only cast gives {format_dtype(dtype)}.", hint="Ask for float32 here, and then use cast.")
    return dtype


def _parse_name(text: str) -> str:
    name = text.strip("/")
    if "\0" in name or any(step in ("", ".", "..") for step in name.split("/")):
        raise UsageError(f"{text!r} cannot name an array.")
    return name


def _parse_named_array(text: str) -> Operand:
    name, equals, address = (part.strip() for part in text.partition("="))
    if not equals or not address:
        raise UsageError(f"'{text}' is not of the form NAME=ARRAY.", hint="An example is mean=stats.npz:mean.")
    return Operand(address, name=_parse_name(name))


STRING = Kind("TEXT", str)
NAME = Kind("NAME", _parse_name)
KEY = Kind("KEY", str)
WORDS = list_of(str, "A,B,...", "Sequence[str]")
FLAG = Kind("", scalars.parse_flag, "bool", convert=_convert_flag)
COUNT = integer(1)
SEED = integer(0, 2**32 - 1)
NUMBER = Kind("X", scalars.parse_number, "float", convert=read_number)
NUMBERS = list_of(read_number, "X,Y,...", "Sequence[float] | float")
INTEGERS = list_of(_read_size, "N,M,...", "Sequence[int] | int")
SIZES = list_of(_read_size_or_operand, "N,M,...", "Sequence[int | str] | int")
"""Each is a number, or an address that reaches the op as a `Source`."""
NEW_SHAPE = list_of(_read_new_size, "N,M,...", "Sequence[int | str] | int")
AXIS = Kind("AXIS", _parse_axis, "int", convert=read_integer)
AXES = list_of(_read_axis, "AXIS,...", "Sequence[int | str] | int")
ANY_DTYPE = Kind("DTYPE", _parse_dtype, "DTypeLike", convert=_convert_dtype)
"""One of NumPy's number types, or a narrow float such as bfloat16."""
DTYPE = ANY_DTYPE._replace(
    parse=lambda text: _require_numpy_dtype(_parse_dtype(text)),
    convert=lambda value: _require_numpy_dtype(_convert_dtype(value)),
)
INDEX = Kind("EXPR", parse_index, "Index")
ARRAY = Kind("ARRAY", Operand, "Value")
"""Reaches the op as a `Source`. An inline list holds numbers or booleans."""
MATRIX = Kind("ARRAY", Operand, "Value")
"""As `ARRAY`, but a table of one row stays a table, with the names of its columns."""
GROUP_KEYS = Kind("ARRAY,...", Operand, "Value")
"""As `ARRAY`, for a repeated parameter, in which keys `a,b` are two arrays."""
NAMES = Kind("NAMES", Operand, "Value")
"""As `ARRAY`, but an inline list holds text."""
ALL_NAMES = Kind("NAMES", Operand, "Value")
"""As `NAMES`, with a name for every position of an axis. So a word may be a key, and keys `a,b` give `A_B`."""
NAME_KINDS = (NAMES, ALL_NAMES)
NAMED_ARRAY = Kind("NAME=ARRAY", _parse_named_array)
"""Reaches the op as a name and a `Source`. YAML and Python also take a mapping of names to arrays."""
FILE = Kind("ADDRESS", Operand, "Value")
"""Reaches the op as a `Bundle`."""

TABLE = Kind("FILE", Operand, "PathLike[str]")
"""Reaches the op as a function from `TableOptions` to the columns of the table that all the files make."""
REFERENCE = Kind("PART|ADDRESS|each|all", Operand, "Value")
"""As `FILE`, but may also be `:KEY`. The name of a part, `each` and `all` stay words."""
OPERAND_KINDS = (ARRAY, MATRIX, GROUP_KEYS, *NAME_KINDS, FILE, TABLE, REFERENCE)
CONDITION = Kind("CONDITION", lazy("ops.shared.condition:parse_condition"))
