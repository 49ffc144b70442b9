"""A file's text in chunks of whole lines, whatever its compression, byte-order mark and line ends."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, TypeVar

from tensorprep.engine.runtime import runtime
from tensorprep.io.input_file import InputFile
from tensorprep.model.errors import FileError

T = TypeVar("T")

LONGEST_LINE = 4 << 20
_CHUNK = 1 << 19
_BINARY = "[\x00-\x08\x0e-\x1f]"


class Chunk(NamedTuple):
    first: int
    """The number of its first line, counted from 1."""
    text: str
    """Ends with a line feed."""

    def lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text.split("\n")[:-1], self.first)

    def after(self, number: int) -> Chunk:
        """Its lines after that one, of which there may be none."""
        return Chunk(number + 1, self.text.split("\n", number + 1 - self.first)[-1])


def compression(file: InputFile) -> str | None:
    if file.head.startswith(b"\x1f\x8b"):
        return "gzip"
    return "bzip2" if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P)", file.head) else None


def text_head(file: InputFile) -> str | None:
    """How the text begins, without leading space. None for a file that is not text."""
    if compression(file):
        with _opened(file) as text:
            head = text.read(len(file.head) + 1024)
    else:
        head = file.head.decode(_encoding(file.head), "replace")
    return None if re.search(_BINARY, head) else head.lstrip()


def chunks(file: InputFile) -> Iterator[Chunk]:
    """Bytes that are not UTF-8 come as lone surrogates, since they do no harm in a comment."""
    first = 1
    with _opened(file) as text, runtime().reporter.progress(file.name, None) as advance:
        while whole := text.read(_CHUNK):
            rest = text.readline(LONGEST_LINE)
            if len(rest) == LONGEST_LINE:
                number = first + whole.count("\n")
                raise FileError(f"line {number:,} has more than {LONGEST_LINE:,} characters. Break it up.")
            whole = (whole + rest).removesuffix("\n") + "\n"
            advance(len(whole))
            yield Chunk(first, whole)
            first += whole.count("\n")


def bad_line(number: int, line: str, problem: str) -> FileError:
    shown = line.strip()
    return FileError(f"line {number:,} ({shown[:60]!r}{'...' * (len(shown) > 60)}) {problem}")


def parsed(chunk: Chunk, parse: Callable[[str], T], problem: str) -> T:
    """`parse` of the chunk. If that raises a ValueError, the first line that does so alone is named."""
    try:
        return parse(chunk.text)
    except ValueError:
        lines = list(chunk.lines())
    while len(lines) > 1:
        half = lines[: len(lines) // 2]
        try:
            parse("".join(f"{line}\n" for _, line in half))
            lines = lines[len(half) :]
        except ValueError:
            lines = half
    raise bad_line(*lines[0], problem)


@contextmanager
def _opened(file: InputFile) -> Iterator[IO[str]]:
    kind = compression(file)
    damage: tuple[Any, ...] = (EOFError, OSError, UnicodeError)
    stream: Any = io.BufferedReader(_Cursor(file), 1 << 16)
    if kind == "gzip":
        from isal import igzip, isal_zlib

        stream, damage = igzip.open(stream), (*damage, isal_zlib.error)
    elif kind == "bzip2":
        import bz2

        stream = bz2.open(stream)  # noqa: SIM115
    try:
        with io.TextIOWrapper(stream, _encoding(stream.peek(4)), "surrogateescape") as text:
            yield text
    except damage as error:
        raise FileError(f"its {kind or 'text'} is damaged or cut short: {error}.") from None


def _encoding(head: bytes) -> str:
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


class _Cursor(io.RawIOBase):
    """Has a position of its own, so that several passes can share one open file."""

    def __init__(self, file: InputFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._file.size - self._position)
        buffer[:count] = self._file.bytes_at(self._position, count)
        self._position += count
        return count
