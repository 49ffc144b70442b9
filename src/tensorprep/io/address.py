"""`FILE`, `FILE:KEY` and `-`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from tensorprep.io.format import extensions
from tensorprep.model.errors import UsageError

_LONGEST_PATH = 4096


class Address(NamedTuple):
    path: str
    key: str | None = None

    def __str__(self) -> str:
        return self.path if self.key is None else f"{self.path}:{self.key}"


def is_file(path: str) -> bool:
    return os.path.exists(path) and not os.path.isdir(path)


def parse_address(text: str, folder: str = "", exists: Callable[[str], bool] = is_file) -> Address:
    """Split after the longest prefix that is a file, or else after the first known extension.

    A relative path is taken from `folder`.
    """
    if not _is_name(text):
        raise UsageError(f"{text!r} is not a file name.")
    if text == "-" or text.startswith("-:"):
        return Address("-", text[2:].strip("/") or None)
    colons = [place for place, character in enumerate(text[:_LONGEST_PATH]) if character == ":" and place]
    ends = [*colons, len(text)]
    paths = {end: os.path.join(folder, os.path.expanduser(text[:end])) for end in ends}
    existing = (end for end in reversed(ends) if exists(paths[end]))
    by_extension = (end for end in ends if text[:end].lower().endswith(tuple(extensions())))
    end = next(existing, None) or next(by_extension, len(text))
    return Address(paths[end], text[end + 1 :].strip("/") or None)


def _is_name(text: str) -> bool:
    try:
        return bool(text) and b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False
