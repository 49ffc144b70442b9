"""How sizes, shapes and lists read in messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence


def quote_key(key: str) -> str:
    """Return a key as an expression spells it."""
    return key if re.fullmatch(r"[A-Za-z_][\w./]*", key) else f"`{key}`"


def format_size(nbytes: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if nbytes < 1024:
            return f"{nbytes:.0f} {unit}" if unit == "bytes" else f"{nbytes:.1f} {unit}"
        nbytes /= 1024
    return f"{nbytes:.3g} EiB"


def format_shape(shape: Sequence[int | None]) -> str:
    return " x ".join("?" if size is None else str(size) for size in shape) or "scalar"


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_list(items: Iterable[object], most: int = 12) -> str:
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest
