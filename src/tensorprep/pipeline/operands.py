"""Finds the arrays and files that an op's operands name."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorprep.io.address import Address, parse_address
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError, about
from tensorprep.model.scalars import parse_number, split_list
from tensorprep.model.source import Source
from tensorprep.model.spec import MAX_RANK
from tensorprep.model.tensors import Dense
from tensorprep.ops.base.kinds import FILE, NAMES, Kind, Operand
from tensorprep.ops.base.op import Op
from tensorprep.ops.base.operands import Inline
from tensorprep.pipeline.steps import Apply

_LOOKS_LIKE_A_FILE = r"[^,]*\.(np[yz]|h5\w*|hdf5?|txt|csv|tsv|mtx|tns|gz|mat|loom)(:.*)?"
_AS_TYPED = "text"
"""The hidden member in which a text file offers its items unparsed, so that the name 007 is not 7."""


def bind(step: Apply, bundle: Bundle, reader: Reader, folder: str) -> Op:
    """The step's op, with a source or a bundle in the place of each operand."""

    def find(kind: Kind, value: Any) -> Any:
        if isinstance(value, Operand):
            return _find(kind, value, bundle, reader, folder)
        return value

    values = {}
    for name, value in step.params.items():
        declared = step.op.params()[name]
        with about(f"--{name}" if not declared.positional else name):
            values[name] = (
                tuple(find(declared.kind, item) for item in value) if declared.repeated else find(declared.kind, value)
            )
    return step.op(values)


def operand_address(kind: Kind, operand: Operand, folder: str, exists: Callable[[str], bool]) -> Address | None:
    """The file that an operand names, or None if it is an inline list or an array in hand."""
    text = operand.text
    if operand.items is not None or not text or (text.startswith(":") and kind is not FILE):
        return None
    if kind is not FILE and re.fullmatch(r"[-+0-9.,eE\s\[\]]*[0-9][-+0-9.,eE\s\[\]]*", text):
        return None
    address = parse_address(text, folder, exists)
    named = kind is FILE or address.path == "-" or exists(address.path) or re.fullmatch(_LOOKS_LIKE_A_FILE, text)
    return address if named else None


def _find(kind: Kind, operand: Operand, bundle: Bundle, reader: Reader, folder: str) -> Source | Bundle:
    address = operand_address(kind, operand, folder, reader.exists)
    if address is not None:
        found = reader.bundle(address)
        if kind is FILE:
            return found
        as_typed = _AS_TYPED if address.key is None else f"{_AS_TYPED}/{address.key}"
        if kind is NAMES and found.conventions.format == "text" and as_typed in found.members:
            return found.members[as_typed]
        with about(address.path):
            return found.arrays[found.default_key("Name one, as FILE:KEY")]
    if kind is FILE:
        raise UsageError(f"'{operand.text}' is not the address of a file.")
    if operand.items is None and operand.text.startswith(":"):
        return bundle.find(operand.text[1:])
    if kind is NAMES:
        return Inline(Dense(np.array(split_list(operand.text) if operand.items is None else operand.items, str)))
    return Inline(Dense(_inline_numbers(operand.text)))


def _inline_numbers(text: str) -> np.ndarray[Any, Any]:
    """`0,4,2`, or rows such as `[[1,2],[3,4]]`."""
    levels: list[list[Any]] = [[]]
    for token in re.findall(r"[\[\]]|[^\[\],\s]+", text):
        if token == "[" and len(levels) <= MAX_RANK:
            levels.append([])
        elif token == "]" and len(levels) > 1:
            closed = levels.pop()
            levels[-1].append(closed)
        else:
            levels[-1].append(_inline_number(token, text))
    items = levels[0][0] if len(levels[0]) == 1 and isinstance(levels[0][0], list) else levels[0]
    try:
        values = np.array(items)
    except ValueError:
        values = np.array(None)
    if len(levels) > 1 or values.dtype.hasobject:
        raise UsageError(f"'{text[:80]}' is not a list, or rows of equal length, of 64-bit numbers.")
    return values if values.size else values.astype(np.int64)


def _inline_number(token: str, text: str) -> bool | int | float:
    if token.lower() in ("true", "false"):
        return token.lower() == "true"
    try:
        return parse_number(token)
    except UsageError:
        raise UsageError(
            f"'{text[:80]}' is neither a file nor a list of numbers. For an array in hand, write :KEY."
        ) from None
