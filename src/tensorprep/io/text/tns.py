"""FROSTT: on each line, an entry's indices and then its value."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from tensorprep.backend import native
from tensorprep.engine.runtime.context import note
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
from tensorprep.model.bundle import UNNAMED, Bundle, Encoding
from tensorprep.model.dtypes import EXACT_IN_FLOAT, INT64_MAX, DType
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.source import all_as
from tensorprep.model.spec import MAX_RANK, Shape
from tensorprep.model.tensors import Array, Coo
from tensorprep.model.wording import format_count, format_list, format_shape


def read_tns(file: InputFile) -> Bundle:
    type_comment, rank, body = _read_header(read_lines(file))
    dtype, shape = type_comment or (np.dtype(np.float64), None)
    allowed = f"from 1, within the shape {format_shape(shape)} that the comment gives" if shape else "of 0 or more"
    problem = f"should hold {format_count(rank, 'index', 'indices')} {allowed}, and then one {dtype} value."
    entries, lowest, highest = SpooledEntries(), [1] * rank, [0] * rank
    for coords, values, is_rounded in parse_chunks(body, partial(_parse, rank, widest_dtype(dtype), shape), problem):
        if len(values):
            entries.add(narrow_values(values, type_comment), coords)
            lowest = [min(low, int(ids.min())) for low, ids in zip(lowest, coords, strict=True)]
            highest = [max(high, int(ids.max())) for high, ids in zip(highest, coords, strict=True)]
        if not type_comment and is_rounded:
            note(f"{file.name} has integer values beyond 2^53, which are rounded to float64.")
    if from_zero := [axis for axis, low in enumerate(lowest) if not low]:
        note(f"{file.name} has the index 0 on axis {format_list(from_zero)}, so there it is taken to count from 0.")
    shape = shape or tuple(high - low + 1 for low, high in zip(lowest, highest, strict=True))
    if max(shape) > INT64_MAX:
        raise FileError(f"the shape {format_shape(shape)} does not fit in 64 bits.")
    return Bundle({UNNAMED: entries.source(shape, dtype, lowest)}, encoding=Encoding("tns", bool(compression(file))))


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
    if not (np.abs(values) >= EXACT_IN_FLOAT).any():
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
