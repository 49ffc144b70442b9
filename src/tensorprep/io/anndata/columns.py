"""Categorical and nullable columns, between their values and the arrays that AnnData stores."""

from __future__ import annotations

from collections.abc import Callable
from itertools import repeat
from typing import Any

import numpy as np

from tensorprep.backend.masks import first_true
from tensorprep.engine.executors.elementwise import fill_gaps, join_mask
from tensorprep.engine.runtime.context import note_each
from tensorprep.engine.sources.basic import host_blocks, load_values
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.io.anndata.layout import NAME
from tensorprep.io.storage.tracking import per_run
from tensorprep.io.tree.views import map_on_host, mark_stored
from tensorprep.io.writing import stored_parts
from tensorprep.model.dtypes import is_bool, is_exact, is_integer, is_masked, is_str, kind_of, value_dtype
from tensorprep.model.errors import DataError, FileError
from tensorprep.model.missing import fill_missing, missing_mask, with_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import Categories, Spec
from tensorprep.model.tensors import Array
from tensorprep.model.text import MISSING, to_text

_NULLABLE_KINDS = {
    "i": "nullable-integer",
    "u": "nullable-integer",
    "b": "nullable-boolean",
    "U": "nullable-string-array",
}
NULLABLE_ENCODINGS = frozenset(_NULLABLE_KINDS.values())
_known_categories: Callable[[], dict[tuple[object, ...], Categories]] = per_run(dict)
"""Equal ones are held once, as each file of an atlas may have the symbols of all genes."""
_tables_with_gaps: Callable[[], dict[Categories, np.ndarray[Any, Any]]] = per_run(dict)


def read_categories(source: Source, ordered: Any) -> Categories:
    if source.spec.rank != 1 or not source.spec.dense or kind_of(source.spec.dtype) not in "biufSU":
        raise FileError(f"its categories are {source.spec}, not a list of text or numbers")
    values = load_values(source)
    if source.spec.numeric:
        return Categories(values, bool(np.all(ordered)))
    found = Categories(to_text(values), bool(np.all(ordered)))
    return _known_categories().setdefault((found.ordered, *found.values.tolist()), found)


def _append_gap(categories: Categories) -> Array:
    values, count = categories.values, len(categories.values)
    filler = np.array([""] if is_str(values.dtype) else [0], values.dtype)
    return with_missing(np.append(values, filler), np.arange(count + 1) == count)


def decode_categorical(name: str, codes: Source, categories: Categories) -> Source:
    """Return the values that the codes stand for. The code -1 is a missing value."""
    if not is_integer(codes.spec.dtype) or not codes.spec.dense:
        raise FileError(f"its codes are {codes.spec}, not whole numbers")
    table, count = categories.values, len(categories.values)
    # Numbers keep their plain dtype unless one is missing. Text has one dtype either way, so its codes are not read.
    is_nullable = is_str(table.dtype) or any((block.data < 0).any() for block in host_blocks(codes))
    if is_nullable:
        table = _tables_with_gaps().setdefault(categories, _append_gap(categories))

    def look_up(numbers: Array) -> Array:
        position = first_true((numbers < -1) | (numbers >= count))
        if position is not None:
            raise DataError(f"{name}: there is a code {numbers.flat[position]}, but only {count} categories.")
        return table[numbers]

    values = map_on_host(codes, table.dtype, look_up).with_spec(categories=categories, nullable=is_nullable)
    return mark_stored(values, {"codes": codes}, NAME)


def is_categorical(spec: Spec) -> bool:
    """Return whether it has categories, and is still a column of their kind."""
    if spec.categories is None or spec.rank != 1 or not spec.dense:
        return False
    return kind_of(value_dtype(spec.dtype)) == kind_of(spec.categories.values.dtype)


def encode_categorical(key: str, source: Source) -> tuple[Source, Categories]:
    """Return the codes, and the categories with any new values after them."""
    categories = source.spec.categories
    assert categories
    if codes := stored_parts(source, NAME).get("codes"):
        return codes, categories
    source = cache_unless_rereadable(source)
    if new := _find_new_values(source, categories):
        if categories.ordered:
            note_each("these columns have new categories, so they are no longer ordered: {}.", key)
        categories = Categories(np.concatenate([categories.values, np.array(new, value_dtype(source.spec.dtype))]))
    code_of = {value: code for code, value in enumerate(categories.values.tolist())}
    dtype = np.min_scalar_type(-len(code_of) - 1)

    def encode(values: Array) -> Array:
        return np.fromiter(map(code_of.get, _list_items(values), repeat(-1)), dtype, len(values))

    return map_on_host(source, dtype, encode), categories


def _find_new_values(source: Source, categories: Categories) -> list[Any]:
    found: set[Any] = set()
    for block in host_blocks(source):
        found.update(item for item in set(_list_items(block.data)) if item == item)
    return sorted(found.difference(categories.values.tolist(), [MISSING]))


def _list_items(values: Array) -> list[Any]:
    """Return Python's values, with `MISSING` or NaN for each gap."""
    if is_masked(values.dtype):
        items = fill_missing(values).astype(object)
        items[missing_mask(values)] = MISSING
        return items.tolist()
    return values.tolist()


def decode_nullable(values: Source, mask: Source) -> Source:
    is_valid_type = is_bool(mask.spec.dtype) and (is_exact(values.spec.dtype) or is_str(values.spec.dtype))
    if not (is_valid_type and values.spec.dense and mask.spec.dense) or mask.shape != values.shape:
        raise FileError(f"its values are {values.spec} and its mask is {mask.spec}")
    return mark_stored(join_mask(values, mask), {"values": values, "mask": mask}, NAME)


def nullable_encoding(spec: Spec) -> str | None:
    """Return the encoding of a column that needs a mask. Floats need none, and pandas has no mask for a matrix."""
    return _NULLABLE_KINDS.get(kind_of(value_dtype(spec.dtype))) if spec.nullable and spec.rank == 1 else None


def encode_nullable(source: Source) -> dict[str, Source]:
    if stored := stored_parts(source, NAME):
        return dict(stored)
    source = cache_unless_rereadable(source)
    return {"values": fill_gaps(source), "mask": map_on_host(source, np.dtype(bool), missing_mask)}
