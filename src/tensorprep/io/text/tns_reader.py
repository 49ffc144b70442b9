"""FROSTT: on each line, an entry's indices and then its value."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from tensorprep.engine.runtime import runtime
from tensorprep.io.input_file import InputFile
from tensorprep.io.text.kept import KeptEntries
from tensorprep.io.text.numbers import EXACT_IN_FLOAT, number_columns
from tensorprep.io.text.stamp import Stamp, narrowed, read_stamp, widest
from tensorprep.io.text.stream import Chunk, bad_line, chunks, compression, parsed
from tensorprep.model.bundle import UNNAMED, Bundle, Conventions
from tensorprep.model.errors import FileError
from tensorprep.model.spec import INT64_MAX, MAX_RANK, DType, Shape
from tensorprep.model.tensors import Array
from tensorprep.model.wording import counted, listed, shape_text


def read_tns(file: InputFile) -> Bundle:
    stamp, rank, body = _opening(chunks(file))
    dtype, shape = stamp or (np.dtype(np.float64), None)
    allowed = f"from 1, within the shape {shape_text(shape)} that the comment gives" if shape else "of 0 or more"
    problem = f"should hold {counted(rank, 'index', 'indices')} {allowed}, and then one {dtype} value."
    entries, lowest, highest = KeptEntries(), [1] * rank, [0] * rank
    for chunk in body:
        *coords, values = parsed(chunk, partial(_parse, rank, widest(dtype), shape), problem)
        if len(values):
            entries.add(narrowed(values, stamp), coords)
            lowest = [min(low, int(ids.min())) for low, ids in zip(lowest, coords, strict=True)]
            highest = [max(high, int(ids.max())) for high, ids in zip(highest, coords, strict=True)]
        if not stamp and _rounds_integers(chunk, values):
            runtime().note(f"{file.name} has integer values beyond 2^53, which are rounded to float64.")
    if from_zero := [axis for axis, low in enumerate(lowest) if not low]:
        runtime().note(
            f"{file.name} has the index 0 on axis {listed(from_zero)}, so there it is taken to count from 0."
        )
    shape = shape or tuple(high - low + 1 for low, high in zip(lowest, highest, strict=True))
    if max(shape) > INT64_MAX:
        raise FileError(f"the shape {shape_text(shape)} does not fit in 64 bits.")
    return Bundle(
        {UNNAMED: entries.source(shape, dtype, lowest)}, conventions=Conventions("tns", bool(compression(file)))
    )


def _opening(stream: Iterator[Chunk]) -> tuple[Stamp | None, int, Iterator[Chunk]]:
    """Our own comment if it is there, the rank, and the chunks from the first entry on."""
    stamp = None
    for chunk in stream:
        for number, line in chunk.lines():
            stamp = stamp or read_stamp(number, line)
            if words := line.partition("#")[0].split():
                rank = len(stamp.shape) if stamp and stamp.shape else len(words) - 1
                if not 0 < rank <= MAX_RANK:
                    raise bad_line(number, line, f"should hold 1 to {MAX_RANK} indices and a value, parted by spaces.")
                return stamp, rank, chain([chunk.after(number - 1)], stream)
    if stamp is None or stamp.shape is None:
        raise FileError("there are no entries, so the shape is unknown.")
    return stamp, len(stamp.shape), stream


def _parse(rank: int, dtype: DType, shape: Shape | None, text: str) -> list[Array]:
    text = re.sub("#.*", "", text) if "#" in text else text
    try:
        *coords, values = number_columns(text, [np.int64] * rank + [dtype])
    except ValueError:  # numpy.savetxt writes indices as 1.000e+00
        *coords, values = number_columns(text, [np.float64] * rank + [dtype])
        if not all(((ids == np.floor(ids)) & (np.abs(ids) < EXACT_IN_FLOAT)).all() for ids in coords):
            raise
        coords = [ids.astype(np.int64) for ids in coords]
    for ids, size in zip(coords, shape or (INT64_MAX,) * rank, strict=True):
        if len(ids) and (ids.min() < (1 if shape else 0) or ids.max() > size):
            raise ValueError
    return [*coords, values]


def _rounds_integers(chunk: Chunk, values: Array) -> bool:
    if not (np.abs(values) >= EXACT_IN_FLOAT).any():
        return False
    return any(int(word) != float(word) for word in re.findall(r"(?m)[ \t]-?([0-9]{16,30})[ \t]*$", chunk.text))
