"""What the ops on lists share: what becomes of their rows, and what fills them up."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tensorprep.backend.masks import first_true
from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.select import select
from tensorprep.engine.matching import spell_name
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import host_blocks, load_values
from tensorprep.engine.sources.cursor import zip_rows
from tensorprep.engine.sources.parts import list_elements
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import is_masked
from tensorprep.model.errors import DataError, UsageError, suggest
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.scalars import split_list
from tensorprep.model.source import Source
from tensorprep.model.table import PANDAS_INDEX
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_count, format_list
from tensorprep.ops.base.kinds import Kind, read_number
from tensorprep.ops.shared.alignment import align, list_outdated
from tensorprep.ops.shared.list_arrays import list_keys, may_be_lists

_PICK_LISTS = "Pick the lists that belong together with --key."

Numbers = Mapping[str, float] | float
"""A number for each key, or one alone."""


def _read_numbers(given: Any) -> Numbers:
    if isinstance(given, str) and "=" in given:
        given = {key.strip(): number for key, _, number in (item.rpartition("=") for item in split_list(given))}
    if isinstance(given, Mapping):
        return {str(key): read_number(number) for key, number in given.items()}
    return read_number(given)


NUMBERS_BY_KEY = Kind("X|KEY=X,...", _read_numbers, "Mapping[str, float] | float", convert=_read_numbers)


def require_known_keys(numbers: Mapping[str, float], keys: Collection[str], done: str) -> None:
    if unknown := [key for key in numbers if key not in keys]:
        raise UsageError(f"'{unknown[0]}' is not being {done}.", hint=suggest(unknown[0], keys))


def align_lists(bundle: Bundle, patterns: Sequence[str]) -> tuple[Alignment, list[str]]:
    """Return the rows and the keys of the arrays that --key names, or else of all lists, or else of all matrices."""
    matrices = [key for key in bundle.data_keys() if may_be_lists(bundle[key].spec)]
    keys = bundle.matching(patterns) or list_keys(bundle) or matrices
    if not keys or not set(keys) <= set(matrices):
        if not keys and bundle.opaque:
            reasons = format_list(f"'{key}' is {member.reason}" for key, member in bundle.opaque.items())
            raise UsageError(f"there are no lists that can be read: {reasons}.")
        raise UsageError(f"there are no lists in {bundle.describe(set(keys) - set(matrices) or bundle.arrays)}.")
    rows = align(bundle, (), bundle.label(keys[0]) or 0)
    if apart := [key for key in keys if key not in rows.axes]:
        raise UsageError(f"'{apart[0]}' does not have the rows of '{keys[0]}'.", hint="Pick one with --key.")
    return rows, keys


def count_elements(lengths: Mapping[str, Source], hint: str = _PICK_LISTS) -> tuple[int, int]:
    """Return how many elements and empty lists each of the arrays has. Refuse a row in which their lengths differ."""
    keys, total, empty = list(lengths), 0, 0
    for (start, _), (first, *others) in zip_rows(list(lengths.values())):
        for key, other in zip(keys[1:], others, strict=True):
            if (row := first_true(first.data != other.data)) is not None:
                raise DataError(
                    f"in row {start + row}, '{keys[0]}' has {format_count(int(first.data[row]), 'element')} and "
                    f"'{key}' has {other.data[row]}.",
                    hint=hint,
                )
        total, empty = total + int(first.data.sum()), empty + int(np.count_nonzero(first.data == 0))
    return total, empty


def replace_rows(rows: Alignment, results: Mapping[str, Variable], now: str, first: Sequence[str] = ()) -> Bundle:
    """Return the bundle with these arrays in place of all that ran over the rows, which are `now` other things."""
    bundle, outdated = rows.bundle, set(list_outdated(rows, results))
    if shown := [key for key in (*bundle.arrays, *bundle.opaque) if key in outdated and key != PANDAS_INDEX]:
        note(f"the rows are now {now}, and --key leaves out {format_list(shown)}.")
    unnamed = {key: each.replace(index_of=None) for key, each in results.items()}
    kept = {key: each for key, each in bundle.variables.items() if key not in outdated} | unnamed
    untied = {key: None for key, each in kept.items() if each.refers_to in rows.labels}
    return bundle.replace(items={key: kept[key] for key in first} | kept).with_fields(refers_to=untied)


def require_unused_id(bundle: Bundle, key: str, value: float, flag: str) -> None:
    """Refuse a filler that is the number of one of the ids in this array, which no model could tell from it."""
    variable = bundle[key]
    if not variable.refers_to or value < 0 or not float(value).is_integer():
        return
    number, id_map = int(value), bundle.indexes.get(variable.refers_to)
    if id_map is None:
        what = f"an id in '{key}'" if _holds(variable.source, number) else None
    else:
        ids = bundle.find(id_map)
        is_real = number < ids.shape[0] and not missing_mask(load_values(select(ids, range(number, number + 1))))[0]
        what = f"the id '{spell_name(ids, number)}' in '{id_map}'" if is_real else None
    if what:
        raise DataError(
            f"{flag} {number} is the number of {what}.",
            hint=f"Keep it free with remap-ids --reserve {number + 1}, or give {flag} -1.",
        )


def _holds(source: Source, number: int) -> bool:
    values = (block.data for block in host_blocks(list_elements(source) if source.spec.ragged else source))
    if is_masked(source.spec.dtype):
        return any((fill_missing(each)[~missing_mask(each)] == number).any() for each in values)
    return any((each == number).any() for each in values)
