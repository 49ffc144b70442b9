"""Text that is mostly numbers or times, and so would be put in another order than it seems to have."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tensorprep.engine.executors.select import select
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.model.errors import DataError
from tensorprep.model.missing import missing_mask
from tensorprep.model.source import Source
from tensorprep.model.text import decode_if_bytes

if TYPE_CHECKING:
    from decimal import Decimal

_NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")
_TIME = re.compile(r"(?:[0-9]{4}-[0-9]{1,2}-[0-9]|[0-9]{1,9}:[0-9]{2})[-+0-9:.TZ ]{0,40}")
_SAMPLE_SIZE = 1000
_REMEDY = "Correct or empty the cells that are no number or time, and read the column with from-table --types."


def require_quantities(names: Source, flag: str) -> None:
    """Refuse to rank by these distinct, sorted texts if they are meant as numbers or times, and do not rank so."""
    misfit, misorder = _find_faults(names)
    if misorder:
        raise DataError(f"{flag} is text, in which {misorder}.", hint=_REMEDY)
    if misfit is not None:
        raise DataError(f"{flag} is text, and {misfit[:40]!r} has no place among its numbers or times.", hint=_REMEDY)


def require_intended_text(names: Source, flag: str) -> None:
    """Refuse to sort numbers or times that one cell has left as text. Text that is all numbers was declared so."""
    misfit, misorder = _find_faults(names)
    if misorder and (misfit is not None or _has_times(names)):
        raise DataError(f"{flag} is text, in which {misorder}.", hint=f"If that is meant, add --as-text. {_REMEDY}")


def find_word_among_numbers(column: Source) -> str | None:
    """Return a cell without digits, such as `?`, of a text vector in which most cells are numbers."""
    sample = _sample(column)
    if 2 * sum(bool(_NUMBER.fullmatch(text)) for text in sample) <= len(sample):
        return None
    return next((text for text in _list_texts(column) if not re.search("[0-9]", text)), None)


def _find_faults(names: Source) -> tuple[str | None, str | None]:
    """Return a text that is no quantity, and a description of two that are out of order, if most are quantities."""
    sample = _sample(names)
    if 2 * sum(_parse(text) is not None for text in sample) <= len(sample):
        return None, None
    misfit = misorder = None
    last_text, last_value = "", None
    for text in _list_texts(names):
        value = _parse(text)
        if value is None:
            misfit = text
        else:
            if last_value is not None and value < last_value:
                misorder = f"{last_text!r} comes before {text!r}"
            last_text, last_value = text, value
        if misorder and misfit is not None:
            break
    return misfit, misorder


def _parse(text: str) -> list[Decimal] | None:
    """Return a number, or the fields of a time from the largest down."""
    from decimal import Decimal

    if _NUMBER.fullmatch(text):
        return [Decimal(text)]
    if _TIME.fullmatch(text):
        return [Decimal(field) for field in re.findall(r"[0-9]+(?:\.[0-9]+)?", text)]
    return None


def _has_times(names: Source) -> bool:
    return any(map(_TIME.fullmatch, _sample(names)))


def _sample(names: Source) -> list[str]:
    count = names.shape[0]
    return list(_list_texts(select(names, range(0, count, count // _SAMPLE_SIZE + 1))))


def _list_texts(names: Source) -> Iterator[str]:
    for block in host_blocks(names):
        yield from decode_if_bytes(block.data[~missing_mask(block.data)]).tolist()
