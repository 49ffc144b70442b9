"""Matrix Market, a chunk at a time. Plainly spelt lines are parsed by a kernel, and all others by SciPy.

SciPy allocates whatever a header claims, reads `2,5` as 2, and can crash on stray bytes. So it is handed only lines
of the right form, under a header that counts them.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from tensorprep.backend import native
from tensorprep.engine.executors.entries import DuplicateMerger, to_canonical
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import Streamed, from_array
from tensorprep.engine.sources.cache import Cached, cache_unless_rereadable
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.streams import split_block
from tensorprep.io.raw import is_possible_shape
from tensorprep.io.registry import Output
from tensorprep.io.storage.input_file import InputFile
from tensorprep.io.text.entries import (
    SpooledEntries,
    TypeComment,
    entries_to_write,
    gaps_as_nan,
    narrow_values,
    read_type_comment,
    require_writable,
    widened_blocks,
    widest_dtype,
)
from tensorprep.io.text.stream import Lines, bad_line, compression, parse_chunks, read_lines, text_head, write_text
from tensorprep.io.triangles import mirror_triangle, mirror_values
from tensorprep.io.writing import note_dropped
from tensorprep.model.bundle import UNNAMED, Bundle, Encoding
from tensorprep.model.dtypes import INT64_MAX, DType, kind_of
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Coo, Dense
from tensorprep.model.variable import Opaque
from tensorprep.model.wording import format_count, format_shape

_FIELD_NAMES = {"b": "integer", "i": "integer", "u": "integer", "f": "real", "c": "complex"}
_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_REAL = rb"-?(?:(?:0++\.?0*+|\.0++)(?:e[-+]?0++)?|inf|infinity|nan)"
_FIELDS = {
    "real": ([_REAL], np.float64, "a number"),
    "complex": ([_REAL, _REAL], np.complex128, "two numbers"),
    "integer": ([rb"-?0++"], np.int64, "a 64-bit integer"),
    "unsigned-integer": ([rb"0++"], np.uint64, "an unsigned 64-bit integer"),
    "pattern": ([], np.float64, "nothing else"),
}
_BANNER = (
    r"%%?matrixmarket matrix (coordinate|array) (real|double|float|complex|integer|unsigned-integer|pattern) "
    r"(general|symmetric|skew-symmetric|hermitian)"
)


def read_mtx(file: InputFile) -> Bundle:
    stream = read_lines(file)
    header, rest = read_header(stream)
    if not compression(file) and header.entries > file.size // 2:
        raise FileError(f"the header claims {header.entries:,} entries, but the file has only {file.size:,} bytes.")
    blocks = _parse_blocks(header, chain([rest], stream))
    encoding = Encoding("mtx", bool(compression(file)))
    if header.storage != "coordinate":
        return Bundle({UNNAMED: _read_dense(header, blocks)}, encoding=encoding)
    stored, above, below = _read_entries(header, blocks)
    as_listed = Bundle({UNNAMED: stored}, encoding=encoding)
    if header.symmetry == "general":
        return as_listed
    matrix: Source | Opaque = mirror_triangle(stored, header.symmetry, header.entries + above + below)
    if above and below and _lists_a_pair_both_ways(stored):
        reason = (
            f"the banner says {header.symmetry}, but some entries are listed in both triangles, and mirroring would "
            f"double them. To take the entries as they are listed, read {file.name}:general"
        )
        matrix = Opaque(reason, damaged=True)
    return Bundle({UNNAMED: matrix}, views={"general": lambda: as_listed}, encoding=encoding)


def read_mtx_spec(file: InputFile) -> Spec:
    """Return the spec, from the header alone."""
    header, _ = read_header(read_lines(file))
    return Spec("coo" if header.storage == "coordinate" else "dense", header.shape, _dtype(header))


def _parse_blocks(header: Header, body: Iterable[Lines]) -> Iterator[Coo]:
    """Yield the entries of each chunk. Those of a dense file have no coordinates."""
    position = f"a row and column within {format_shape(header.shape)}, counted from 1, and "
    problem = f"should hold {position * (header.storage == 'coordinate')}{_FIELDS[header.field][2]}."
    total = 0
    for block in parse_chunks(body, partial(_parse, header), problem):
        total += len(block.data)
        if total > header.entries:
            raise FileError(
                f"the header claims {format_count(header.entries, 'entry', 'entries')}, but the file has more."
            )
        if len(block.data):
            yield block
    if total < header.entries:
        raise FileError(f"the file is cut short: the header claims {header.entries:,} entries, and it has {total:,}.")


def _parse(header: Header, data: bytes) -> Coo:
    shape = header.shape if header.storage == "coordinate" else ()
    dtype = None if header.field == "pattern" else np.dtype(_FIELDS[header.field][1])
    if parsed := native.parse_entry_lines(data, shape, 1, dtype):
        coords, values = parsed
        return Coo(np.ones(coords.shape[1]) if dtype is None else values, tuple(coords), shape)
    return _parse_with_scipy(header, data)


def _parse_with_scipy(header: Header, data: bytes) -> Coo:
    try:
        count = _count_entries(header, data)
    except ValueError:
        data = _normalise_spelling(data)
        count = _count_entries(header, data)
    if not count:
        return Coo(np.zeros(0), (), ())
    from scipy.io import mmread

    shape = header.shape if header.storage == "coordinate" else (count, 1)
    own = Header(header.storage, header.field, "general", shape, count)
    try:
        parsed = mmread(io.BytesIO(str(own).encode() + data), spmatrix=False)
    except OverflowError as error:
        raise ValueError from error
    return Coo(parsed.data, parsed.coords, shape) if header.storage == "coordinate" else Coo(parsed.ravel(), (), ())


def _count_entries(header: Header, data: bytes) -> int:
    """Count the lines of data. With every digit made 0 few are distinct, so a pattern can afford to check each."""
    words = [rb"0++"] * 2 * (header.storage == "coordinate") + _FIELDS[header.field][0]
    entry = re.compile(rb"[ \t]*+" + rb"[ \t]++".join(words) + rb"[ \t]*+", re.IGNORECASE)
    forms = data.translate(_ZEROED).split(b"\n")
    distinct = set(forms) - {b""}
    if not all(map(entry.fullmatch, distinct)):
        raise ValueError
    return len(forms) - forms.count(b"")


def _normalise_spelling(data: bytes) -> bytes:
    """Return the text without comments, lines of spaces, plus signs and Fortran's `D` exponents."""
    data = re.sub(rb"(?m)^[ \t]*+(%.*)?$", b"", data)
    data = re.sub(rb"(?<!\S)\+(?=[0-9.])", b"", data)
    return re.sub(rb"(?<=[0-9.])[dD](?=[-+0-9])", b"e", data)


