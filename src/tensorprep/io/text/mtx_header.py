"""The banner, comments and size line of a Matrix Market file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tensorprep.io.text.stamp import Stamp, read_stamp
from tensorprep.io.text.stream import Chunk, bad_line
from tensorprep.model.errors import FileError
from tensorprep.model.spec import INT64_MAX

_BANNER = (
    r"%%?matrixmarket matrix (coordinate|array) (real|double|float|complex|integer|unsigned-integer|pattern) "
    r"(general|symmetric|skew-symmetric|hermitian)"
)


class Header(NamedTuple):
    storage: str
    """`coordinate` or `array`."""
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    """The lines of data that must follow."""
    stamp: Stamp | None = None

    def __str__(self) -> str:
        sizes = (*self.shape, self.entries) if self.storage == "coordinate" else self.shape
        comment = f"% {self.stamp}\n" if self.stamp else ""
        banner = f"%%MatrixMarket matrix {self.storage} {self.field} {self.symmetry}\n"
        return banner + comment + " ".join(map(str, sizes)) + "\n"


def read_header(chunks: Iterator[Chunk]) -> tuple[Header, Chunk]:
    """The header, and what is left of the chunk in which it ends."""
    banner, stamp = None, None
    for chunk in chunks:
        for number, line in chunk.lines():
            if not line.strip():
                continue
            if banner is None:
                banner = _banner(number, line)
            elif line.lstrip().startswith("%"):
                stamp = stamp or read_stamp(number, line)
            else:
                return _sized(number, line, *banner)._replace(stamp=stamp), chunk.after(number)
    raise FileError("the file ends before the line that gives the matrix's size.")


def _banner(number: int, line: str) -> tuple[str, str, str]:
    match = re.fullmatch(_BANNER, " ".join(line.lower().split()))
    if not match or match.group(1, 2) == ("array", "pattern"):
        raise bad_line(number, line, "is not a banner such as '%%MatrixMarket matrix coordinate real general'.")
    if match.group(2, 3) == ("unsigned-integer", "skew-symmetric"):
        raise bad_line(number, line, "cannot be right: a skew-symmetric matrix has negative values.")
    return match[1], re.sub("double|float", "real", match[2]), match[3]


def _sized(number: int, line: str, storage: str, field: str, symmetry: str) -> Header:
    sizes = [int(word) if re.fullmatch("[0-9]{1,19}", word) else -1 for word in line.split()]
    wanted = ["rows", "columns", "entries"][: 3 if storage == "coordinate" else 2]
    if len(sizes) != len(wanted) or not all(0 <= size <= INT64_MAX for size in sizes):
        raise bad_line(number, line, f"should give the size: {', '.join(wanted)}.")
    rows, columns = sizes[:2]
    if symmetry != "general" and rows != columns:
        raise bad_line(number, line, f"is not the size of a square matrix, but the banner says {symmetry}.")
    triangle = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    count = sizes[2] if storage == "coordinate" else rows * columns if symmetry == "general" else triangle
    return Header(storage, field, symmetry, (rows, columns), count)
