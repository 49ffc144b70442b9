"""The apostrophe that keeps a spreadsheet from running a cell's text as a formula, and its removal on reading."""

from __future__ import annotations

import re

from tensorprep.io.table.arrow import Cells, compute

_OPERAND = r"(?:[0-9.]+|\$?[A-Za-z]{1,3}\$?[0-9]+)"
_KINDS = (
    r"=.",
    r"[-+@].*\w\(",  # a call
    r"[-+@]+\s*[\w.]+\s+\(",
    r"[-+@].*\|.*!",  # a link to another program
    rf"[-+][-+ (]*{_OPERAND}[ )]*[-+*/^&][-+ (]*{_OPERAND}",  # arithmetic
    r"[-+]+\$?[A-Z]{1,3}\$?[0-9]+$",  # another cell
)
FORMULA = rf"^'*[\t\r]*(?s:{'|'.join(_KINDS)})"
"""Text that gets an apostrophe. A formula that has some already gets one more, so that reading can take one off."""


def escape_formulas(cells: Cells) -> Cells:
    return compute().replace_substring_regex(cells, f"({FORMULA})", r"'\1", max_replacements=1)


def unescape_name(name: str) -> str:
    return name[1:] if name.startswith("'") and re.match(FORMULA, name, re.ASCII) else name


def unescape_formulas(cells: Cells) -> Cells:
    if not compute().starts_with(cells, "'").true_count:
        return cells
    return compute().replace_substring_regex(cells, f"^'({FORMULA.removeprefix('^')})", r"\1", max_replacements=1)
