"""Files and keys that fit an output's pattern, but are not among this run's parts."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate

from tensorprep.engine.runtime.context import note
from tensorprep.io.address import Address, parse_address
from tensorprep.io.reading import Reader, real_path
from tensorprep.io.registry import WriteOptions
from tensorprep.io.storage.atomic import remove_output
from tensorprep.io.writing import write_all
from tensorprep.model.errors import FileError
from tensorprep.model.wording import format_count, format_list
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
    if not labels and patterns.has_open_names(pattern):
        return []
    if any(address.key is not None for address in outputs):
        older, is_rerun = _find_older_keys(pattern, labels, outputs, inputs)
    else:
        in_use = {*inputs, *(real_path(path) for path, _ in outputs)}
        older = [Address(path) for path in patterns.find_matching_files(pattern, folder, labels, in_use)]
        is_rerun = any(os.path.exists(path) and real_path(path) not in inputs for path, _ in outputs)
    named_by_values = any(patterns.has_value_names(pattern, each) for each in labels)
    if not older or (clean and not named_by_values):
        return older
    names = format_list(map(str, older), 4)
    if patterns.has_open_names(pattern) and not is_rerun:
        note(f"also named like these outputs: {names}.")
        return []
    hint = "Add --clean to remove them, or write somewhere else."
    if named_by_values:
        hint = "Remove them, or give the parts a folder of their own. --clean cannot tell a group from another file."
    raise FileError(f"older parts would stay among the new ones: {names}.", hint=hint)


def _find_older_keys(
    pattern: str, labels: Sequence[patterns.Labels], outputs: Sequence[Address], inputs: Collection[str]
) -> tuple[list[Address], bool]:
    """Return the other keys that fit the pattern in the files written, and whether any output is there already."""
    key_pattern = parse_address(pattern, "").key or ""
    if not patterns.fields(key_pattern):
        return [], False
    fits, written = re.compile(patterns.parts_regex(key_pattern, labels)).fullmatch, set(outputs)
    paths = [path for path in dict.fromkeys(path for path, _ in outputs) if real_path(path) not in inputs]
    present = [Address(path, key) for path in paths for key in sorted(list_keys(path)) if fits(key)]
    return [address for address in present if address not in written], not written.isdisjoint(present)


def list_keys(path: str) -> set[str]:
    """Return the keys of a file's arrays and of the groups above them, or none if it is absent or empty."""
    if not os.path.exists(path) or not (os.listdir(path) if os.path.isdir(path) else os.path.getsize(path)):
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