def _read_entries(header: Header, blocks: Iterable[Coo]) -> tuple[Source, int, int]:
    """Return the entries as listed and, unless the matrix is general, how many are above and below the diagonal."""
    entries, above, below = SpooledEntries(), 0, 0
    for block in blocks:
        rows, columns = block.coords
        entries.add(narrow_values(block.data, header.type_comment), (rows, columns))
        if header.symmetry != "general":
            above, below = above + int((rows < columns).sum()), below + int((rows > columns).sum())
    return entries.source(header.shape, _dtype(header)), above, below


def _lists_a_pair_both_ways(stored: Source) -> bool:
    distinct = to_canonical(stored, DuplicateMerger("first", announce=False))
    mirrored = mirror_triangle(distinct, "symmetric")
    merged = to_canonical(mirrored, DuplicateMerger("first", announce=False))
    return sum(len(block.data) for block in merged.blocks()) < sum(len(block.data) for block in mirrored.blocks())


def _read_dense(header: Header, blocks: Iterable[Coo]) -> Source:
    if header.symmetry != "general":
        return _read_dense_triangle(header, blocks)
    if not is_possible_shape(header.shape, _dtype(header)):
        raise FileError(f"a dense matrix cannot have the shape {format_shape(header.shape)}.")

    def produce() -> Iterator[Block]:
        for block in blocks:
            yield from split_block(Dense(narrow_values(block.data, header.type_comment)), budget().block_items)

    values = Cached(Streamed(Spec("dense", (header.entries,), _dtype(header)), produce)).fill()
    if not header.entries:
        return from_array(np.zeros(header.shape, _dtype(header)))
    return transpose(unflatten(values, header.shape[::-1]), (1, 0))  # the file lists one column after another


def _read_dense_triangle(header: Header, blocks: Iterable[Coo]) -> Source:
    columns: list[Array] = [np.zeros(0, _FIELDS[header.field][1])]
    nbytes = 0
    for block in blocks:
        columns.append(block.data)
        nbytes += block.data.nbytes
        budget().require(6 * nbytes, f"a dense {header.symmetry} Matrix Market file")
    values = np.concatenate(columns)
    matrix = np.zeros(header.shape, values.dtype)
    upper = ~np.tri(*header.shape, 0 if header.symmetry == "skew-symmetric" else -1, bool)
    matrix[upper] = mirror_values(values, header.symmetry)
    matrix.T[upper] = values
    return from_array(narrow_values(matrix, header.type_comment))


