"""Lists of numbers that are typed out, such as `0,4,2` or `[[1,2],[3,4]]`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorprep.model.errors import UsageError
from tensorprep.model.scalars import parse_number
from tensorprep.model.spec import MAX_RANK
from tensorprep.model.tensors import Array
from tensorprep.model.tokens import END, TokenStream

_TOKEN = r"[^\[\],\s]+|\S"


def parse_number_list(text: str) -> Array:
    """Return the array that `text` spells. Commas or spaces separate items, and the outer brackets are optional."""
    items = _parse_items(TokenStream(text, _TOKEN, "the list"), text, depth=0)
    if len(items) == 1 and isinstance(items[0], list):
        items = items[0]
    return exact_array(items)


def exact_array(items: Sequence[Any]) -> Array:
    """Return Python numbers as an array that holds each exactly. NumPy alone would round large integers to float64."""
    try:
        values = np.array(items)
    except ValueError:
        raise UsageError("the rows of a list must have equal lengths.") from None
    if values.dtype.kind not in "fO":
        return values
    given = np.array(items, object).ravel().tolist()
    if all(isinstance(item, int) and 0 <= item < 2**64 for item in given):
        return np.array(items, np.uint64 if given else np.int64)
    for item, value in zip(given, values.ravel().tolist(), strict=True):
        if values.dtype.hasobject or (isinstance(item, int) and item != value):
            raise UsageError(f"no one number type holds all of the list exactly, starting from {item}.")
    return values


def _parse_items(tokens: TokenStream, text: str, depth: int) -> list[Any]:
    """Parse up to the bracket that closes this level, or at the top level, up to the end."""
    if depth > MAX_RANK:
        tokens.fail(f"at most {MAX_RANK} levels of lists")
    items: list[Any] = []
    while not tokens.accept("]" if depth else END):
        if tokens.peek() == END:
            raise UsageError(f"'{text[:80]}' lacks a closing bracket.")
        if tokens.peek() == ",":
            raise UsageError(f"'{text[:80]}' has an empty item.")
        if tokens.accept("["):
            items.append(_parse_items(tokens, text, depth + 1))
        else:
            items.append(_parse_item(tokens.take(), text))
        tokens.accept(",")
    return items


def _parse_item(token: str, text: str) -> bool | int | float:
    if token.lower() in ("true", "false"):
        return token.lower() == "true"
    try:
        return parse_number(token)
    except UsageError:
        is_range = re.fullmatch(r"[-0-9]+(:[-0-9]*)+", text)
        hint = "For a range of rows, use slice." if is_range else "For an array in hand, write :KEY."
        raise UsageError(f"'{text[:80]}' is neither a file nor a list of numbers.", hint=hint) from None
