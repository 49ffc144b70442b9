"""FROSTT: on each line, an entry's indices and then its value."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from tensorprep.backend import native
from tensorprep.engine.runtime.context import detail, note
from tensorprep.io.registry import FORMATS, Output
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.text.entries import (
    SpooledEntries,
    TypeComment,
    entries_to_write,
    gaps_as_nan,
    narrow_values,
    number_columns,
    read_type_comment,
    require_writable,
    widened_blocks,
    widest_dtype,
)
from tensorprep.io.text.stream import Lines, bad_line, compression, parse_chunks, read_lines, text_head, write_text
from tensorprep.io.writing import note_dropped
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import EXACT_IN_FLOAT, INT64_MAX, DType
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.index_bases import BASE_VIEWS, IndexBases
from tensorprep.model.source import all_as
from tensorprep.model.spec import MAX_RANK, Shape
from tensorprep.model.tensors import Array, Coo
from tensorprep.model.wording import format_count, format_list, format_shape


class _Listing(NamedTuple):
    """A file's entries, with their indices as they are written."""

    entries: SpooledEntries
    dtype: DType
    stated_shape: Shape | None
    bases: list[int]
    """For each axis, 0 if it has that index, and otherwise 1."""
    highest: list[int]
    is_compressed: bool

    def to_bundle(self, base: int | None = None) -> Bundle:
        """Return the tensor with every axis counted from `base`, or with each from its own."""
        if base and not all(self.bases):
            raise FileError(f"axis {self.bases.index(0)} has the index 0, so it does not count from 1.")
        bases = tuple(self.bases if base is None else [base] * len(self.bases))
        shape = self.stated_shape or tuple(high - low + 1 for low, high in zip(bases, self.highest, strict=True))
        if max(shape) > INT64_MAX:
            raise FileError(f"the shape {format_shape(shape)} does not fit in 64 bits.")
        is_stated = base is not None or self.stated_shape is not None
        encoding = IndexBases("tns", self.is_compressed, bases=bases, is_stated=is_stated)
        return Bundle({UNNAMED: self.entries.source(shape, self.dtype, bases)}, encoding=encoding)


def read_tns(file: InputFile) -> Bundle:
    listing = _read_entries(file, np.dtype(np.float64)) or _read_large_integers(file)
    from_zero = [axis for axis, base in enumerate(listing.bases) if not base]
    if from_zero and any(listing.bases):
        note(f"{file.name} has the index 0 on axis {format_list(from_zero)}. As in SPLATT, the others count from 1.")
    elif from_zero:
        detail(f"{file.name} has the index 0 on every axis, so it counts from 0.")
    if listing.stated_shape:
        return listing.to_bundle()
    views = {name: partial(listing.to_bundle, base) for name, base in BASE_VIEWS.items()}
    return listing.to_bundle().replace(views=views)


def _read_entries(file: InputFile, default_dtype: DType) -> _Listing | None:
    """Return None if no comment gives the dtype, and `default_dtype` would round an integer."""
    type_comment, rank, body = _read_header(read_lines(file))
    dtype, shape = type_comment or (default_dtype, None)
    allowed = f"from 1, within the shape {format_shape(shape)} that the comment gives" if shape else "of 0 or more"
    problem = f"should hold {format_count(rank, 'index', 'indices')} {allowed}, and then one {dtype} value."
    entries, lowest, highest = SpooledEntries(), [1] * rank, [0] * rank
    for coords, values, is_rounded in parse_chunks(body, partial(_parse, rank, widest_dtype(dtype), shape), problem):
        if is_rounded and not type_comment:
            return None
        if len(values):
            entries.add(narrow_values(values, type_comment), coords)
            lowest = [min(low, int(ids.min())) for low, ids in zip(lowest, coords, strict=True)]
            highest = [max(high, int(ids.max())) for high, ids in zip(highest, coords, strict=True)]
    return _Listing(entries, dtype, shape, lowest, highest, bool(compression(file)))


