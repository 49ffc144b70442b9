"""Matrix Market, parsed by SciPy a chunk at a time.

SciPy allocates whatever a header claims, reads `2,5` as 2, and can crash on stray bytes. So it is handed only lines
of the right form, under a header that counts them.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from scipy.io import mmread

from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import held
from tensorprep.io.input_file import InputFile
from tensorprep.io.text.kept import KeptEntries
from tensorprep.io.text.mtx_header import Header, read_header
from tensorprep.io.text.stamp import narrowed
from tensorprep.io.text.stream import Chunk, chunks, compression, parsed
from tensorprep.model.bundle import UNNAMED, Bundle, Conventions
from tensorprep.model.errors import FileError
from tensorprep.model.source import Source
from tensorprep.model.spec import DType
from tensorprep.model.tensors import Array
from tensorprep.model.wording import counted, shape_text

_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_REAL = rb"-?(?:(?:0++\.?0*+|\.0++)(?:e[-+]?0++)?|inf|infinity|nan)"
_FIELDS = {
    "real": ([_REAL], np.float64, "a number"),
    "complex": ([_REAL, _REAL], np.complex128, "two numbers"),
    "integer": ([rb"-?0++"], np.int64, "a 64-bit integer"),
    "unsigned-integer": ([rb"0++"], np.uint64, "an unsigned 64-bit integer"),
    "pattern": ([], np.float64, "nothing else"),
}


def read_mtx(file: InputFile) -> Bundle:
    stream = chunks(file)
    header, rest = read_header(stream)
    if not compression(file) and header.entries > file.size // 2:
        raise FileError(f"the header claims {header.entries:,} entries, but the file has only {file.size:,} bytes.")
    pieces = _pieces(header, chain([rest], stream))
    source = _sparse(header, pieces) if header.storage == "coordinate" else _dense(header, pieces)
    return Bundle({UNNAMED: source}, conventions=Conventions("mtx", bool(compression(file))))


def _pieces(header: Header, body: Iterable[Chunk]) -> Iterator[Any]:
    """What SciPy makes of each chunk: a COO matrix, or a column of values."""
    position = f"a row and column within {shape_text(header.shape)}, counted from 1, and "
    problem = f"should hold {position * (header.storage == 'coordinate')}{_FIELDS[header.field][2]}."
    total = 0
    for chunk in body:
        count, piece = parsed(chunk, partial(_parse, header), problem)
        total += count
        if total > header.entries:
            raise FileError(f"the header claims {counted(header.entries, 'entry', 'entries')}, but the file has more.")
        if count:
            yield piece
    if total < header.entries:
        raise FileError(f"the file is cut short: the header claims {header.entries:,} entries, and it has {total:,}.")


def _parse(header: Header, text: str) -> tuple[int, Any]:
    data = text.encode("utf-8", "replace")
    try:
        count = _count_entries(header, data)
    except ValueError:
        data = _respelt(data)
        count = _count_entries(header, data)
    if not count:
        return 0, None
    shape = header.shape if header.storage == "coordinate" else (count, 1)
    own = Header(header.storage, header.field, "general", shape, count)
    try:
        return count, mmread(io.BytesIO(str(own).encode() + data), spmatrix=False)
    except OverflowError as error:
        raise ValueError from error


def _count_entries(header: Header, data: bytes) -> int:
    """With every digit made 0, a chunk has few distinct lines, so a pattern can afford to look at each."""
    words = [rb"0++"] * 2 * (header.storage == "coordinate") + _FIELDS[header.field][0]
    entry = re.compile(rb"[ \t]*+" + rb"[ \t]++".join(words) + rb"[ \t]*+", re.IGNORECASE)
    forms = data.translate(_ZEROED).split(b"\n")
    distinct = set(forms) - {b""}
    if not all(map(entry.fullmatch, distinct)):
        raise ValueError
    return len(forms) - forms.count(b"")


def _respelt(data: bytes) -> bytes:
    """Without comments, lines of spaces, plus signs and Fortran's `D` exponents."""
    data = re.sub(rb"(?m)^[ \t]*+(%.*)?$", b"", data)
    data = re.sub(rb"(?<!\S)\+(?=[0-9.])", b"", data)
    return re.sub(rb"(?<=[0-9.])[dD](?=[-+0-9])", b"e", data)


def _sparse(header: Header, pieces: Iterable[Any]) -> Source:
    entries = KeptEntries()
    mirrors = KeptEntries()
    above = below = False
    for piece in pieces:
        rows, columns = piece.coords
        entries.add(narrowed(piece.data, header.stamp), (rows, columns))
        if header.symmetry != "general":
            off = rows != columns
            mirrors.add(narrowed(_mirrored(header, piece.data[off]), header.stamp), (columns[off], rows[off]))
            above, below = above or (rows < columns).any(), below or (rows > columns).any()
    if above and below:
        runtime().note(f"this {header.symmetry} matrix lists entries on both sides of the diagonal. Each is mirrored.")
    entries.extend(mirrors)
    return entries.source(header.shape, _dtype(header))


def _dense(header: Header, pieces: Iterable[Array]) -> Source:
    columns: list[Array] = [np.zeros(0, _FIELDS[header.field][1])]
    nbytes = 0
    for piece in pieces:
        columns.append(piece.ravel())
        nbytes += piece.nbytes
        runtime().require(nbytes * (3 if header.symmetry == "general" else 6), "a dense Matrix Market file")
    values = np.concatenate(columns)
    if header.symmetry == "general":
        try:
            matrix = values.reshape(header.shape, order="F")
        except ValueError:
            raise FileError(f"a dense matrix cannot have the shape {shape_text(header.shape)}.") from None
    else:
        matrix = np.zeros(header.shape, values.dtype)
        upper = ~np.tri(*header.shape, 0 if header.symmetry == "skew-symmetric" else -1, bool)
        matrix[upper] = _mirrored(header, values)
        matrix.T[upper] = values
    return held(narrowed(np.ascontiguousarray(matrix), header.stamp))


def _mirrored(header: Header, values: Array) -> Array:
    if header.symmetry != "skew-symmetric":
        return values.conj() if header.symmetry == "hermitian" else values
    if values.dtype.kind == "i" and (values == np.iinfo(np.int64).min).any():
        raise FileError(f"the matrix is skew-symmetric, but the negative of {values.min()} does not fit 64 bits.")
    return -values


def _dtype(header: Header) -> DType:
    return header.stamp.dtype if header.stamp else np.dtype(_FIELDS[header.field][1])
