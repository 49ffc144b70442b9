"""Comparisons of an array of text with words: `==`, `<`, `in` and `like`."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tensorprep.backend.ids import IdTable
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.executors.factorize import encode, look_up, take_ids
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import Deferred, Streamed, load_values
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.dtypes import TEXT
from tensorprep.model.missing import missing_placeholder, spell_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.text import MISSING, decode_if_bytes, isin_text, text_array
from tensorprep.ops.expressions.functions import COMPARISONS, apply_function

_BOOL = np.dtype(bool)


def compare_text(source: Source, sign: str, words: Sequence[str], key: str | None) -> Source:
    """Return a lazy mask of the items that pass. With a `key`, a word that finds no item gets a note."""
    compare = _compare_distinct if isinstance(source, Utf8Column) else _compare_blocks
    return Deferred(Spec("dense", source.spec.shape, _BOOL), lambda: compare(source, sign, words, key))


def _compare_blocks(source: Source, sign: str, words: Sequence[str], key: str | None) -> Source:
    def produce() -> Iterator[Block]:
        found: set[str] = set()
        for block in flatten(source).blocks():
            items = decode_if_bytes(block.data)
            if sign == "like":
                mask = _match_glob(items, words[0])
                found.update(words if mask.any() else ())
                yield Dense(mask)
                continue
            items = spell_missing(items, source.spec)
            if sign != "in":
                yield Dense(apply_function(COMPARISONS[sign], items, words[0]))
                continue
            mask = items == words[0] if len(words) == 1 else isin_text(items, text_array(list(words)))
            if len(found) < len(words):
                found.update(items[mask].tolist())
            yield Dense(mask)
        if sign in ("in", "like"):
            _note_absent([word for word in words if word not in found], key)

    return unflatten(Streamed(Spec("dense", (source.spec.cells,), _BOOL), produce), source.shape)


def _compare_distinct(source: Source, sign: str, words: Sequence[str], key: str | None) -> Source:
    """Test each distinct value once. For `in`, none of them even becomes a Python object."""
    table = IdTable(TEXT)
    codes = encode(source, table)
    count = len(table)
    if sign != "in":
        distinct = take_ids(table, np.arange(count), nullable=source.spec.nullable)
        distinct = distinct.with_spec(categories=source.spec.categories)
        return look_up(codes, load_values(_compare_blocks(distinct, sign, words, key)))
    placeholder = missing_placeholder(source.spec.categories)
    spellings = [(word, word) for word in words] + [(word, MISSING) for word in words if word == placeholder]
    wanted = table.encode(Utf8.from_text(text_array([item for _, item in spellings])))
    found = {word for (word, _), code in zip(spellings, wanted, strict=True) if code < count}
    _note_absent([word for word in words if word not in found], key)
    passes = np.zeros(len(table), bool)
    passes[wanted] = True
    return look_up(codes, passes)


def _match_glob(items: Array, pattern: str) -> Array:
    """Return a mask of the items that match. A missing one matches nothing."""
    matches = re.compile(fnmatch.translate(pattern)).match
    return isin_text(items, text_array(list(filter(matches, set(items.tolist()) - {MISSING}))))


def _note_absent(words: Sequence[str], key: str | None) -> None:
    if key is not None:
        for word in words:
            note(f"'{word}' is nowhere in '{key}'.")
