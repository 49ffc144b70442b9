"""Decimal commas, and the marks that group thousands."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa

from tensorprep.engine.sources.text import utf8_blocks
from tensorprep.io.table.arrow import Cells, compute, from_utf8, null_mask
from tensorprep.io.table.cells import matches, trim
from tensorprep.model.source import Source
from tensorprep.model.table import NO_VALUE

_GROUPING = " '\xa0\u202f"
_MAY_BE_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"


def _number_pattern(mark: str) -> str:
    """Return the pattern of a number with this decimal mark, whose thousands the other mark may group."""
    other = "." if mark == "," else ","
    return (
        rf"[-+]?(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_GROUPING}][0-9]{{3}})+)(?:[{mark}][0-9]+)?(?:[eE][-+]?[0-9]+)?"
    )


def find_decimal_marks(cells: Sequence[str]) -> set[str]:
    """Return the marks that these cells show to be decimal, as 0,5 does and 1,500 does not."""
    telling = [cell for cell in cells if re.search("[.,]", cell) and not re.fullmatch(_MAY_BE_THOUSANDS, cell)]
    return {
        mark for mark in ".," if any(mark in cell and re.fullmatch(_number_pattern(mark), cell) for cell in telling)
    }


def to_plain_numbers(cells: Cells, mark: str) -> Cells:
    """Return the cells with a decimal point and no grouping. A number with the other decimal mark is then none."""
    pc, other = compute(), "." if mark == "," else ","
    cells = trim(cells)
    is_number = pc.match_substring_regex(cells, f"^{_number_pattern(mark)}$")
    ungrouped = pc.replace_substring_regex(cells, f"[{other}{_GROUPING}]", "")
    plain = pc.if_else(is_number, ungrouped, pc.replace_substring(cells, other, "?"))
    return pc.replace_substring(plain, mark, ".")


def find_doubtful_number(text: Source) -> str | None:
    """Return a cell such as 1.500, if the column would be numbers under either decimal mark."""
    example = None
    for block in utf8_blocks(text):
        cells = from_utf8(block, nullable=True)
        doubtful = matches(cells, _MAY_BE_THOUSANDS)
        if not (doubtful | null_mask(cells) | matches(cells, f"[-+]?[0-9]{{1,3}}|{NO_VALUE}")).all():
            return None
        if example is None and doubtful.any():
            example = cells.cast(pa.large_binary())[int(doubtful.argmax())].as_py().decode()
    return example
