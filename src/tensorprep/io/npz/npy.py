"""The `.npy` format: its header, and its values as a lazy array. An npz is a zip of such streams."""

from __future__ import annotations

import ast
import math
import re
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from tensorprep.backend.arrays import view_as_bytes
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.extents import Extents
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.streams import block_spans, rows_per_block
from tensorprep.engine.sources.text import Utf8Column, store_utf8, utf8_blocks
from tensorprep.io.compression import BEST_COMPRESSION
from tensorprep.io.npz.member import DEFLATED, STORED, ZipMember
from tensorprep.io.raw import RawArray, encode_raw, is_possible_shape, write_raw
from tensorprep.io.registry import Output
from tensorprep.io.storage.input_file import Bytes, InputFile
from tensorprep.io.storage.output_file import OutputFile
from tensorprep.io.writing import note_dropped
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import TEXT, DType
from tensorprep.model.errors import FileError, ResourceError, UsageError, error_context
from tensorprep.model.lazy import lazy
from tensorprep.model.source import Access, ReadCost, Source, StoredAs
from tensorprep.model.spec import Shape
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Opaque
from tensorprep.model.wording import format_shape, format_size

MAGIC = b"\x93NUMPY"
_LARGEST_HEADER = 1 << 20
_ALIGNMENT = 64
_ALWAYS_VERIFIED = 1 << 20
"""Of a member up to this size, the checksum is verified even when only some rows are read."""
_MAX_PADDED_BYTES, _MAX_PADDING_RATIO = 1 << 30, 100
"""Text is refused if padding it to one width would exceed both."""


