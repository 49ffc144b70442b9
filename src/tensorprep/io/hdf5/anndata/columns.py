"""Categorical and nullable text columns, between their values and the arrays that AnnData stores."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorprep.backend.coordinates import first_true
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import held, load_values
from tensorprep.io.hdf5.anndata.places import NAME
from tensorprep.io.hdf5.views import View, converted, decoded, stored_form
from tensorprep.model.categories import Categories
from tensorprep.model.errors import DataError, FileError
from tensorprep.model.source import Source
from tensorprep.model.spec import TEXT
from tensorprep.model.tensors import Array

MISSING = "<NA>"


def read_categories(source: Source, ordered: Any) -> Categories:
    if source.spec.rank != 1 or source.spec.sparse or source.spec.dtype.kind not in "biufSU":
        raise FileError(f"its categories are {source.spec}, not a list of text or numbers")
    return Categories(decoded(load_values(source)), bool(np.all(ordered)))


def categorical_values(name: str, codes: Source, categories: Categories) -> Source:
    """A missing value is `MISSING` among text, and zero among numbers."""
    if codes.spec.dtype.kind not in "iu" or codes.spec.sparse:
        raise FileError(f"its codes are {codes.spec}, not whole numbers")
    values = categories.values
    is_text = values.dtype.kind == "U"
    table = np.append(values, _missing_text(values) if is_text else values.dtype.type(0))

    def look_up(numbers: Array) -> Array:
        place = first_true((numbers < -1) | (numbers >= len(values)))
        if place is not None:
            raise DataError(f"{name}: there is a code {numbers.flat[place]}, but only {len(values)} categories.")
        return table[numbers]

    return View(converted(codes, TEXT if is_text else values.dtype, look_up), {"codes": codes}, NAME)


def missing_mask(codes: Source) -> Source | None:
    mask = load_values(codes) < 0
    return held(mask) if mask.any() else None


def encode_categorical(
    key: str, source: Source, mask: Source | None, categories: Categories
) -> tuple[Source, Categories]:
    """The codes, and the categories with any new values after them."""
    stored, known = stored_form(source, NAME), categories.values
    if "codes" in stored and mask is None:
        return stored["codes"], categories
    found, numbers = np.unique(load_values(source, f"'{key}'"), return_inverse=True)
    absent = np.isin(found, [_missing_text(known), ""]) if found.dtype.kind == "U" else found != found
    missing = (absent & ~np.isin(found, known))[numbers] | (False if mask is None else load_values(mask))
    present = found[np.bincount(numbers[~missing], minlength=len(found)) > 0]
    values = np.concatenate([known, present[~np.isin(present, known)]])
    if categories.ordered and len(values) > len(known):
        runtime().note(f"'{key}' has new categories, so it is no longer ordered.")
        categories = categories._replace(ordered=False)
    code_of = {value: code for code, value in enumerate(values.tolist())}
    codes = np.array([code_of.get(value, -1) for value in found.tolist()], np.min_scalar_type(-len(values) - 1))
    return held(np.where(missing, -1, codes[numbers])), categories._replace(values=values)


def suits(source: Source, categories: Categories) -> bool:
    """Whether the values are still of the categories' kind, which a cast may have changed."""
    return source.spec.rank == 1 and not source.spec.sparse and source.spec.dtype.kind == categories.values.dtype.kind


def nullable_text(values: Source, mask: Source) -> Source:
    if values.spec.dtype.kind != "U" or mask.shape != values.shape:
        raise FileError(f"its values are {values.spec} and its mask is {mask.spec}")
    missing = load_values(mask).astype(bool)
    shown = held(np.where(missing, MISSING, load_values(values))) if missing.any() else values
    return View(shown, {"values": values, "mask": mask}, NAME)


def encode_nullable_text(source: Source) -> dict[str, Source]:
    return dict(stored_form(source, NAME)) or {
        "values": converted(source, TEXT, lambda text: np.where(text == MISSING, "", text)),
        "mask": converted(source, np.dtype(bool), lambda text: text == MISSING),
    }


def _missing_text(categories: Array) -> str:
    text = MISSING
    while text in categories:
        text = f"<{text}>"
    return text
