"""The header of a `.npy` stream."""

from __future__ import annotations

import ast
import math
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from tensorprep.model.errors import FileError
from tensorprep.model.spec import INT64_MAX, MAX_RANK, DType, Shape

MAGIC = b"\x93NUMPY"
_LARGEST_HEADER = 1 << 20
_ALIGNMENT = 64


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
    """`first_bytes(n)` gives the start of the stream, or all of it if that is less."""
    start = first_bytes(12)
    if len(start) < 12 or not start.startswith(MAGIC) or start[6] not in (1, 2, 3):
        raise FileError("it does not start as a .npy array does")
    text_start = 10 if start[6] == 1 else 12
    length = text_start + int.from_bytes(start[8:text_start], "little")
    if length > _LARGEST_HEADER:
        raise FileError(f"its header claims to be {length:,} bytes long")
    raw = first_bytes(length)
    try:
        fields = _literal(raw[text_start:].decode("utf-8" if start[6] == 3 else "latin-1"))
        header = Header(_dtype(fields["descr"]), fields["shape"], fields["fortran_order"], length)
    except (ValueError, SyntaxError, TypeError, LookupError, MemoryError, RecursionError, OverflowError):
        raise FileError("its header is damaged") from None
    if len(raw) < length or not _plausible(header):
        raise FileError("its header is damaged")
    return header


def encode_header(dtype: DType, shape: Shape) -> bytes:
    """The length does not depend on the sizes, so a header can be rewritten once they are known."""
    text = f"{{'descr': {npy.dtype_to_descr(dtype)!r}, 'fortran_order': False, 'shape': {shape!r}, }}"
    body = text.encode()
    length = 13 + len(body) + sum(19 - len(str(size)) for size in shape)
    length += -length % _ALIGNMENT
    if text.isascii() and length < 1 << 16:
        start = MAGIC + b"\x01\x00" + (length - 10).to_bytes(2, "little")
    else:
        start = MAGIC + b"\x03\x00" + (length - 12).to_bytes(4, "little")
    return (start + body).ljust(length - 1) + b"\n"


def _literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        try:
            return ast.literal_eval(text)
        except SyntaxError:
            return ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text))  # Python 2's long integers


def _dtype(descr: object) -> DType:
    with warnings.catch_warnings(action="ignore"):
        return np.dtype(object) if descr in ("|O4", "|O8") else npy.descr_to_dtype(descr)  # type: ignore[arg-type]


def _plausible(header: Header) -> bool:
    shape = header.shape
    if (
        not isinstance(shape, tuple)
        or len(shape) > MAX_RANK
        or not all(type(size) is int and size >= 0 for size in shape)
    ):
        return False
    extent = math.prod(size or 1 for size in shape) * max(header.dtype.itemsize, 1)
    return isinstance(header.fortran_order, bool) and not header.dtype.shape and extent <= INT64_MAX
