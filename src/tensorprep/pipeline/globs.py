"""Globs over files: their matches, and the pipeline in which those stand for the globs among its inputs."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from tensorprep.io.address import Address, parse_address, refuse_url
from tensorprep.io.registry import extensions
from tensorprep.io.storage.input_file import natural_order
from tensorprep.io.storage.journal import JOURNAL, finish_interrupted
from tensorprep.io.storage.paths import exists, is_file, join, real_path
from tensorprep.io.storage.store import is_url
from tensorprep.io.storage.wildcards import find_paths, is_glob, split_glob, split_root
from tensorprep.model.errors import UsageError, error_context
from tensorprep.ops.base.kinds import Operand
from tensorprep.pipeline.steps import Apply, Load, Pipeline, Save
from tensorprep.pipeline.tasks.file_sets import FileIndex, from_glob

Finder = Callable[[str], list[str]]
"""Returns the names that a glob matches, in order."""


def find_matches(pattern: str, folder: str, outputs: FileIndex[Any], written_parts: FileIndex[Any]) -> list[str]:
    """Return the files that match, in natural order.

    They include the `outputs` that other jobs are to write. Of `written_parts`, they include only this run's.
    A folder matches too if its name ends in a slash or in a format's extension.
    """
    import glob

    if not is_url(pattern):
        refuse_url(pattern)
        # A killed command may not yet have given all its parts their names.
        for journal in find_paths(os.path.join(os.path.dirname(pattern.rstrip("/")), JOURNAL), folder):
            finish_interrupted(os.path.join(folder, os.path.dirname(journal)))
    searched, names = from_glob(folder, pattern), find_paths(pattern, folder, ("/", *extensions()))
    if is_glob(pattern) and pattern not in names and is_file(join(folder, pattern)):
        raise UsageError(
            f"'{pattern}' is both a file and a glob.", hint=f"For the file, write '{glob.escape(pattern)}'."
        )
    future = {files.head for files, _ in outputs.overlapping(searched)}
    families = [files for files, _ in written_parts.overlapping(searched)]
    if future or families:
        real = {name: real_path(join(folder, name)) for name in names}
        names = [name for name in names if real[name] in future or not any(f.includes(real[name]) for f in families)]
        start = split_glob(pattern)[0]
        names += [start + path.removeprefix(searched.head) for path in future.difference(real.values())]
    return sorted(names, key=natural_order)


def describe_folder(pattern: str, folder: str) -> str:
    """Return where a glob was sought, as the end of a sentence."""
    return "" if is_url(pattern) else f" in {folder or 'this folder'}"


def expand_globs_on_disk(pipeline: Pipeline) -> Pipeline:
    """As `expand_globs`, for a pipeline that runs alone. Its outputs are no matches."""
    folder = pipeline.folder

    def find(pattern: str) -> list[str]:
        saves = [step for step in pipeline.steps if isinstance(step, Save)]
        outputs = {real_path(parse_address(step.pattern, folder).path) for step in saves}
        names = find_matches(pattern, folder, FileIndex(), FileIndex())
        return [name for name in names if real_path(join(folder, name)) not in outputs]

    return expand_globs(pipeline, find, exists)


def expand_address_on_disk(text: str, folder: str) -> list[str]:
    """Return the address of each match of `GLOB` or `GLOB:KEY`, or any other address as it is."""
    return _expand_address(text, folder, lambda each: find_matches(each, folder, FileIndex(), FileIndex()), exists)


def expand_globs(pipeline: Pipeline, find: Finder, exists: Callable[[str], bool]) -> Pipeline:
    """Return the pipeline with matches in the place of globs, for the ops that take many inputs.

    Where such an op takes the only input before it, that may be a glob too. A name that `exists` is no glob.
    """
    steps = list(pipeline.steps)
    for number, step in enumerate(steps):
        if not isinstance(step, Apply) or (name := step.op.more_inputs) is None:
            continue
        operands = []
        if number == 1 and step.op.takes_input and isinstance(load := steps[0], Load):
            with error_context(load.label, is_step=True):
                first, *others = _expand_address(load.address, pipeline.folder, find, exists)
            steps[0], operands = load._replace(address=first), list(map(Operand, others))
        with error_context(step.label, is_step=True):
            for given in step.params.get(name, ()):
                if isinstance(given, Operand) and given.items is None:
                    operands += map(Operand, _expand_address(given.text, pipeline.folder, find, exists))
                else:
                    operands.append(given)
        steps[number] = step._replace(params={**step.params, name: tuple(operands)})
    return pipeline._replace(steps=tuple(steps))


def _expand_address(text: str, folder: str, find: Finder, exists: Callable[[str], bool]) -> list[str]:
    """Return the address of each match of `GLOB` or `GLOB:KEY`, or any other address as it is."""
    if not is_glob(text):
        return [text]
    pattern, key = parse_address(text, "", lambda path: exists(join(folder, path)))
    if not is_glob(pattern) or exists(join(folder, pattern)):
        return [text]
    path = split_root(pattern)[1] if is_url(pattern) else pattern
    if key is None and ":" in path:  # no extension says where the path ends
        pattern, _, key = pattern.rpartition(":")
    names = find(pattern)
    if not names:
        hint = "To match folders, end it in a slash." if find(f"{pattern}/") else ""
        raise UsageError(f"no input matches '{pattern}'{describe_folder(pattern, folder)}.", hint=hint)
    # A name must not be read as a pipe or a home folder.
    return [str(Address(f"./{name}" if name.startswith(("-", "~")) else name, key)) for name in names]
