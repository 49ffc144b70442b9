"""Files that may not exist yet: single ones, and families such as `shard-{i}.npz` or `raw/*.h5`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Generic, NamedTuple, TypeVar

from tensorprep.io.storage.paths import join, real_path
from tensorprep.io.storage.store import is_url
from tensorprep.io.storage.wildcards import split_glob
from tensorprep.pipeline import patterns

T = TypeVar("T")
_WILDCARD_MEANINGS = {"**/": "(?:.*/)?", "**": ".*", "?": "[^/]"}


class FileSet(NamedTuple):
    """One real path, `head`, or a family of paths that begin with `head`, match `middle` and end with `tail`."""

    head: str
    middle: str = ""
    tail: str = ""
    key: str | None = None
    """Set where only this array or group is meant. An output's may have fields."""

    def includes(self, path: str) -> bool:
        if not self.middle:
            return path == self.head
        ends_fit = path.startswith(self.head) and path[len(self.head) :].endswith(self.tail)
        return ends_fit and bool(re.fullmatch(self.middle, path[len(self.head) : len(path) - len(self.tail)]))

    def may_overlap(self, other: FileSet) -> bool:
        """Return whether a path may be in both. Two families are compared only by their ends and their depth."""
        if not (self.middle and other.middle):
            return self.includes(other.head) if self.middle else other.includes(self.head)
        depths = {files._depth for files in (self, other)}
        return (
            (self.head.startswith(other.head) or other.head.startswith(self.head))
            and (self.tail.endswith(other.tail) or other.tail.endswith(self.tail))
            and (len(depths) == 1 or None in depths)
        )

    def contents(self) -> FileSet:
        """Return the family of all that is within this one path, should it be a folder."""
        return FileSet(os.path.join(self.head, ""), ".*")

    def keys_overlap(self, other: FileSet) -> bool:
        """Return whether one key may be the other, or lie within it."""
        if self.key is None or other.key is None:
            return True
        pairs = zip(self.key.split("/"), other.key.split("/"), strict=False)
        return all(_may_fill(ours, theirs) or _may_fill(theirs, ours) for ours, theirs in pairs)

    @property
    def literal_key(self) -> list[str]:
        """The steps of the key, up to the first that has a field."""
        if self.key is None:
            return []
        return list(takewhile(lambda step: "{" not in step, self.key.split("/")))

    @property
    def _depth(self) -> int | None:
        if ".*" in self.middle:
            return None
        return (self.head + self.middle.replace("^/", "") + self.tail).count("/")


def _may_fill(pattern: str, name: str) -> bool:
    """Return whether the fields of `pattern` can be filled to give `name`, whose own fields count as 0."""
    if "{" not in pattern:
        return pattern == name
    literals, fields = patterns.split_pattern(pattern)
    regexes = [*map(patterns.field_regex, fields), ""]
    regex = "".join(re.escape(literal) + after for literal, after in zip(literals, regexes, strict=True))
    return bool(re.fullmatch(regex, "0".join(patterns.split_pattern(name)[0])))


def normalize_path(path: str) -> str:
    """Return the shortest spelling of `path`. A `..` stays where it follows a symlink, as it then leads elsewhere."""
    if is_url(path):
        return path
    short = os.path.normpath(path)
    if ".." in path and os.path.realpath(short) != os.path.realpath(path):
        from pathlib import PurePath

        return str(PurePath(path))
    return short


def from_pattern(folder: str, name: str, key: str | None, *, fields: bool) -> FileSet:
    literals, names = patterns.split_pattern(name) if fields else ([name], [])
    return _make_file_set(folder, literals, [patterns.field_regex(field) for field in names], key)


def from_glob(folder: str, glob: str) -> FileSet:
    pieces = split_glob(glob)
    return _make_file_set(folder, pieces[::2], [_wildcard_regex(wildcard) for wildcard in pieces[1::2]], None)


def _wildcard_regex(wildcard: str) -> str:
    if wildcard.startswith("["):
        from fnmatch import translate

        return translate(wildcard).removesuffix(r"\Z").removesuffix(r"\z")
    return _WILDCARD_MEANINGS.get(wildcard, "[^/]*")


def _make_file_set(folder: str, literals: list[str], regexes: list[str], key: str | None) -> FileSet:
    first, *rest = literals
    if not rest:
        return FileSet(real_path(join(folder, first)), key=key)
    rest = [re.sub(r"/(\.?/)+", "/", literal) for literal in rest]
    parent, start = os.path.split(join(folder, first))
    middle = "".join(regex + re.escape(literal) for regex, literal in zip(regexes, [*rest[:-1], ""], strict=True))
    return FileSet(os.path.join(real_path(os.path.join(parent or ".", "")), start), middle, rest[-1], key)


class FileIndex(Generic[T]):
    """Finds the entries that may overlap a set of files, without comparing thousands of them in pairs."""

    def __init__(self) -> None:
        self._by_head: dict[str, list[tuple[FileSet, T]]] = {}
        self._family_head_lengths: set[int] = set()

    def add(self, files: FileSet, owner: T) -> None:
        self._by_head.setdefault(files.head, []).append((files, owner))
        if files.middle:
            self._family_head_lengths.add(len(files.head))

    def overlapping(self, files: FileSet) -> Iterator[tuple[FileSet, T]]:
        if files.middle:
            heads = [head for head in self._by_head if head.startswith(files.head) or files.head.startswith(head)]
        else:
            heads = list({files.head[:length]: None for length in [len(files.head), *self._family_head_lengths]})
        return (entry for head in heads for entry in self._by_head.get(head, ()) if entry[0].may_overlap(files))
