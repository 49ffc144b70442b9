"""Comparisons of an array of text with words: `==`, `<`, `in` and `like`.

A word without quotes may have been meant as a number, a date or a key. It is refused where that matters.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorprep.backend.ids import IdTable
from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.executors.factorize import encode, look_up, take_ids
from tensorprep.engine.executors.lists import Flattened
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import Deferred, Streamed, load_values
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.text import Utf8Column
from tensorprep.model.dtypes import TEXT, DType, masked_dtype
from tensorprep.model.errors import DataError
from tensorprep.model.missing import missing_mask, with_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.text import MISSING, decode_if_bytes, isin_text, text_array
from tensorprep.ops.expressions.functions import COMPARISONS, ORDERINGS, Fault, apply_function
from tensorprep.ops.expressions.time_functions import looks_like_date

if TYPE_CHECKING:
    from decimal import Decimal

_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]++\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?\s*")
_ISO_DATE = r"[0-9]{4}-[0-9]{2}(?:-[0-9]{2}|$)"
_MOST_CATEGORIES = 10_000
_FEWEST_LETTERS = 5


class Word(NamedTuple):
    text: str
    quoted: bool = True
    is_key: bool = False
    """Whether it has no quotes, and an array has this name."""

    @property
    def number(self) -> Decimal | None:
        return None if self.quoted else _read_number(self.text)


class TextTest(NamedTuple):
    key: str
    sign: str
    """A comparison operator, `in` or `like`."""
    words: Sequence[Word]

    @property
    def plain_numbers(self) -> dict[Decimal, str]:
        """The words that are to be equalled and may be meant as numbers. One with leading zeros, as 007, is an id."""
        if self.sign == "like" or self.sign in ORDERINGS:
            return {}
        words = [word for word in self.words if not re.match("0[0-9]", word.text)]
        return {word.number: word.text for word in words if word.number is not None}


def compare_text(source: Source, test: TextTest) -> Source:
    """Return a lazy mask of the items that pass, which is missing where they are."""
    spec = Spec("dense", source.spec.shape, _mask_dtype(source.spec))
    if source.spec.ragged:
        return Deferred(spec.replace(layout="list"), lambda: _compare_lists(Flattened(source.resolve()), test))
    compare = _compare_distinct if isinstance(source, Utf8Column) else _compare_blocks
    return Deferred(spec, lambda: compare(source, test))


def _compare_lists(lists: Flattened, test: TextTest) -> Source:
    return lists.to_lists(_compare_blocks(lists.elements, test))


def _mask_dtype(spec: Spec) -> DType:
    return masked_dtype(np.dtype(bool)) if spec.nullable else np.dtype(bool)


def _compare_blocks(source: Source, test: TextTest) -> Source:
    def produce() -> Iterator[Block]:
        found: set[str] = set()
        for block in flatten(source).blocks():
            items = decode_if_bytes(block.data)
            _require_one_reading(items, test)
            mask = _find_passing(items, test, found)
            if source.spec.nullable:
                gaps = missing_mask(items)
                found.update([MISSING] if gaps.any() else ())
                mask = with_missing(mask, gaps)
            yield Dense(mask)
        _conclude(test, found, source)

    return unflatten(Streamed(Spec("dense", (source.spec.cells,), _mask_dtype(source.spec)), produce), source.shape)


def _find_passing(items: Array, test: TextTest, found: set[str]) -> Array:
    """Return a mask of the items that pass, and add to `found` the words that some item matches."""
    words = [word.text for word in test.words]
    if test.sign in ORDERINGS:
        return apply_function(COMPARISONS[test.sign], items, words[0])
    if test.sign == "like":
        matches = re.compile(fnmatch.translate(words[0])).match
        matching = list(filter(matches, _list_distinct(items)))
        found.update(words if matching else ())
        return isin_text(items, text_array(matching))
    mask = items == words[0] if len(words) == 1 else isin_text(items, text_array(words))
    if not found.issuperset(words):
        found.update(items[mask].tolist())
    return ~mask if test.sign == "!=" else mask


def _compare_distinct(source: Source, test: TextTest) -> Source:
    """Test each distinct value once. Where words are only looked up, none of them even becomes a Python object."""
    table = IdTable(TEXT)
    codes = encode(source, table)
    count = len(table)
    if test.sign == "like" or test.sign in ORDERINGS or test.plain_numbers:
        distinct = take_ids(table, np.arange(count), nullable=source.spec.nullable)
        return look_up(codes, load_values(_compare_blocks(distinct, test)))
    words = [*(word.text for word in test.words), MISSING]
    *wanted, gap = word_codes = table.encode(Utf8.from_text(text_array(words)))
    _conclude(test, {word for word, code in zip(words, word_codes, strict=True) if code < count}, source)
    passes = np.full(len(table), test.sign == "!=")
    passes[wanted] = test.sign != "!="
    return look_up(codes, with_missing(passes, np.arange(len(table)) == gap) if source.spec.nullable else passes)


def _list_distinct(items: Array) -> list[str]:
    """Return the items that are present, each once, in the order in which they first come."""
    return [item for item in dict.fromkeys(items.tolist()) if item is not MISSING]


def _read_number(text: str) -> Decimal | None:
    from decimal import Decimal

    return Decimal(text.strip()) if _NUMBER.fullmatch(text) else None


def _require_one_reading(items: Array, test: TextTest) -> None:
    """Refuse items that show a word without quotes to mean one thing as text, and another as a number or a date."""
    word = test.words[0]
    if test.sign in ORDERINGS and word.number is not None:
        for item in _list_distinct(items):
            if _read_number(item) is None:
                raise DataError(
                    f"'{test.key}' is text, as it holds '{item[:40]}', so it cannot be compared with the number "
                    f"{word.text}.",
                    hint=f"Correct or empty such cells. To compare as text, put quotes around {word.text}.",
                )
    elif test.sign in ORDERINGS and not word.quoted and looks_like_date(word.text):
        for item in _list_distinct(items):
            if not re.match(_ISO_DATE, item):
                raise DataError(
                    f"'{test.key}' is text, and '{item[:40]}' in it cannot be compared with the date {word.text}.",
                    hint="Read it as dates, with from-table --date-format. To compare as text, use quotes.",
                )
    elif numbers := test.plain_numbers:
        spellings = {word.text for word in test.words}
        for item in _list_distinct(items):
            if item not in spellings and (number := _read_number(item)) is not None and number in numbers:
                raise DataError(
                    f"'{test.key}' is text, and '{item}' in it equals {numbers[number]} as a number, but not as text.",
                    hint=f"Put each spelling that you mean in quotes, as in ['{numbers[number]}', '{item}'].",
                )


def _conclude(test: TextTest, found: Collection[str], source: Source) -> None:
    """Refuse or note what shows only when every item has been seen. `found` has `MISSING` if there was a gap."""
    if test.sign in ORDERINGS:
        if test.words[0].number is not None:
            raise DataError(
                f"'{test.key}' is text, so it cannot be compared with the number {test.words[0].text}.",
                hint="Read it as numbers, with from-table --types. To compare as text, put the number in quotes.",
            )
        return
    for word in (word for word in test.words if word.text not in found):
        absence = f"'{word.text}' is nowhere in '{test.key}'"
        if word.is_key and test.sign in ("==", "!="):
            raise DataError(
                f"{absence}, but it is the name of an array.",
                hint=f"Write `{word.text}` for the array, or '{word.text}' for the text.",
            )
        if word.text == "<NA>" and MISSING in found and test.sign != "!=":
            raise DataError(f"{absence}: a gap equals no text.", hint=f"To find the gaps, write ismissing({test.key}).")
        if not word.quoted and test.sign != "like" and (similar := _find_similar(word.text, source)):
            raise DataError(
                f"{absence}, but '{similar}' is.",
                hint=f"Correct it, or if it is meant, put it in quotes: '{word.text}'.",
            )
        note(f"{absence}.")


def _find_similar(word: str, source: Source) -> str | None:
    """Return an item that the word may be a misspelling of. A declared category is none, even if no item has it."""
    categories = source.spec.categories
    if categories and word in decode_if_bytes(categories.values).tolist():
        return None
    wanted, seen = _simplify(word), set()
    for block in flatten(source).blocks():
        for item in _list_distinct(decode_if_bytes(block.data)):
            if item not in seen and _differ_by_a_slip(wanted, _simplify(item)):
                return item
            seen.add(item)
            if len(seen) == _MOST_CATEGORIES:
                return None
    return None


def _simplify(text: str) -> str:
    return re.sub(r"[\s_.]|-(?=.)", "", text.casefold())


def _differ_by_a_slip(first: str, second: str) -> bool:
    """Return whether two texts are equal, or long and equal but for one letter or two swapped ones."""
    if first == second:
        return True
    if min(len(first), len(second)) < _FEWEST_LETTERS:
        return False
    start = _count_common_start(first, second)
    end = _count_common_start(first[start:][::-1], second[start:][::-1])
    ours, theirs = first[start : len(first) - end], second[start : len(second) - end]
    if not (ours + theirs).isalpha():
        return False
    if len(ours) == len(theirs) == 1:
        return bool(start and end)  # a letter at either end tells categories apart, as in B cell or group B
    return len(ours + theirs) == 1 or (len(ours) == 2 and ours == theirs[::-1])


def _count_common_start(first: str, second: str) -> int:
    differences = (place for place, (ours, theirs) in enumerate(zip(first, second, strict=False)) if ours != theirs)
    return next(differences, min(len(first), len(second)))


def find_misordered_numbers(function: str, left: Array, right: Array) -> Fault:
    """Return where two arrays of text hold numbers that compare otherwise as numbers than as text."""
    ours, theirs = np.broadcast_arrays(_to_floats(left), _to_floats(right))
    differs = apply_function(function, ours, theirs) != apply_function(function, left, right)
    return Fault(
        differs & ~np.isnan(ours) & ~np.isnan(theirs) & ((ours != theirs) | (np.abs(ours) < 2**53)),
        "would compare numbers as text",
        "Read both arrays as numbers, with from-table --types.",
    )


def _to_floats(items: Array) -> Array:
    """Return the number that each item spells, or NaN."""
    numbers = {item: float(item) for item in _list_distinct(items.ravel()) if _NUMBER.fullmatch(item)}
    return np.array([numbers.get(item, np.nan) for item in items.ravel().tolist()]).reshape(items.shape)
