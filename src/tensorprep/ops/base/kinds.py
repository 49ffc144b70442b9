"""The closed set of parameter types. Each has one text parser, which the shell and YAML share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorprep.model import scalars
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import UsageError, suggest
from tensorprep.model.indexing import parse_index
from tensorprep.model.spec import PartialShape, Shape


class Kind(NamedTuple):
    metavar: str
    parse: Callable[[str], Any]
    annotation: str = "str"
    """The Python type that a caller of the API may give in place of text."""
    choices: tuple[str, ...] = ()


class Operand(NamedTuple):
    """An array that is named and not yet found: `FILE[:KEY]`, `:KEY`, or an inline list."""

    text: str
    items: tuple[str, ...] | None = None
    """The items of a YAML list, which is never an address."""


def choice(*choices: str) -> Kind:
    def parse(text: str) -> str:
        if text not in choices:
            raise UsageError(f"'{text}' is not one of {', '.join(choices)}.", hint=suggest(text, choices))
        return text

    return Kind("|".join(choices), parse, choices=choices)


def integer(least: int, most: int | None = None) -> Kind:
    def parse(text: str) -> int:
        value = scalars.parse_integer(text)
        if value < least or (most is not None and value > most):
            raise UsageError(f"{value} is not {f'at least {least}' if most is None else f'from {least} to {most}'}.")
        return value

    return Kind("N", parse, "int")


def _parse_integers(text: str) -> Shape:
    return tuple(map(scalars.parse_integer, scalars.split_list(text)))


def _parse_new_shape(text: str) -> PartialShape:
    return tuple(None if item == "keep" else scalars.parse_integer(item) for item in scalars.split_list(text))


def _parse_numbers(text: str) -> tuple[int | float, ...]:
    return tuple(map(scalars.parse_number, scalars.split_list(text)))


def _parse_axis(text: str) -> int | str:
    return text if text[:1].isidentifier() else scalars.parse_integer(text)


def _parse_dtype(text: str) -> DType:
    names = sorted({np.dtype(code).name for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]})
    if text not in [*names, "int", "float", "complex", "half", "double", "longdouble"]:
        raise UsageError(f"'{text}' is not a number type.", hint=f"{suggest(text, names)} Types: {', '.join(names)}.")
    return np.dtype(text)


def _parse_name(text: str) -> str:
    name = text.strip("/")
    if "\0" in name or any(step in ("", ".", "..") for step in name.split("/")):
        raise UsageError(f"{text!r} cannot name an array.")
    return name


STRING = Kind("TEXT", str)
NAME = Kind("NAME", _parse_name)
KEY = Kind("KEY", str)
WORDS = Kind("A,B,...", lambda text: tuple(scalars.split_list(text)), "Sequence[str]")
FLAG = Kind("", scalars.parse_flag, "bool")
COUNT = integer(1)
SEED = integer(0, 2**32 - 1)
NUMBER = Kind("X", scalars.parse_number, "float")
NUMBERS = Kind("X,Y,...", _parse_numbers, "Sequence[float] | float")
INTEGERS = Kind("N,M,...", _parse_integers, "Sequence[int] | int")
NEW_SHAPE = Kind("N,M,...", _parse_new_shape, "Sequence[int | str] | int")
AXIS = Kind("AXIS", _parse_axis, "int")
DTYPE = Kind("DTYPE", _parse_dtype, "DTypeLike")
INDEX = Kind("EXPR", parse_index, "Index")
ARRAY = Kind("ARRAY", Operand, "Value")
"""Reaches the op as a `Source`. An inline list holds numbers or booleans."""
NAMES = Kind("NAMES", Operand, "Value")
"""As `ARRAY`, but an inline list holds text."""
FILE = Kind("ADDRESS", Operand, "Value")
"""Reaches the op as a `Bundle`."""

TABLE = Kind("FILE", Operand, "PathLike[str]")
"""Reaches the op as a function from `TableOptions` to the table's columns."""
OPERAND_KINDS = (ARRAY, NAMES, FILE, TABLE)
