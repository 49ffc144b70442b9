"""Output names with fields, such as `shard-{i:04d}.npz`."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence

from tensorprep.engine.runtime.context import note
from tensorprep.io.address import Address, parse_address
from tensorprep.io.registry import is_replaceable
from tensorprep.io.storage.paths import is_file, join, real_path
from tensorprep.io.storage.store import is_url
from tensorprep.io.storage.urls import hide_secrets
from tensorprep.io.storage.wildcards import find_paths, split_root
from tensorprep.model.bundle import ValueName
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.text import ERRORS
from tensorprep.model.wording import format_list
from tensorprep.ops.base.output_fields import COUNTERS, FIELDS, GROUP, USUAL_SPLITS

_FIELD = r"\{([a-z]+)(?::(0?[0-9]{0,2})d?)?\}"
_SYNTAX, _INERT = ":{}~-", "\U000f0000\U000f0001\U000f0002\U000f0003\U000f0004"
"""The characters that mean something in an address, and private-use characters that do not."""
_MASK, _UNMASK = str.maketrans(_SYNTAX, _INERT), str.maketrans(_INERT, _SYNTAX)
_UNSAFE_IN_NAME = r"""[%/\\:{}\[\]*?"<>|$]|^[-.~ ]|[. ]\Z"""
Labels = Mapping[str, str | int]


def fields(pattern: str) -> set[str]:
    return {match[1] for match in re.finditer(_FIELD, pattern)}


def split_pattern(pattern: str) -> tuple[list[str], list[str]]:
    """Return the literal texts, and the names of the fields between them."""
    parts = re.split(_FIELD, pattern)
    return parts[::3], parts[1::3]


def fill_field(pattern: str, field: str, name: str) -> str:
    """Return the pattern with one field filled, and the others left."""
    return re.sub(_FIELD, lambda match: name if match[1] == field else match[0], pattern)


def fill_pattern(pattern: str, labels: Labels) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in labels:
            known = f"This run has {', '.join(f'{{{name}}}' for name in labels)}." if labels else "No step makes parts."
            raise UsageError(f"nothing fills {match[0]} in '{pattern}'.", hint=known)
        label = labels[match[1]]
        if isinstance(label, ValueName):
            return escape_name(label)
        return format(label, f"{match[2] or ''}d") if isinstance(label, int) else label

    if odd := re.search(rf"\{{({'|'.join(FIELDS)})[:!][^}}]*\}}", re.sub(_FIELD, "", pattern)):
        raise UsageError(f"{odd[0]} is not a field.", hint=f"Write {{{odd[1]}}}, or pad a number as in {{i:04d}}.")
    return re.sub(_FIELD, value, pattern)


def escape_name(name: str) -> str:
    """Return a value as one step of a path or a key, with %XX for unsafe characters. Different values stay so."""

    def escape(text: str) -> str:
        return "".join(f"%{byte:02X}" for byte in text.encode(errors=ERRORS))

    name = re.sub(_UNSAFE_IN_NAME, lambda match: escape(match[0]), name)
    return "".join(each if each.isprintable() else escape(each) for each in name) or "%empty"


def check_value_names(pattern: str, all_labels: Sequence[Labels]) -> None:
    """Say which values are escaped in the pattern, and refuse two that some file systems take for one name."""
    for field in sorted(fields(pattern)):
        names = dict.fromkeys(name for labels in all_labels if isinstance(name := labels.get(field), ValueName))
        escaped = {name: escape_name(name) for name in names}
        by_spelling: dict[str, str] = {}
        for name, text in escaped.items():
            other = by_spelling.setdefault(unicodedata.normalize("NFD", text).casefold(), name)
            if other != name:
                raise DataError(
                    f"the values {other!r} and {name!r} would have one name where letter case is ignored.",
                    hint="Number the values first, with remap-ids.",
                )
        if changed := [f"{name!r} as {text}" for name, text in escaped.items() if text != name]:
            note(f"some values are escaped in {{{field}}}: {format_list(changed, 4)}.")


def has_value_names(pattern: str, labels: Labels) -> bool:
    return any(isinstance(labels.get(field), ValueName) for field in fields(pattern))


def field_regex(field: str) -> str:
    """Return a regular expression for all that may fill the field."""
    if field in COUNTERS:
        return " *[0-9]+"
    return "[^/]+"


def locate_output(pattern: str, labels: Labels, folder: str, exists: Callable[[str], bool]) -> Address:
    """Return the address of the part with these labels. Refuse a part's name that would lead somewhere else."""
    text = fill_pattern(pattern, labels)
    if is_url(pattern) and fields(split_root(pattern)[0]):
        raise UsageError(f"a field would choose the bucket in '{pattern}'.", hint="Put it after the bucket's name.")
    address = parse_address(text, folder, exists)
    for field in fields(pattern):
        name = labels[field]
        if isinstance(name, str) and not isinstance(name, ValueName):
            masked = fill_pattern(pattern, {**labels, field: name.translate(_MASK)})
            changes_folder = ("/" in name or name in (".", "..")) and name not in (address.key or "")
            if changes_folder or not _is_same_address(text, masked, folder, exists):
                raise UsageError(
                    f"the part '{name}' would be read as a folder or a key in '{text}'.", hint="Rename the part."
                )
    return address


def require_literal(name: str, text: str, folder: str, *, is_output: bool) -> None:
    """Refuse `name` if, within the address `text`, it would be read as a key, a field, a pipe or a home folder."""
    text, name = hide_secrets(text), hide_secrets(name)
    path = split_root(name)[1] if is_url(name) else name
    masked = text.replace(path, path.translate(_MASK))
    if masked == text:
        return
    if is_output and split_pattern(text)[1] != split_pattern(masked)[1]:
        raise UsageError(f"the braces of the name '{name}' would be read as a field in '{text}'.", hint="Rename it.")
    if not _is_same_address(text, masked, folder, is_file):
        raise UsageError(
            f"the name '{name}' would be read as a key, a pipe or a home folder in '{text}'.", hint="Rename it."
        )


def _is_same_address(text: str, masked: str, folder: str, exists: Callable[[str], bool]) -> bool:
    literal = parse_address(masked, folder, lambda path: exists(path.translate(_UNMASK)))
    is_pipe = literal.path == "-"
    found = parse_address(text, folder, exists)
    return found.path == literal.path.translate(_UNMASK) and (found.path == "-") == is_pipe


def has_open_names(pattern: str, known: Collection[str] = ()) -> bool:
    """Return whether a field is neither a number nor `known`, so that only the data can say what fills it."""
    return not fields(pattern) <= {*COUNTERS, *known}


def parts_regex(pattern: str, all_labels: Sequence[Labels]) -> str:
    """Return a regular expression for the names that this run, or an earlier one, may have given its parts.

    A number fits any digits. A name fits only those of this run and the usual ones, or `{split}.npz` would match
    every npz in its folder. A group fits any name, so what is found for one may be anybody's.
    """

    def alternatives(name: str) -> str:
        texts = {value for labels in all_labels if isinstance(value := labels.get(name), str)}
        if name in (GROUP, *COUNTERS):
            return field_regex(name)
        return f"(?:{'|'.join(map(re.escape, [*texts, *USUAL_SPLITS[3]]))})"

    literals, names = split_pattern(pattern)
    return "".join(
        re.escape(literal) + (name and alternatives(name)) for literal, name in zip(literals, [*names, ""], strict=True)
    )


def find_matching_files(pattern: str, folder: str, all_labels: Sequence[Labels], in_use: Collection[str]) -> list[str]:
    """Return the files that fit the pattern, except the real paths `in_use`."""
    import glob

    pattern = os.path.expanduser(pattern)
    fits = re.compile(parts_regex(pattern, all_labels)).fullmatch
    found = find_paths(re.sub(r"\*+", "*", "*".join(map(glob.escape, split_pattern(pattern)[0]))), folder)
    paths = [join(folder, path) for path in sorted(found) if fits(path)]
    return [path for path in paths if real_path(path) not in in_use and is_replaceable(path)]
