"""Whether a list's first line names its columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum, auto

from tensorprep.io.text.dialect import is_number

_WORDS = """
barcode cell class col column count dest destination dst edge end ensembl feature from gene head id idx index indices
item key label mask movie name node number position rating relation row sample score source src start symbol tail
target time timestamp to type user val value vertex weight word
"""
_USUAL = re.compile(f"(?i)(?:(?:{'|'.join(_WORDS.split())})s?[ ._-]?){{1,4}}")


class FirstLine(Enum):
    DATA = auto()
    HEADER = auto()
    """It is made of the words that headers use, or leaves a row-number column unnamed."""
    ABOVE_NUMBERS = auto()
    """A header to a list of numbers, but the first name to a list of names."""
    UNKNOWN = auto()
    """Text above text, which counts as data."""


def judge(first: Sequence[str], below: Sequence[Sequence[str]]) -> FirstLine:
    """`below` is a sample of the other rows."""
    if len(first) > 1 and not first[0] and below and all(row[0].isdigit() for row in below):
        return FirstLine.HEADER
    if any(map(_is_value, first)):
        mixed = any(_USUAL.fullmatch(item) and _holds_values(below, place) for place, item in enumerate(first))
        return FirstLine.HEADER if mixed else FirstLine.DATA
    recurs = not set(first).isdisjoint(item for row in below for item in row)
    if all(map(_USUAL.fullmatch, first)) and not recurs:
        return FirstLine.HEADER
    if any(_holds_values(below, place) and not re.match("[-+.]?[0-9]", item) for place, item in enumerate(first)):
        return FirstLine.ABOVE_NUMBERS
    return FirstLine.DATA if recurs else FirstLine.UNKNOWN


def is_reversed(header: Sequence[str]) -> bool:
    """Whether it puts an edge's target before its source."""
    patterns = ("(?i)target|dst|dest|destination|to", "(?i)source|src|from")
    return len(header) > 1 and all(map(re.fullmatch, patterns, header))


def _is_value(item: str) -> bool:
    return is_number(item) or item.lower() in ("true", "false")


def _holds_values(rows: Sequence[Sequence[str]], place: int) -> bool:
    return 2 * sum(_is_value(row[place]) for row in rows) > len(rows)