def _dtype(header: Header) -> DType:
    return header.type_comment.dtype if header.type_comment else np.dtype(_FIELDS[header.field][1])


class Header(NamedTuple):
    storage: str
    """`coordinate` or `array`."""
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    """The lines of data that must follow."""
    type_comment: TypeComment | None = None

    def __str__(self) -> str:
        sizes = (*self.shape, self.entries) if self.storage == "coordinate" else self.shape
        comment_line = f"% {self.type_comment}\n" if self.type_comment else ""
        banner = f"%%MatrixMarket matrix {self.storage} {self.field} {self.symmetry}\n"
        return banner + comment_line + " ".join(map(str, sizes)) + "\n"


def read_header(chunks: Iterator[Lines]) -> tuple[Header, Lines]:
    """Return the header, and what is left of the chunk in which it ends."""
    banner, type_comment = None, None
    for chunk in chunks:
        for number, line in chunk.numbered():
            if not line.strip():
                continue
            if banner is None:
                banner = _parse_banner(number, line)
            elif line.lstrip().startswith("%"):
                type_comment = type_comment or read_type_comment(number, line)
            else:
                return _parse_size(number, line, *banner)._replace(type_comment=type_comment), chunk.after(number)
    raise FileError("the file ends before the line that gives the matrix's size.")


def _parse_banner(number: int, line: str) -> tuple[str, str, str]:
    match = re.fullmatch(_BANNER, " ".join(line.lower().split()))
    if not match or match.group(1, 2) == ("array", "pattern"):
        raise bad_line(number, line, "is not a banner such as '%%MatrixMarket matrix coordinate real general'.")
    if match.group(2, 3) == ("unsigned-integer", "skew-symmetric"):
        raise bad_line(number, line, "cannot be right: a skew-symmetric matrix has negative values.")
    return match[1], re.sub("double|float", "real", match[2]), match[3]


def _parse_size(number: int, line: str, storage: str, field: str, symmetry: str) -> Header:
    sizes = [int(word) if re.fullmatch("[0-9]{1,19}", word) else -1 for word in line.split()]
    wanted = ["rows", "columns", "entries"][: 3 if storage == "coordinate" else 2]
    if len(sizes) != len(wanted) or not all(0 <= size <= INT64_MAX for size in sizes):
        raise bad_line(number, line, f"should give the size: {', '.join(wanted)}.")
    rows, columns = sizes[:2]
    if symmetry != "general" and rows != columns:
        raise bad_line(number, line, f"is not the size of a square matrix, but the banner says {symmetry}.")
    if storage == "coordinate":
        count = sizes[2]
    elif symmetry == "general":
        count = rows * columns
    else:
        count = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    return Header(storage, field, symmetry, (rows, columns), count)


def is_mtx(file: InputFile) -> bool:
    return (text_head(file) or "").lower().startswith(("%%matrixmarket", "%matrixmarket"))


def check_mtx(bundle: Bundle) -> None:
    (source,) = bundle.arrays.values()
    require_writable(source.spec, ".mtx", "biufc")
    if source.spec.rank != 2:
        raise UsageError(
            f"a .mtx file holds a matrix, not shape {format_shape(source.spec.shape)}.", hint="Reshape, or write .tns."
        )


def write_mtx(bundle: Bundle, output: Output) -> None:
    note_dropped(bundle)
    (source,) = map(gaps_as_nan, bundle.arrays.values())
    (rows, columns), dtype, sparse = source.shape, source.spec.dtype, source.spec.sparse
    source = entries_to_write(source) if sparse else flatten(transpose(source, (1, 0)))
    count = source.spec.stored_count
    if count is None:
        source = cache_unless_rereadable(source)
        count = sum(len(block.data) for block in source.blocks())
    # Few readers know SciPy's field for unsigned integers, so only the type that needs it gets it.
    field = "unsigned-integer" if dtype == np.uint64 else _FIELD_NAMES[kind_of(dtype)]
    type_comment = None if dtype == widest_dtype(dtype) else TypeComment(dtype)
    header = Header("coordinate" if sparse else "array", field, "general", (rows, columns), count, type_comment)
    write_text(output, ".mtx", str(header), map(_format_lines, widened_blocks(source)))


def _format_lines(block: Block) -> bytes:
    """Return what SciPy writes for the block, without its header."""
    from scipy.io import mmwrite
    from scipy.sparse import coo_array

    matrix = coo_array((block.data, block.coords), block.shape) if isinstance(block, Coo) else block.data.reshape(-1, 1)
    text = io.BytesIO()
    mmwrite(text, matrix, symmetry="general")
    text.seek(0)
    while text.readline().startswith(b"%"):
        pass
    return text.read()
