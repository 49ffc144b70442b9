"""Megatron's indexed datasets: sequences end to end in `NAME.bin`, and where each lies in `NAME.idx`.

After its header, the index has each sequence's length and then its offset in bytes, the first sequence of each document
and the end of the last, and in a multimodal dataset each sequence's mode.
"""

from __future__ import annotations

import os
import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator

import numpy as np

from tensorprep.backend.arrays import view_as_bytes
from tensorprep.backend.masks import first_true
from tensorprep.backend.segments import offsets_from_counts, segment_lengths
from tensorprep.backend.sorting import group_starts
from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.lists import refuse_missing_lists
from tensorprep.engine.joining import rows_as_lists
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources.basic import host_blocks, load_values
from tensorprep.engine.sources.long_lists import span_elements
from tensorprep.engine.sources.stored import StoredDense, StoredList
from tensorprep.engine.sources.streams import block_spans, with_offsets
from tensorprep.io.raw import ContiguousArray, encode_raw
from tensorprep.io.reading import dense_spec
from tensorprep.io.registry import MEGATRON_SIGNATURE, Output
from tensorprep.io.storage.input_file import InputFile, open_part
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.storage.tracking import was_read
from tensorprep.io.tokens import typed_views
from tensorprep.io.writing import note_dropped
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import DType, format_dtype, is_integer, value_dtype
from tensorprep.model.errors import DataError, FileError, UsageError, error_context
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Source, Span
from tensorprep.model.spec import may_match
from tensorprep.model.table import DOCUMENT, PANDAS_INDEX, ROWS
from tensorprep.model.tensors import Array, Ragged
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_count, format_list

_HEADER = struct.Struct("<9sQBQQ")
"""The signature, the version, the code of the dtype, the number of sequences, and that of documents plus one."""
_DTYPES = dict(enumerate(map(np.dtype, ("u1", "i1", "i2", "i4", "i8", "f8", "f4", "u2")), 1))
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_LENGTH, _OFFSET, _MODE = np.dtype("<i4"), np.dtype("<i8"), np.dtype(np.int8)
_MODE_KEY = "mode"
_BYTES_PER_GROUPED_SEQUENCE = 48


def list_data_file(path: str) -> list[str]:
    return [os.path.splitext(path)[0] + ".bin"]


def read_megatron(file: InputFile) -> Bundle:
    """Read the pair by either of its files."""
    if file.head.startswith(MEGATRON_SIGNATURE):
        if file.path is None:
            raise FileError("this is Megatron's index, which needs its .bin beside it.", hint="Name the file.")
        index, (path,) = _Index(file), list_data_file(file.name)
        with error_context(os.path.basename(path)):
            data_file = open_part(path)
        return index.read_lists(data_file)
    path = file.name.removesuffix(".bin") + ".idx"
    with error_context(os.path.basename(path)):
        return _Index(open_part(path)).read_lists(file).replace(views=typed_views(file))