class Header(NamedTuple):
    dtype: DType
    shape: Shape
    fortran_order: bool
    length: int
    """Where the values start."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def parse_header(first_bytes: Callable[[int], bytes]) -> Header:
    """Return the header of a stream, of which `first_bytes(n)` gives the start, or all if that is less."""
    start = first_bytes(12)
    if len(start) < 12 or not start.startswith(MAGIC) or start[6] not in (1, 2, 3):
        raise FileError("it does not start as a .npy array does")
    text_start = 10 if start[6] == 1 else 12
    length = text_start + int.from_bytes(start[8:text_start], "little")
    if length > _LARGEST_HEADER:
        raise FileError(f"its header claims to be {length:,} bytes long")
    raw = first_bytes(length)
    if len(raw) < length:
        raise FileError("its header is damaged")
    return _parse_fields(raw[text_start:], start[6], length)


@lru_cache(16)  # the members of a large archive tend to be alike
def _parse_fields(text: bytes, version: int, length: int) -> Header:
    try:
        fields = _parse_literal(text.decode("utf-8" if version == 3 else "latin-1"))
        header = Header(_parse_dtype(fields["descr"]), fields["shape"], fields["fortran_order"], length)
    except (ValueError, SyntaxError, TypeError, LookupError, MemoryError, RecursionError, OverflowError):
        raise FileError("its header is damaged") from None
    if not _is_plausible(header):
        raise FileError("its header is damaged")
    return header


def encode_header(dtype: DType, shape: Shape) -> bytes:
    """Return a header whose length does not depend on the sizes, so that it can be rewritten once they are known."""
    text = f"{{'descr': {npy.dtype_to_descr(dtype)!r}, 'fortran_order': False, 'shape': {shape!r}, }}"
    body = text.encode()
    length = 13 + len(body) + sum(19 - len(str(size)) for size in shape)
    length += -length % _ALIGNMENT
    if text.isascii() and length < 1 << 16:
        start = MAGIC + b"\x01\x00" + (length - 10).to_bytes(2, "little")
    else:
        start = MAGIC + b"\x03\x00" + (length - 12).to_bytes(4, "little")
    return (start + body).ljust(length - 1) + b"\n"


def _parse_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.literal_eval(text)
        except SyntaxError:
            return ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text))  # Python 2's long integers


def _parse_dtype(descr: object) -> DType:
    with warnings.catch_warnings(action="ignore"):
        return np.dtype(object) if descr in ("|O4", "|O8") else npy.descr_to_dtype(descr)  # type: ignore[arg-type]


def _is_plausible(header: Header) -> bool:
    dtype = header.dtype
    return isinstance(header.fortran_order, bool) and not dtype.shape and is_possible_shape(header.shape, dtype)


class NpyArray(RawArray):
    """The values of a member in C order, under any shape of their number."""

    def __init__(self, member: ZipMember, header: Header, name: str, shape: Shape) -> None:
        super().__init__(name, shape, header.dtype)
        self._member, self._header = member, header
        self.cost = ReadCost.of_file(compressed=member.method != STORED, remote=not member.file.is_local)
        self.is_worked_on = member.crc is not None
        self.cost = self.cost._replace(has_checksum=member.crc is not None)

    def open_reader(self) -> Callable[[int, int], Bytes]:
        member, offset = self._member, self._header.length
        read_member = member.open_reader()

        def read_values(start: int, stop: int) -> Bytes:
            if not start:
                member.add_header_to_checksum(offset)
            data = read_member(offset + start, offset + stop)
            if member.size <= _ALWAYS_VERIFIED:
                member.verify()
            return data

        return read_values

    def extents(self) -> Extents | None:
        member = self._member
        if member.method != STORED:
            return None
        with error_context(self.name):
            member.add_header_to_checksum(self._header.length)
            if member.size <= _ALWAYS_VERIFIED:
                member.verify()
        return Extents.contiguous(member, self._stored_dtype, self._header.length)


def open_array(member: ZipMember, name: str) -> Source | Opaque:
    if member.method not in (STORED, DEFLATED):
        return Opaque(f"compressed by zip method {member.method}, where only deflate is read", member)
    try:
        header = parse_header(member.first_bytes)
        if header.dtype.hasobject:
            return Opaque("a pickle, which is never loaded", member, header.shape)
        if not header.dtype.itemsize:
            return Opaque("an array whose values have no size", member, header.shape)
        _check_size(member, header)
        _check_surplus(member, header)
    except FileError as error:
        return Opaque(error.detail.rstrip("."), member, damaged=True)
    if _is_in_c_order(header):
        array = NpyArray(member, header, name, header.shape)
        array.stored_as = StoredAs("npy", member)
        return array
    stored = NpyArray(member, header, name, header.shape[::-1])
    return transpose(stored, range(len(header.shape))[::-1])


def _is_in_c_order(header: Header) -> bool:
    return not header.fortran_order or sum(size > 1 for size in header.shape) < 2


def _check_size(member: ZipMember, header: Header) -> None:
    if member.method == STORED and member.stored_size > member.size:
        raise FileError(f"it claims {member.size:,} bytes, but takes {member.stored_size:,} without compression")
    most = member.stored_size * (BEST_COMPRESSION if member.method == DEFLATED else 1)
    available = min(member.size, most) - header.length
    if header.nbytes > available or member.size > most:
        raise FileError(
            f"its header claims {format_shape(header.shape)} values in {header.nbytes:,} bytes, "
            f"but it holds {available:,}"
        )


def _check_surplus(member: ZipMember, header: Header) -> None:
    """Refuse bytes beyond the values. NumPy ignores them, but they are more arrays, or show a damaged shape."""
    if surplus := member.size - header.length - header.nbytes:
        member.verify()
        raise FileError(
            f"it has {surplus:,} bytes beyond its {format_shape(header.shape)} values, so its shape is damaged or more "
            "was appended. If it holds several arrays, call numpy.load on the open file for each, and then numpy.savez"
        )


def read_npy(file: InputFile) -> Bundle:
    array = open_array(ZipMember(file, UNNAMED, 0, (file.size, file.size)), file.name)
    if isinstance(array, Opaque):
        raise FileError(f"the array cannot be read: {array.reason}.")
    return Bundle({UNNAMED: array})


def check_npy(bundle: Bundle) -> None:
    (source,) = bundle.arrays.values()
    if source.spec.ragged:
        raise UsageError("a .npy file cannot hold lists of unequal length.", hint="Write .npz, .h5 or .parquet.")
    if source.spec.sparse:
        raise UsageError(f"a .npy file cannot hold a {source.spec.layout} array.", hint="Write .npz, or use to-dense.")


def write_npy(bundle: Bundle, output: Output) -> None:
    if output.compress != "none":
        raise UsageError("a .npy file cannot be compressed.", hint="Write .npz instead.")
    note_dropped(bundle)
    ((key, source),) = bundle.arrays.items()
    if source.spec.nullable:
        (source,) = lazy("io.missing:spell_out_missing")(bundle).arrays.values()
    dtype, values = fixed_width_values(key, source)
    with OutputFile(output.path) as file:
        file.write(encode_header(dtype, source.shape))
        if source.spec.dtype == TEXT:
            for data in values:
                file.write(data)
        else:
            write_raw(file, source, dtype, len)


def fixed_width_values(key: str, source: Source) -> tuple[DType, Iterator[Array]]:
    """Return a dense source's dtype in a `.npy`, and its values as bytes. `TEXT` takes the width of its longest."""
    if source.spec.dtype == TEXT:
        return _pad_text(key, _spool_text(flatten(source)))
    dtype = np.lib.format.drop_metadata(source.spec.dtype)
    return dtype, encode_raw(source, dtype)


def _spool_text(source: Source) -> Source:
    """Return a vector of text that is cheap to read twice."""
    if isinstance(source, Utf8Column) and source.access is Access.RANDOM:
        return source
    spool = Spool()
    return Utf8Column.from_spool(spool, [store_utf8(spool, text) for text in utf8_blocks(source)])


def _pad_text(key: str, source: Source) -> tuple[DType, Iterator[Array]]:
    width, characters = 1, 0
    for lengths in (text.lengths() for text in utf8_blocks(source)):
        width, characters = max(width, int(lengths.max(initial=0))), characters + int(lengths.sum())
    count = source.shape[0]
    if 4 * width * count > _MAX_PADDED_BYTES and width * count > _MAX_PADDING_RATIO * (characters + count):
        raise ResourceError(
            f"NumPy gives every string of '{key}' the width of its longest, {width:,} characters, "
            f"so {format_size(characters)} of text would take {format_size(4 * width * count)}.",
            hint="Write .h5 (in a pipe, --format h5), or drop that array.",
        )
    dtype = np.dtype((np.str_, width))
    most = rows_per_block((), dtype)
    parts = (text.take(np.arange(*span)) for text in utf8_blocks(source) for span in block_spans(len(text), most))
    return dtype, (view_as_bytes(part.to_fixed_width(width)) for part in parts)
