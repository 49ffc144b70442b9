"""Files and keys that fit an output's pattern, but are not among this run's parts."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate

from tensorprep.engine.runtime.context import note
from tensorprep.io.address import Address, parse_address
from tensorprep.io.reading import Reader
from tensorprep.io.registry import WriteOptions, find_megatron_index
from tensorprep.io.storage.atomic import remove_output
from tensorprep.io.storage.paths import exists, file_size, is_file, is_folder, join, list_folder, real_path
from tensorprep.io.writing import write_all
from tensorprep.model.errors import FileError
from tensorprep.model.wording import format_count, format_list
from tensorprep.ops.base.output_fields import GROUP
from tensorprep.pipeline import patterns
from tensorprep.pipeline.builder import StepResult
from tensorprep.pipeline.steps import Save


def find_older_parts(result: StepResult, folder: str, inputs: Collection[str], *, clean: bool) -> list[Address]:
    """Return what a command is to remove once it has written the step's parts. Without `clean`, refuse to leave any.

    Whoever reads the parts would take the older ones with them. The real paths `inputs` are never among those.
    """
    assert isinstance(result.step, Save)
    pattern = result.step.pattern
    labels, outputs = result.labels, result.addresses
    targets = outputs or [parse_address(pattern, folder)]
    if any(address.key is not None for address in targets):
        older, is_doubtful = _find_older_keys(pattern, labels, targets, inputs), False
    else:
        in_use = {*inputs, *(real_path(path) for path, _ in outputs)}
        older = [Address(path) for path in patterns.find_matching_files(pattern, folder, labels, in_use)]
        older = [each for each in with_token_files(older) if real_path(each.path) not in in_use]
        replaced = (path for path, _ in outputs if real_path(path) not in inputs and exists(path))
        is_doubtful = bool(older) and _fits_unrelated_files(pattern, folder, inputs) and not any(replaced)
    named_by_values = GROUP in patterns.fields(pattern)
    if not older or (clean and not named_by_values):
        return older
    names = format_list(map(str, older), 4)
    if is_doubtful:
        note(f"also named like these outputs: {names}.")
        return []
    hint = "Add --clean to remove them, or write somewhere else."
    if named_by_values:
        hint = "Remove them, or give the parts a folder of their own. --clean cannot tell a group from another file."
    raise FileError(f"older parts would stay among the new ones: {names}.", hint=hint)


def with_token_files(addresses: Sequence[Address]) -> list[Address]:
    """Return the addresses, and the `.bin` of each that is Megatron's index."""
    tokens = [path.removesuffix(".idx") + ".bin" for path, _ in addresses if path.endswith(".idx")]
    found = [Address(path) for path in tokens if is_file(path) and find_megatron_index(path)]
    return list(dict.fromkeys([*addresses, *found]))


def _fits_unrelated_files(pattern: str, folder: str, inputs: Collection[str]) -> bool:
    """Return whether it is only a name and an extension, as `{group}.csv`, in the working folder or an input's."""
    parent, name = os.path.split(os.path.expanduser(pattern))
    if not patterns.has_open_names(name) or not re.fullmatch(r"\{[^{}]+\}(\.\w+)*", name):
        return False
    folders = {folder, *map(os.path.dirname, inputs)}
    return real_path(join(folder, parent) or ".") in {real_path(each or ".") for each in folders}


def _find_older_keys(
    pattern: str, labels: Sequence[patterns.Labels], outputs: Sequence[Address], inputs: Collection[str]
) -> list[Address]:
    """Return the other keys that fit the pattern in the outputs' files."""
    key_pattern = parse_address(pattern, "").key or ""
    if not patterns.fields(key_pattern):
        return []
    fits, written = re.compile(patterns.parts_regex(key_pattern, labels)).fullmatch, set(outputs)
    paths = [path for path in dict.fromkeys(path for path, _ in outputs) if real_path(path) not in inputs]
    present = [Address(path, key) for path in paths for key in sorted(list_keys(path)) if fits(key)]
    return [address for address in present if address not in written]


def list_keys(path: str) -> set[str]:
    """Return the keys of a file's arrays and of the groups above them, or none if it is absent or empty."""
    if not (any(list_folder(path)) if is_folder(path) else file_size(path)):
        return set()
    return {key for name in Reader().bundle(Address(path)).arrays for key in _with_groups(name)}


def _with_groups(key: str) -> list[str]:
    return list(accumulate(key.split("/"), posixpath.join))


def _remove_keys(path: str, keys: Collection[str]) -> None:
    unwanted, bundle = set(keys), Reader().bundle(Address(path))
    kept = bundle.only(lambda key: unwanted.isdisjoint(_with_groups(key)))
    write_all([(Address(path), kept)], WriteOptions(format=bundle.encoding.format))


def remove_all(addresses: Sequence[Address]) -> None:
    """Remove files and keys. Each file is rewritten once for all its keys."""
    keys: dict[str, list[str]] = {}
    for path, key in addresses:
        if key is None:
            remove_output(path)
        else:
            keys.setdefault(path, []).append(key)
    for path, names in keys.items():
        _remove_keys(path, names)


def note_removed(addresses: Sequence[Address], note: Callable[[str], None]) -> None:
    if addresses:
        note(f"removed {format_count(len(addresses), 'older output')}: {format_list(map(str, addresses), 4)}.")
