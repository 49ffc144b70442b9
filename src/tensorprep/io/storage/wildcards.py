"""Globs, over a disk or a bucket."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice, takewhile

from tensorprep.io.storage.paths import can_list, is_file, is_folder, list_folder
from tensorprep.io.storage.store import is_url, store_for
from tensorprep.io.storage.urls import Url, hide_secrets
from tensorprep.model.errors import UsageError

_WILDCARD = re.compile(r"(\*\*/|\*+|\?|\[[^/\]]+\])")
_MAX_WALKED = 20_000
"""Up to so many objects, one listing of a whole prefix is quicker than one of each folder in it."""


def split_glob(text: str) -> list[str]:
    """Return literal texts, with the wildcards between them. A URL has none in its host or its query."""
    if not is_url(text):
        return _WILDCARD.split(os.path.expanduser(text))
    root, path = split_root(text)
    first, *rest = _WILDCARD.split(path)
    return [root + first, *rest]


def is_glob(text: str) -> bool:
    return len(split_glob(text)) > 1 if is_url(text) else bool(_WILDCARD.search(text))


def find_paths(pattern: str, folder: str, folder_endings: tuple[str, ...] = ("",)) -> list[str]:
    """Return the files that match, and the folders with one of these endings, as seen from a local `folder`."""
    import glob

    if not is_url(pattern):
        names = glob.glob(os.path.expanduser(pattern), root_dir=folder or None, recursive=True)
        return [name for name in names if name.endswith(folder_endings) or is_file(os.path.join(folder, name))]
    pattern = hide_secrets(pattern)
    if not is_glob(pattern):
        is_there = is_file(pattern) or (pattern.endswith(folder_endings) and is_folder(pattern))
        return [pattern] if is_there else []
    if not can_list(pattern):
        raise UsageError(
            f"'{pattern}' is a glob, and a web server cannot list its files.",
            hint="Name each file, or give the address of the bucket, as in s3://.",
        )
    root, path = split_root(pattern)
    steps = [step for step in path.split("/") if step]
    literal = list(takewhile(lambda step: not _WILDCARD.search(step), steps))
    found = dict.fromkeys(_match_objects(root + "".join(f"{step}/" for step in literal), steps[len(literal) :]))
    if pattern.endswith("/"):
        return [name for name in found if name.endswith("/")]
    kept = (name.removesuffix("/") for name in found if name[-1] != "/" or name[:-1].endswith(folder_endings))
    return list(dict.fromkeys(kept))


def _match_objects(prefix: str, steps: Sequence[str]) -> Iterator[str]:
    """Yield the URLs that these steps of a glob lead to from `prefix`. It ends in a slash, as those of folders do."""
    first, *rest = steps
    if rest or first == "**":
        names = [name for name, _ in islice(store_for(prefix).walk(prefix), None if first == "**" else _MAX_WALKED)]
        if first == "**" or len(names) < _MAX_WALKED:
            folders = {name[: slash.end()] for name in names for slash in re.finditer("/", name)}
            yield from (prefix + name for name in [*names, *folders] if _fits(name.rstrip("/").split("/"), steps))
            return
    listing = list_folder(prefix)
    for name in listing.folders:
        if _fits([name], [first]):
            yield from _match_objects(f"{prefix}{name}/", rest) if rest else [f"{prefix}{name}/"]
    if not rest:
        yield from (prefix + name for name in listing.files if _fits([name], [first]))


def _fits(names: Sequence[str], steps: Sequence[str]) -> bool:
    """Match a path step by step. As on a disk, no wildcard stands for the dot that a name begins with."""
    if not names or not steps:
        return not names and not steps
    is_hidden = names[0].startswith(".") and not steps[0].startswith(".")
    if steps[0] == "**":
        return _fits(names, steps[1:]) or (not is_hidden and (_fits(names[1:], steps) or len(names) == len(steps) == 1))
    return not is_hidden and fnmatchcase(names[0], steps[0]) and _fits(names[1:], steps[1:])


def split_root(url: str) -> tuple[str, str]:
    """Return a URL up to the slash after its host or bucket, and the rest, without its secrets."""
    parts = Url.parse(hide_secrets(url))
    return parts.root + parts.path[:1], parts.path[1:]
