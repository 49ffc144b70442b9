"""Categorical and nullable text columns, between their values and the arrays that AnnData stores."""

from __future__ import annotations

from itertools import repeat
from typing import Any

import numpy as np

from tensorprep.backend.masks import first_true
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import Deferred, from_array, load_values
from tensorprep.io.anndata.places import NAME
from tensorprep.io.tree.views import map_on_host, mark_stored
from tensorprep.io.writing import stored_parts
from tensorprep.model.dtypes import TEXT, is_integer, is_str, kind_of
from tensorprep.model.errors import DataError, FileError
from tensorprep.model.missing import missing_mask, missing_placeholder
from tensorprep.model.source import Source
from tensorprep.model.spec import Categories, Spec
from tensorprep.model.tensors import Array
from tensorprep.model.text import MISSING, text_array, to_text


def read_categories(source: Source, ordered: Any) -> Categories:
    if source.spec.rank != 1 or source.spec.sparse or kind_of(source.spec.dtype) not in "biufSU":
        raise FileError(f"its categories are {source.spec}, not a list of text or numbers")
    values = load_values(source)
    return Categories(values if source.spec.numeric else to_text(values), bool(np.all(ordered)))


def categorical_values(name: str, codes: Source, categories: Categories) -> Source:
    """Return the values that the codes stand for. A missing one is `MISSING` among text, and zero among numbers."""
    if not is_integer(codes.spec.dtype) or codes.spec.sparse:
        raise FileError(f"its codes are {codes.spec}, not whole numbers")
    values = categories.values
    is_text = is_str(values.dtype)
    table = np.append(values, text_array([MISSING]) if is_text else values.dtype.type(0))

    def look_up(numbers: Array) -> Array:
        place = first_true((numbers < -1) | (numbers >= len(values)))
        if place is not None:
            raise DataError(f"{name}: there is a code {numbers.flat[place]}, but only {len(values)} categories.")
        return table[numbers]

    shown = map_on_host(codes, values.dtype, look_up).with_spec(categories=categories, nullable=is_text)
    return mark_stored(shown, {"codes": codes}, NAME)


def missing_codes(codes: Source) -> Source | None:
    mask = load_values(codes) < 0
    return from_array(mask) if mask.any() else None


def encode_categorical(key: str, source: Source, mask: Source | None) -> tuple[Source, Categories]:
    """Return the codes, and the categories with any new values after them."""
    stored, categories = stored_parts(source, NAME), source.spec.categories
    assert categories
    if "codes" in stored and mask is None:
        return stored["codes"], categories
    items = load_values(source, f"'{key}'").tolist()
    if mask is not None:
        items = [MISSING if missing else item for item, missing in zip(items, load_values(mask).tolist(), strict=True)]
    known = categories.values.tolist()
    # A trip through a format without missing values spells them out, and an outer join leaves them empty.
    absent = {MISSING, missing_placeholder(categories), ""}
    new = sorted(item for item in set(items).difference(known, absent) if item == item)
    if categories.ordered and new:
        note(f"'{key}' has new categories, so it is no longer ordered.")
    code_of = {value: code for code, value in enumerate([*known, *new])}
    codes = np.fromiter(map(code_of.get, items, repeat(-1)), np.min_scalar_type(-len(code_of) - 1), len(items))
    values = np.concatenate([categories.values, np.array(new, source.spec.dtype)]) if new else categories.values
    return from_array(codes), Categories(values, categories.ordered and not new)


def is_categorical(spec: Spec) -> bool:
    """Return whether it has categories, and is still a column of their kind."""
    if spec.categories is None or spec.rank != 1 or spec.sparse:
        return False
    return kind_of(spec.dtype) == kind_of(spec.categories.values.dtype)


def masked_as_nan(values: Source, mask: Source) -> Source:
    def combine() -> Source:
        return from_array(np.where(load_values(mask), np.nan, load_values(values).astype(np.float64)))

    return Deferred(Spec("dense", values.spec.shape, np.dtype(np.float64)), combine)


def nullable_text(values: Source, mask: Source) -> Source:
    if not is_str(values.spec.dtype) or mask.shape != values.shape:
        raise FileError(f"its values are {values.spec} and its mask is {mask.spec}")
    shown, missing = values, load_values(mask).astype(bool)
    if missing.any():
        texts = to_text(load_values(values)).copy()
        texts[missing] = MISSING
        shown = from_array(texts)
    return mark_stored(shown.with_spec(nullable=True), {"values": values, "mask": mask}, NAME)


def encode_nullable_text(source: Source) -> dict[str, Source]:
    return dict(stored_parts(source, NAME)) or {
        "values": map_on_host(source, TEXT, lambda text: np.where(missing_mask(text), "", text)),
        "mask": map_on_host(source, np.dtype(bool), missing_mask),
    }