def _read_large_integers(file: InputFile) -> _Listing:
    try:
        listing = _read_entries(file, np.dtype(np.int64))
    except FileError as error:
        raise FileError(
            f"float64 would round its integers beyond 2^53, but {error.detail}",
            hint="Choose a type in a first line such as '# tensorprep dtype=float64'.",
        ) from None
    assert listing
    return listing


def _read_header(stream: Iterator[Lines]) -> tuple[TypeComment | None, int, Iterator[Lines]]:
    """Return our own comment if it is there, the rank, and the chunks from the first entry on."""
    type_comment = None
    for chunk in stream:
        for number, line in chunk.numbered():
            type_comment = type_comment or read_type_comment(number, line)
            if words := line.partition("#")[0].split():
                rank = len(type_comment.shape) if type_comment and type_comment.shape else len(words) - 1
                if not 0 < rank <= MAX_RANK:
                    raise bad_line(number, line, f"should hold 1 to {MAX_RANK} indices and a value, parted by spaces.")
                return type_comment, rank, chain([chunk.after(number - 1)], stream)
    if type_comment is None or type_comment.shape is None:
        raise FileError("there are no entries, so the shape is unknown.")
    return type_comment, len(type_comment.shape), stream


def _parse(rank: int, dtype: DType, shape: Shape | None, data: bytes) -> tuple[Sequence[Array], Array, bool]:
    """Return the indices as they are written, the values, and whether some of those are rounded integers."""
    coords, values = native.parse_entry_lines(data, (INT64_MAX,) * rank, 0, dtype) or _parse_any(rank, dtype, data)
    for ids, size in zip(coords, shape or (INT64_MAX,) * rank, strict=True):
        if len(ids) and (ids.min() < (1 if shape else 0) or ids.max() > size):
            raise ValueError
    return coords, values, _rounds_integers(data, values)


def _parse_any(rank: int, dtype: DType, data: bytes) -> tuple[Sequence[Array], Array]:
    text = re.sub(b"#.*", b"", data).decode()
    try:
        *coords, values = number_columns(text, [np.int64] * rank + [dtype])
    except ValueError:  # numpy.savetxt writes indices as 1.000e+00
        *coords, values = number_columns(text, [np.float64] * rank + [dtype])
        if not all(((ids == np.floor(ids)) & (np.abs(ids) < EXACT_IN_FLOAT)).all() for ids in coords):
            raise
        coords = [ids.astype(np.int64) for ids in coords]
    return coords, values


def _rounds_integers(data: bytes, values: Array) -> bool:
    if values.dtype.kind != "f" or not (np.abs(values) >= EXACT_IN_FLOAT).any():
        return False
    return any(int(word) != float(word) for word in re.findall(rb"(?m)[ \t]-?([0-9]{16,30})[ \t]*$", data))


def is_tns(file: InputFile) -> bool:
    """Recognise it by its name, or by the comment that we write. Its content looks like an edge list."""
    head = text_head(file)
    return head is not None and (
        file.name.lower().endswith(FORMATS["tns"].extensions) or head.startswith("# tensorprep dtype=")
    )


def check_tns(bundle: Bundle) -> None:
    (source,) = bundle.arrays.values()
    require_writable(source.spec, ".tns", "biuf")
    if not source.spec.rank:
        raise UsageError("a .tns file cannot hold a scalar.", hint="Write .npy instead.")


def write_tns(bundle: Bundle, output: Output) -> None:
    note_dropped(bundle)
    (source,) = map(gaps_as_nan, bundle.arrays.values())
    type_comment = TypeComment(source.spec.dtype, source.shape)
    write_text(
        output, ".tns", f"# {type_comment}\n", map(_format_lines, all_as(Coo, widened_blocks(entries_to_write(source))))
    )


def _format_lines(block: Coo) -> bytes:
    line = "%d " * len(block.coords) + "%r\n"
    columns = [(coord.astype(np.int64) + 1).tolist() for coord in block.coords]
    return "".join(line % entry for entry in zip(*columns, block.data.tolist(), strict=True)).encode()