class _Index:
    """The header and the arrays of an index file."""

    def __init__(self, file: InputFile) -> None:
        _, version, code, self.count, bounds = _HEADER.unpack(file.bytes_at(0, _HEADER.size))
        if version != 1:
            raise FileError(f"the version at byte 9 is {version}, and only 1 is known.")
        if code not in _DTYPES:
            raise FileError(f"the type code at byte 17 is {code}, and only 1 to {len(_DTYPES)} are known.")
        size = _HEADER.size + (_LENGTH.itemsize + _OFFSET.itemsize) * self.count + _OFFSET.itemsize * bounds
        if not bounds or file.size not in (size, size + self.count):
            raise FileError(
                f"the counts at byte 18, of {self.count:,} sequences and {bounds:,} document bounds, "
                f"do not fit its {file.size:,} bytes.",
                hint="It is cut short or damaged, or it is fairseq's index, which has no documents.",
            )
        self.name, self.dtype = file.name, _DTYPES[code]
        self.lengths = ContiguousArray(file, _HEADER.size, (self.count,), _LENGTH)
        self.offsets = ContiguousArray(file, self.lengths.end, (self.count,), _OFFSET)
        self.bounds = ContiguousArray(file, self.offsets.end, (bounds,), _OFFSET)
        self.modes = ContiguousArray(file, size, (self.count,), _MODE) if file.size > size else None

    def read_lists(self, data: InputFile) -> Bundle:
        """Check all of the index, which is small beside the tokens, and return the sequences as lists."""
        size = self._check_sequences()
        if size != data.size:
            raise FileError(
                f"its sequences end at byte {size:,}, and {data.name} has {data.size:,} bytes.",
                hint="One of the two is cut short, or they are not a pair.",
            )
        tokens = ContiguousArray(data, 0, (size // self.dtype.itemsize,), self.dtype.newbyteorder("<"))
        arrays: dict[str, Source] = {UNNAMED: StoredList(self.name, tokens, _Pointers(self, size))}
        if self._check_documents() > 1:
            arrays[DOCUMENT] = _Documents(self)
        if self.modes:
            arrays[_MODE_KEY] = self.modes
        return Bundle({key: Variable(source, (ROWS,)) for key, source in arrays.items()}, main=UNNAMED)

    def _check_sequences(self) -> int:
        """Return where the last sequence ends. Each must start where the one before it ends."""
        end = 0
        for start, stop in block_spans(self.count, budget().block_items):
            lengths, offsets = (_read(each, start, stop) for each in (self.lengths, self.offsets))
            expected = end + offsets_from_counts(lengths) * self.dtype.itemsize
            if (place := first_true((lengths < 0) | (offsets != expected[:-1]))) is not None:
                raise FileError(
                    f"it is damaged at sequence {start + place:,}, which has the length {lengths[place]:,} and the "
                    f"offset {offsets[place]:,}. Those before it end at {expected[place]:,}."
                )
            end = int(expected[-1])
        return end

    def _check_documents(self) -> int:
        """Return the most sequences that a document has."""
        documents, most, empty = self.bounds.shape[0] - 1, 0, 0
        for place, expected in ((0, 0), (documents, self.count)):
            if (bound := _read(self.bounds, place, place + 1)[0]) != expected:
                raise FileError(f"it is damaged at document bound {place:,}, which is {bound:,}, not {expected:,}.")
        for start, stop in block_spans(documents, budget().block_items):
            bounds = _read(self.bounds, start, stop + 1)
            if (bad := first_true((bounds[1:] < bounds[:-1]) | (bounds[1:] > self.count))) is not None:
                raise FileError(
                    f"it is damaged at document {start + bad:,}, which runs from sequence {bounds[bad]:,} "
                    f"to {bounds[bad + 1]:,} of {self.count:,}."
                )
            counts = segment_lengths(bounds)
            most, empty = max(most, int(counts.max())), empty + int(np.count_nonzero(counts == 0))
        if empty:
            note(f"{self.name} has {format_count(empty, 'document')} without a sequence, and so without a row.")
        return most


class _Pointers(StoredDense):
    """Where each sequence starts and the last one ends, in tokens."""

    def __init__(self, index: _Index, size: int) -> None:
        self.name, self.spec = index.name, dense_spec((index.count + 1,), np.dtype(np.int64))
        self._index, self._size = index, size

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        index = self._index
        for start, stop in wanted:
            offsets = _read(index.offsets, start, min(stop, index.count))
            yield (np.append(offsets, self._size) if stop > index.count else offsets) // index.dtype.itemsize


class _Documents(StoredDense):
    """The number of each sequence's document."""

    def __init__(self, index: _Index) -> None:
        self.name, self.spec, self._bounds = index.name, dense_spec((index.count,), np.dtype(np.int64)), index.bounds

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        for start, stop in wanted:
            first, last = self._find(start), self._find(stop)
            yield first + _read(self._bounds, first + 1, last + 1).searchsorted(np.arange(start, stop), side="right")

    def _find(self, sequence: int) -> int:
        places = range(self._bounds.shape[0])
        return bisect_right(places, sequence, key=lambda place: _read(self._bounds, place, place + 1)[0]) - 1


def _read(array: ContiguousArray, start: int, stop: int) -> Array:
    return next(array.read([(start, stop)]))


def check_megatron(bundle: Bundle) -> None:
    _split_columns(bundle)


def _split_columns(bundle: Bundle) -> tuple[str, dict[str, Source]]:
    """Return the key of the sequences, and their documents and modes if the bundle has those."""
    keys = [key for key in bundle.arrays if key not in (DOCUMENT, _MODE_KEY, PANDAS_INDEX)]
    if len(keys) != 1:
        raise UsageError(
            f"Megatron's files hold one array of lists, not {bundle.describe()}.", hint="Read just one, as FILE:KEY."
        )
    spec = bundle[keys[0]].spec
    if not spec.ragged and not (spec.dense and spec.rank == 2):
        raise UsageError(f"Megatron's files hold lists or the rows of a matrix, not {spec}.", hint="Write .bin.")
    if value_dtype(spec.dtype) not in _CODES:
        raise UsageError(
            f"Megatron's files cannot hold {format_dtype(spec.dtype)}.",
            hint=f"Cast to one of {format_list(sorted(map(format_dtype, _CODES)), len(_CODES))}.",
        )
    columns = {key: bundle.arrays[key] for key in (DOCUMENT, _MODE_KEY) if key in bundle.arrays}
    for key, column in columns.items():
        is_aligned = column.spec.dense and may_match(column.spec.shape, spec.shape[:1])
        if not is_aligned or not is_integer(column.spec.dtype):
            raise UsageError(f"'{key}' must be an integer for each sequence, not {column.spec}.")
    return keys[0], columns


def write_megatron(bundle: Bundle, output: Output) -> None:
    if not output.name.endswith(".idx") or output.add_companion is None:
        raise UsageError("Megatron's files are named by their index, as in train.idx.")
    if output.compress != "none":
        raise UsageError("Megatron's files cannot be compressed.", hint="Write .parquet.")
    (data_name,) = list_data_file(output.name)
    if was_read(data_name) and not was_read(output.name):
        raise UsageError(f"its tokens would replace the input {data_name}.", hint="Give it another name.")
    note_dropped(bundle)
    key, columns = _split_columns(bundle)
    sequences = refuse_missing_lists(rows_as_lists(bundle[key]), key)
    count, dtype = sequences.shape[0], value_dtype(sequences.spec.dtype)
    with OutputFile(output.path) as index, OutputFile(output.add_companion(os.path.basename(data_name))) as data:
        index.reserve(_HEADER.size)
        _write_sequences(sequences, dtype, index, data)
        start = index.position
        for bounds in _find_bounds(columns.get(DOCUMENT), count):
            index.write(_encode(bounds, _OFFSET))
        bound_count = (index.position - start) // _OFFSET.itemsize
        index.patch(0, _HEADER.pack(MEGATRON_SIGNATURE, 1, _CODES[dtype], count, bound_count))
        if _MODE_KEY in columns:
            for encoded in encode_raw(cast(columns[_MODE_KEY], _MODE, remedy="A mode is one byte."), _MODE):
                index.write(encoded)


def _write_sequences(lists: Source, dtype: DType, index: OutputFile, data: OutputFile) -> None:
    """Write the lengths, the offsets and the tokens, in one pass over the lists."""
    lengths_at, offsets_at = (index.reserve(lists.shape[0] * each.itemsize) for each in (_LENGTH, _OFFSET))

    def write_lengths(start: int, lengths: Array) -> None:
        if (row := first_true(lengths > np.iinfo(_LENGTH).max)) is not None:
            raise DataError(
                f"the list in row {start + row} has {lengths[row]:,} tokens, more than Megatron's index can count.",
                hint="Cut it into rows with pack.",
            )
        offsets = data.position + offsets_from_counts(lengths)[:-1] * dtype.itemsize
        index.patch(lengths_at + start * _LENGTH.itemsize, _encode(lengths, _LENGTH))
        index.patch(offsets_at + start * _OFFSET.itemsize, _encode(offsets, _OFFSET))

    def write_tokens(tokens: Array) -> None:
        if lists.spec.nullable:
            if (place := first_true(missing_mask(tokens))) is not None:
                place += data.position // dtype.itemsize
                raise DataError(f"token {place:,} is missing, which Megatron's files cannot say.", hint="Write .npz.")
            tokens = fill_missing(tokens)
        data.write(_encode(tokens, dtype.newbyteorder("<")))

    if spans := lists.long_lists():
        write_lengths(0, spans.lengths)
        for piece in host_blocks(span_elements(spans)):
            write_tokens(piece.data)
        return
    for start, block in with_offsets(host_blocks(lists)):
        assert isinstance(block, Ragged)
        write_lengths(start, segment_lengths(block.indptr))
        write_tokens(block.data)


def _find_bounds(documents: Source | None, count: int) -> Iterator[Array]:
    """Yield the first sequence of each document, and then their count. Without `documents`, each is one of its own."""
    if documents is None:
        yield from (np.arange(*span) for span in block_spans(count + 1, budget().block_items))
        return
    budget().require(_BYTES_PER_GROUPED_SEQUENCE * count, "grouping the sequences into documents")
    numbers = load_values(documents)
    firsts = np.flatnonzero(group_starts([numbers]))
    _, earliest = np.unique(numbers[firsts], return_index=True)
    if len(earliest) < len(firsts):
        row = np.delete(firsts, earliest)[0]
        raise DataError(
            f"the sequences of document {numbers[row]} are not together: another is in row {row}.",
            hint="Sort on 'document', or drop it to make each sequence a document.",
        )
    yield np.append(firsts, count)


def _encode(values: Array, dtype: DType) -> Array:
    return view_as_bytes(values.astype(dtype, copy=False))
