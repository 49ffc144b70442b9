"""A `.npy` stream as a lazy array."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from tensorprep.engine.stored import StoredDense
from tensorprep.engine.streams import Span
from tensorprep.engine.threads import ordered_map
from tensorprep.engine.transpose import transpose
from tensorprep.io.deflating import BEST_COMPRESSION
from tensorprep.io.npz.header import Header, parse_header
from tensorprep.io.npz.member import DEFLATED, STORED, Member
from tensorprep.io.unread import record_unread
from tensorprep.model.bundle import Opaque
from tensorprep.model.errors import FileError, about
from tensorprep.model.source import Access, Source
from tensorprep.model.spec import Shape, Spec, native
from tensorprep.model.tensors import Array
from tensorprep.model.wording import shape_text

_ALWAYS_VERIFIED = 1 << 20
"""Of a member up to this size, the checksum is verified even when only some rows are read."""


class NpyArray(StoredDense):
    """Values in C order, from byte `start` of a member."""

    def __init__(self, member: Member, header: Header, name: str, shape: Shape, start: int) -> None:
        self.member, self.name = member, name
        self.spec = Spec("dense", shape, native(header.dtype))
        self.access = Access.RANDOM if member.method == STORED else Access.SKIP
        self._header, self._start = header, start
        self._row_bytes = math.prod(shape[1:]) * header.dtype.itemsize

    @property
    def whole(self) -> bool:
        """Whether the member, copied as it is, holds exactly this array."""
        return self.shape == self._header.shape and _is_in_c_order(self._header)

    def read(self, wanted: Iterable[Span]) -> Iterator[Array]:
        read_bytes = self.member.reader()

        def read_rows(span: Span) -> Array:
            start, stop = (self._start + row * self._row_bytes for row in span)
            shape = (span[1] - span[0], *self.shape[1:]) if self.shape else ()
            with about(self.name):
                if start == self._header.length:
                    self.member.account_for_header(start)
                data = read_bytes(start, stop)
                if self.member.size <= _ALWAYS_VERIFIED:
                    self.member.verify()
            if not len(data):
                return np.zeros(shape, self.spec.dtype)
            return data.view(self._header.dtype).reshape(shape).astype(self.spec.dtype, copy=False)

        return ordered_map(read_rows, wanted, serial=True)

    def row(self, number: int) -> Source:
        start = self._start + number * self._row_bytes
        return NpyArray(self.member, self._header, self.name, self.shape[1:], start)


def open_array(member: Member, name: str) -> Source | Opaque:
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
        return Opaque(error.args[0].rstrip("."), member, damaged=True)
    if _is_in_c_order(header):
        return NpyArray(member, header, name, header.shape, header.length)
    stored = NpyArray(member, header, name, header.shape[::-1], header.length)
    return transpose(stored, range(len(header.shape))[::-1])


def _is_in_c_order(header: Header) -> bool:
    return not header.fortran_order or sum(size > 1 for size in header.shape) < 2


def _check_size(member: Member, header: Header) -> None:
    if member.method == STORED and member.stored_size > member.size:
        raise FileError(f"it claims {member.size:,} bytes, but takes {member.stored_size:,} without compression")
    most = member.stored_size * (BEST_COMPRESSION if member.method == DEFLATED else 1)
    held = min(member.size, most) - header.length
    if header.nbytes > held or member.size > most:
        raise FileError(
            f"its header claims {shape_text(header.shape)} values in {header.nbytes:,} bytes, but it holds {held:,}"
        )


def _check_surplus(member: Member, header: Header) -> None:
    """NumPy ignores bytes beyond the values, but they are how a damaged shape shows."""
    surplus = member.size - header.length - header.nbytes
    if surplus:
        member.verify()
        description = f"{surplus:,} bytes beyond its {shape_text(header.shape)} values"
        record_unread(member.file, description, "" if member.crc is None else member.name)
