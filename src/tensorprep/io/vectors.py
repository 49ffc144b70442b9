"""The matrices of nearest-neighbour benchmarks. All are little-endian, and only the name's ending gives the dtype.

In TEXMEX's `.fvecs`, `.ivecs` and `.bvecs`, each row begins with its width. big-ann-benchmarks' `.fbin` and its kin
begin with the number of rows and the width. Its ground truth has that header, the ids, and then the distances.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator

import numpy as np

from tensorprep.backend.arrays import view_as_bytes
from tensorprep.backend.casting import convert, lossy_mask
from tensorprep.backend.masks import first_true
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import host_blocks
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.streams import block_spans, with_offsets
from tensorprep.engine.sources.widened import widen
from tensorprep.io.raw import ContiguousArray, RawArray
from tensorprep.io.registry import GROUND_TRUTH_KEYS, Output, is_ground_truth
from tensorprep.io.storage.input_file import Bytes, InputFile
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.writing import note_dropped
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import DType, is_float, is_masked, is_real, value_dtype
from tensorprep.model.errors import DataError, FileError, UsageError
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Source
from tensorprep.model.spec import may_match
from tensorprep.model.tensors import Array

_WIDTH, _HEADER = struct.Struct("<i"), struct.Struct("<2I")
_IDS, _DISTANCES = np.dtype("<i4"), np.dtype("<f4")
_MAX_ROWS, _MAX_WIDTH = 2**32 - 1, 2**31 - 1


class _PrefixedRows(RawArray):
    """Rows that each follow their width, which is checked as they are read."""

    def __init__(self, file: InputFile, width: int, dtype: DType) -> None:
        self._file, self._width, self._row_bytes = file, width, width * dtype.itemsize
        self.stride = _WIDTH.size + self._row_bytes
        super().__init__(file.name, (file.size // self.stride, width), dtype)

    @property
    def is_in_place(self) -> bool:
        return False

    def open_reader(self) -> Callable[[int, int], Bytes]:
        return self.read_bytes

    def read_bytes(self, start: int, stop: int) -> Bytes:
        size = self._row_bytes
        rows = range(start // size, -(-stop // size))
        if len(rows) > 2:
            stored = self._file.array_at(rows.start * self.stride, len(rows) * self.stride).reshape(len(rows), -1)
            wrong = first_true(stored[:, : _WIDTH.size].view("<i4")[:, 0] != self._width)
            if wrong is not None:
                self.check_width(rows[wrong])
            return stored[:, _WIDTH.size :].ravel()[start % size :][: stop - start]
        pieces = [np.zeros(0, np.uint8)]
        for row in rows:  # these may be too long to read whole
            self.check_width(row)
            first, last = max(start, row * size), min(stop, (row + 1) * size)
            pieces.append(self._file.array_at(first + (row + 1) * _WIDTH.size, last - first))
        return np.concatenate(pieces)

    def check_width(self, row: int) -> None:
        (width,) = _WIDTH.unpack(self._file.bytes_at(row * self.stride, _WIDTH.size))
        if width != self._width:
            raise FileError(
                f"row {row:,}, at byte {row * self.stride:,}, has the width {width:,}, and row 0 has {self._width:,}.",
                hint="All must have one width. Check that the file's ending gives the right type.",
            )


def read_vecs(file: InputFile, dtype: DType) -> Bundle:
    (width,) = _WIDTH.unpack(file.bytes_at(0, _WIDTH.size))
    if width < 1:
        raise FileError(f"row 0 has the width {width:,}, so the file is damaged or of another format.")
    matrix = _PrefixedRows(file, width, dtype)
    rows, rest = divmod(file.size, matrix.stride)
    if rest:
        for span in block_spans(rows * width * dtype.itemsize, budget().block_items):
            matrix.read_bytes(*span)  # the cause may be a row of another width
        if rest >= _WIDTH.size:
            matrix.check_width(rows)
        raise FileError(
            f"the file is cut short: it has {file.size:,} bytes, "
            f"and row {rows:,}, of width {width:,}, should reach to {(rows + 1) * matrix.stride:,}."
        )
    return Bundle({UNNAMED: matrix})


def read_bin(file: InputFile, dtype: DType) -> Bundle:
    if dtype == _IDS and is_ground_truth(file):
        return read_ground_truth(file)
    rows, width = _HEADER.unpack(file.bytes_at(0, _HEADER.size))
    end = _HEADER.size + rows * width * dtype.itemsize
    if end != file.size:
        raise FileError(
            f"its header gives {rows:,} x {width:,} {dtype.name} values, which end at byte {end:,}, "
            f"but it has {file.size:,} bytes.",
            hint="It is cut short, or its ending gives the wrong type, or its header is out of date.",
        )
    return Bundle({UNNAMED: ContiguousArray(file, _HEADER.size, (rows, width), dtype)})


def read_ground_truth(file: InputFile) -> Bundle:
    shape = _HEADER.unpack(file.bytes_at(0, _HEADER.size))
    ids = ContiguousArray(file, _HEADER.size, shape, _IDS, key="neighbors")
    return Bundle({"neighbors": ids, "distances": ContiguousArray(file, ids.end, shape, _DISTANCES, key="distances")})


def check_vectors(bundle: Bundle) -> None:
    specs = [widen(source).spec for source in bundle.arrays.values()]
    for spec in specs:
        if not spec.dense or spec.rank != 2 or not is_real(value_dtype(spec.dtype)):
            hint = "Use to-dense first." if spec.sparse else "Use reshape or pad to make one, or write .npz."
            raise UsageError(f"a file of vectors holds a dense matrix of real numbers, not {spec}.", hint=hint)
        if (spec.shape[0] or 0) > _MAX_ROWS or (spec.shape[1] or 0) > _MAX_WIDTH:
            raise UsageError(f"{spec} exceeds {_MAX_ROWS:,} rows or {_MAX_WIDTH:,} columns.", hint="Write .npy.")
    if not may_match(specs[0].shape, specs[-1].shape):
        raise UsageError(f"the arrays of a ground truth must have one shape, unlike {bundle.describe()}.")


def write_vecs(bundle: Bundle, output: Output, dtype: DType) -> None:
    _prepare(bundle, output)
    (source,) = bundle.arrays.values()
    if 0 in source.shape:
        raise UsageError(f"this format keeps the shape in its rows, and {source.spec} is empty.", hint="Write .npy.")
    width = source.shape[1]
    prefix = np.frombuffer(_WIDTH.pack(width), dtype)
    with OutputFile(output.path) as file:
        for start, values in _convert_values(source, dtype):
            # A block may begin and end within a row.
            head, rest = np.split(values, [-start % width])
            whole, tail = np.split(rest, [len(rest) - len(rest) % width])
            rows = np.empty((len(whole) // width, len(prefix) + width), dtype)
            rows[:, : len(prefix)], rows[:, len(prefix) :] = prefix, whole.reshape(-1, width)
            for piece in (head, rows, prefix, tail) if len(tail) else (head, rows):
                file.write(view_as_bytes(piece))


def write_bin(bundle: Bundle, output: Output, dtype: DType) -> None:
    _prepare(bundle, output)
    if len(bundle.arrays) == 1:
        (source,) = bundle.arrays.values()
        sections = [_convert_values(source, dtype)]
    else:
        source, distances = (bundle.arrays[key] for key in GROUND_TRUTH_KEYS)
        sections = [_convert_values(source, _IDS), _convert_values(distances, _DISTANCES, may_round=True)]
    with OutputFile(output.path) as file:
        file.write(_HEADER.pack(*source.shape))
        for section in sections:
            for _, values in section:
                file.write(view_as_bytes(values))


def _prepare(bundle: Bundle, output: Output) -> None:
    if output.compress != "none":
        raise UsageError("a file of vectors cannot be compressed.", hint="Write .npz.")
    check_vectors(bundle)  # now that all sizes are known
    note_dropped(bundle)


def _convert_values(source: Source, dtype: DType, *, may_round: bool = False) -> Iterator[tuple[int, Array]]:
    """Yield runs of a matrix's values as `dtype`, each after the count of those before. No value may change."""
    for start, block in with_offsets(host_blocks(flatten(widen(source)))):
        values, result = block.data, convert(block.data, dtype)
        changed = lossy_mask(values, result)
        if is_float(values.dtype) and is_float(dtype) and values.itemsize > dtype.itemsize and not may_round:
            changed = (result != values) & ~np.isnan(values)
        if changed is not None and (place := first_true(changed)) is not None:
            row, column = divmod(start + place, source.shape[1])
            if is_masked(values.dtype) and missing_mask(values)[place]:
                raise DataError(f"the value at [{row}, {column}] is missing.", hint="Fill the gaps first, with impute.")
            value = fill_missing(values)[place] if is_masked(values.dtype) else values[place]
            lossy = "" if is_float(values.dtype) and is_float(dtype) and np.isfinite(result[place]) else " --lossy"
            raise DataError(
                f"this format holds {dtype.name}, which would change the {value} at [{row}, {column}].",
                hint=f"To allow that, first use cast --dtype {dtype.name}{lossy}. Or write .npy.",
            )
        yield start, result
