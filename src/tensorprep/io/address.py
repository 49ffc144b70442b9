"""`FILE`, `FILE:KEY` and `-`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from tensorprep.io.registry import extensions, usual_name
from tensorprep.io.storage.journal import settle
from tensorprep.io.storage.paths import is_file
from tensorprep.io.storage.store import is_url
from tensorprep.io.storage.urls import SCHEMES, Url, hide_secrets
from tensorprep.model.errors import UsageError

_LONGEST_PATH = 4096
# pathlib makes s3:/bucket of s3://bucket.
_URL = r"(?i)\w://|^(s3|gs|gcs|az|abfss?|hdfs|https?|s?ftp|file):/"


class Address(NamedTuple):
    path: str
    key: str | None = None

    def __str__(self) -> str:
        return self.path if self.key is None else f"{self.path}:{self.key}"


def parse_address(text: str, folder: str = "", exists: Callable[[str], bool] = is_file) -> Address:
    """Split after the longest prefix that is a file, or else the first known extension, or else the longest folder.

    A relative path is taken from `folder`.
    """
    if not _is_name(text):
        raise UsageError(f"{text!r} is not a file name.")
    if text == "-" or text.startswith("-:"):
        return Address("-", text[2:].strip("/") or None)
    if is_url(text) and Url.parse(text).scheme in SCHEMES:
        return _parse_url(hide_secrets(text))
    colons = [place for place, character in enumerate(text[:_LONGEST_PATH]) if character == ":" and place]
    ends = [*colons, len(text)]
    paths = {end: os.path.join(folder, os.path.expanduser(text[:end])) for end in ends}
    existing = (end for end in reversed(ends) if exists(paths[end]))
    by_extension = (end for end in ends if usual_name(text[:end]).endswith(tuple(extensions())))
    folders = (end for end in reversed(ends) if os.path.isdir(settle(paths[end])))
    end = next(chain(existing, by_extension, folders), len(text))
    refuse_url(text, path=text[:end])
    return Address(paths[end], text[end + 1 :].strip("/") or None)


def _parse_url(text: str) -> Address:
    """Split after the first known extension. Nothing is asked of the server."""
    start = len(Url.parse(text).root)
    colons = [place for place, character in enumerate(text[:_LONGEST_PATH]) if character == ":" and place > start]
    end = next((end for end in colons if usual_name(text[:end]).rstrip("/").endswith(tuple(extensions()))), len(text))
    return Address(text[:end], text[end + 1 :].strip("/") or None)


def refuse_url(text: str, *, path: str | None = None) -> None:
    """Raise if a local path looks like a URL. Where `text` also holds a key, only its `path` counts."""
    if lost := re.match(rf"(?i)({'|'.join(SCHEMES)}):/(?!/)", path or text):
        raise UsageError(
            f"{text} is a URL that has lost a slash of {lost[1]}://.",
            hint="In Python, give a URL as a string, as pathlib drops one.",
        )
    if ":/" in text and re.search(_URL, path or text):
        raise UsageError(
            f"{hide_secrets(text)} is a URL of a kind that cannot be read or written.",
            hint="Name a local path, or a URL that begins with s3://, gs://, az://, http:// or https://.",
        )


def _is_name(text: str) -> bool:
    try:
        return bool(text) and b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False
