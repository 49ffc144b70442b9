"""Missing integers, booleans and text in formats that have no such thing, and the way back.

Floats and times need nothing here, since NaN and NaT are stored as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.backend.utf8 import MISSING_BYTES, Utf8
from tensorprep.engine.executors.elementwise import convert_dtype, fill_gaps
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Mapped, host_blocks
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.long_lists import unless_long_lists
from tensorprep.engine.sources.text import Utf8Column, store_utf8, to_byte_rows, utf8_blocks
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    FLOAT64,
    TEXT,
    DType,
    is_masked,
    is_str_or_bytes,
    masked_dtype,
)
from tensorprep.model.errors import DataError
from tensorprep.model.missing import fill_missing, missing_mask, missing_placeholder, with_missing
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.model.text import ERRORS, to_text

_PLACEHOLDER = missing_placeholder(None)


class Spelt(NamedTuple):
    """An array in a plain dtype."""

    source: Source
    placeholder: str | None = None
    """What stands for a gap, if it is text."""
    values_and_mask: tuple[Source, Source] | None = None
    """Another way to store masked values of which some are missing."""


def needs_spelling(spec: Spec) -> bool:
    return is_masked(spec.dtype) or (spec.nullable and spec.dtype == TEXT)


def spell_out_missing(bundle: Bundle) -> Bundle:
    """Return the bundle with `spell_out` applied to each array. This reads data, so it is not for planning."""
    spelt = {key: spell_out(source).source for key, source in bundle.arrays.items() if needs_spelling(source.spec)}
    return bundle.with_fields(data=spelt) if spelt else bundle


def spell_out(source: Source) -> Spelt:
    """Return text with a placeholder, and masked values as float64 with NaN, or as text if that would round one.

    Masked values of which none is missing keep their dtype.
    """
    if not is_masked(source.spec.dtype):
        return _spell_text(source)
    source, has_gaps, fits = cache_unless_rereadable(source), False, True
    for block in host_blocks(unless_long_lists(source)):
        has_gaps = has_gaps or bool(missing_mask(block.data).any())
        fits = fits and _fits_float(fill_missing(block.data))
    values, mask = fill_gaps(source), _map_values(source, np.dtype(bool), missing_mask)
    if not has_gaps:
        return Spelt(values)
    if fits:
        return Spelt(_map_values(source, FLOAT64, _to_float), None, (values, mask))
    text = _map_values(convert_dtype(source, TEXT), TEXT, partial(fill_missing, fill=_PLACEHOLDER))
    return Spelt(text, _PLACEHOLDER, (values, mask))


def _fits_float(integers: Array) -> bool:
    if integers.itemsize < 8:
        return True
    floats = integers.astype(FLOAT64)
    return bool((floats < np.iinfo(integers.dtype).max).all() and (floats.astype(integers.dtype) == integers).all())


def _to_float(masked: Array) -> Array:
    return np.where(missing_mask(masked), np.nan, fill_missing(masked).astype(FLOAT64))


def _spell_text(source: Source) -> Spelt:
    """Choose a placeholder that is neither a value nor a category: `<NA>`, `<<NA>>` and so on."""
    placeholder = missing_placeholder(source.spec.categories)
    if isinstance(source, Utf8Column):
        source = source.with_byte_rows(cache_unless_rereadable(source.byte_rows))
    else:
        source = cache_unless_rereadable(source)
    taken = set(_find_lookalikes(source))
    while placeholder in taken:
        placeholder = f"<{placeholder}>"
    return Spelt(_fill_text(source, placeholder), placeholder)


def _find_lookalikes(source: Source) -> Iterator[str]:
    word = _PLACEHOLDER.encode()
    for text in utf8_blocks(unless_long_lists(source)):
        if word in text.data.tobytes():
            yield from (item.decode(errors=ERRORS) for item in text.to_items() if item.strip(b"<>") == word[1:-1])


def _fill_text(source: Source, placeholder: str) -> Source:
    if not isinstance(source, Utf8Column):
        return _map_values(source, TEXT, partial(fill_missing, fill=placeholder))
    spool = Spool()
    texts = (_fill_utf8(text, placeholder.encode()) for text in utf8_blocks(source))
    return Utf8Column.from_spool(spool, [store_utf8(spool, text) for text in texts])


def _fill_utf8(text: Utf8, placeholder: bytes) -> Utf8:
    gaps_before = np.flatnonzero(text.data == MISSING_BYTES[0]).searchsorted(text.offsets)
    data = np.frombuffer(text.data.tobytes().replace(MISSING_BYTES, placeholder), np.uint8)
    return Utf8(text.offsets + gaps_before * (len(placeholder) - 1), data)


def restore_text(stored: Source, placeholder: str) -> Source:
    """Return text with a gap for each placeholder."""
    if stored.spec.dense and stored.spec.rank == 1 and stored.spec.dtype.kind == "U":
        spec = Spec("list", stored.shape, np.dtype(np.uint8))
        rows = Mapped(stored, spec, lambda block, _: to_byte_rows(_encode_with_gaps(block.data, placeholder)))
        return Utf8Column(rows, nullable=True)

    def restore(values: Array) -> Array:
        text = to_text(values)
        return with_missing(text, np.asarray(text == placeholder))

    return _map_values(stored, TEXT, restore, nullable=True)


def _encode_with_gaps(values: Array, placeholder: str) -> Utf8:
    """Return text of a fixed width as UTF-8, without making a Python object of each item."""
    missing = values == placeholder
    values = np.where(missing, "?", values)
    lengths, characters = np.char.str_len(values), values.view(np.uint32).reshape(len(values), values.itemsize // 4)
    characters = characters[np.arange(characters.shape[1]) < lengths[:, None]]
    encoded = characters.tobytes().decode("utf-32-le", "surrogatepass").encode("utf-8", "surrogatepass")
    data, offsets = np.frombuffer(encoded, np.uint8).copy(), offsets_from_counts(lengths)
    if len(data) > len(characters):
        offsets = np.append(np.flatnonzero((data & 0xC0) != 0x80), len(data))[offsets]
    data[offsets[:-1][missing]] = MISSING_BYTES[0]
    return Utf8(offsets, data)


def restore_masked(name: str, stored: Source, dtype: DType) -> Source:
    """Return the integers or booleans of `dtype` that `spell_out` wrote as floats or text."""

    def restore(values: Array) -> Array:
        if is_str_or_bytes(values.dtype):
            values = to_text(values)
            mask = np.asarray(values == _PLACEHOLDER)
        else:
            mask = np.asarray(missing_mask(values))
        return with_missing(to_exact(name, np.where(mask, np.zeros((), values.dtype), values), dtype), mask)

    return _map_values(stored, masked_dtype(dtype), restore)


def to_exact(name: str, values: Array, dtype: DType) -> Array:
    """Return values in the dtype that the file's labels give them, which only another program's edit can make false."""
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            result = values.astype(dtype)
    except (ValueError, OverflowError) as error:
        raise _edited_error(name, dtype, str(error)) from None
    if values.dtype != TEXT and (changed := (result != values) & (result == result)).any():
        raise _edited_error(name, dtype, f"it holds {values[changed][0]}")
    return result


def _edited_error(name: str, dtype: DType, detail: str) -> DataError:
    return DataError(
        f"'{name}' was saved as {dtype}, but has been edited since: {detail}.",
        hint="To read it as it is now, delete the file's attribute or zip comment 'tensorprep-axes'.",
    )


def _map_values(source: Source, dtype: DType, function: Callable[[Array], Array], *, nullable: bool = False) -> Source:
    spec = source.spec.replace(dtype=dtype, nullable=nullable)
    return Mapped(source, spec, lambda block, _: block.with_data(function(to_host(block.data))), elementwise=True)
