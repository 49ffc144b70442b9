"""Tables of any length, printed a row at a time. No cell is ever broken."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from tensorprep.cli.options import one_line

T = TypeVar("T")
_GAP = "   "
_WIDEST_KEY_COLUMN = 120


def print_table(
    titles: list[str], items: Sequence[T], format_row: Callable[[T], list[str]], *, right: Collection[str]
) -> None:
    """Print a row for each item, with the columns titled `right` aligned to the right.

    The first column holds keys. A key that leaves the other columns no room gets a line of its own.
    """
    widths = list(map(len, titles))
    for item in items:
        widths = list(map(max, widths, _measure(_escape(format_row(item)))))
    room = _WIDEST_KEY_COLUMN
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - sum(widths[1:]) - len(_GAP) * len(widths)
    widths[0] = min(widths[0], max(room, len(titles[0])))

    def format_line(cells: list[str]) -> str:
        padded = []
        for title, cell, length, width in zip(titles, cells, _measure(cells), widths, strict=True):
            padding = " " * (width - length)
            padded.append(padding + cell if title in right else cell + padding)
        return f"  {_GAP.join(padded).rstrip()}\n"

    rule = "─" if sys.stdout.encoding.lower().startswith("utf") else "-"
    sys.stdout.write(f"\n{format_line(titles)} {rule * (sum(widths) + len(_GAP) * (len(widths) - 1) + 2)}\n")
    for item in items:
        key, *cells = _escape(format_row(item))
        if _measure([key])[0] > widths[0]:
            sys.stdout.write(f"  {key}\n")
            key = ""
        sys.stdout.write(format_line([key, *cells]))
    sys.stdout.write("\n")


def _escape(cells: list[str]) -> list[str]:
    return [cell if cell.isprintable() else one_line(cell) for cell in cells]


def _measure(cells: list[str]) -> list[int]:
    """Return the columns that each text takes in a terminal."""
    if all(map(str.isascii, cells)):
        return list(map(len, cells))
    from rich.cells import cell_len

    return list(map(cell_len, cells))
