"""One text parser for each kind of scalar, whether it was typed in a shell or in YAML."""

from __future__ import annotations

import re

from tensorprep.model.dtypes import INT64_MAX
from tensorprep.model.errors import UsageError

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def parse_integer(text: str) -> int:
    """Parse a decimal integer: 010 is ten, and 1_000 and 1e3 are a thousand."""
    match = re.fullmatch(r"([-+]?[0-9](?:_?[0-9]){0,30})(?:[eE]\+?([0-9]{1,2}))?", text.strip())
    if not match:
        raise UsageError(f"'{text}' is not a whole number.")
    value = int(match[1]) * 10 ** int(match[2] or 0)
    if abs(value) > INT64_MAX:
        raise UsageError(f"{text} does not fit in 64 bits.")
    return value


def parse_number(text: str) -> int | float:
    """Return an int if the text is all digits, so that large ids stay exact, and else a float. 1/255 is allowed."""
    top, slash, bottom = text.partition("/")
    try:
        if slash:
            return float(top) / float(bottom)
        return int(text) if re.fullmatch(r"\s*[-+]?[0-9]{1,20}\s*", text) else float(text)
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"'{text}' is not a number.") from None


def parse_flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise UsageError(f"'{text}' is neither true nor false.")
    return _FLAGS[text.lower()]


def parse_size(text: str) -> int:
    """Return the bytes in a size such as 512M or 1.5GiB."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?)\s*(?:([KMGT])I?)?B?", text.strip().upper())
    size = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if size < 1:
        raise UsageError(f"'{text}' is not a size.", hint="Write it as 512M or 4G.")
    return size


def split_list(text: str) -> list[str]:
    """Return the items of `a,b,c`, with or without brackets around them."""
    inner = text.strip()
    if inner[:1] + inner[-1:] in ("[]", "()"):
        inner = inner[1:-1].strip()
    return [item.strip() for item in inner.removesuffix(",").split(",")] if inner else []
