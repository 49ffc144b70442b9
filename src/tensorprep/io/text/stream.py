"""Reads and writes text in chunks of whole lines, plain or compressed."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from tensorprep.engine.runtime.context import budget, ordered_map, runtime
from tensorprep.io.registry import Output
from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.errors import FileError, UsageError
from tensorprep.model.text import ERRORS

T = TypeVar("T")

LONGEST_LINE = 4 << 20
_LONGEST_IN_BUDGET = 1 << 30
_MIN_CHUNK_BYTES = 1 << 18
_BINARY = "[\x00-\x08\x0e-\x1f]"
_WRITE_BYTES = 1 << 20


class Lines(NamedTuple):
    """Some whole lines of a file."""

    first: int
    """The number of the first, counted from 1."""
    data: bytes | bytearray
    """UTF-8, in which every line ends with a line feed."""
    length: int

    def numbered(self) -> Iterator[tuple[int, str]]:
        """Bytes that are not UTF-8 come as lone surrogates, since they do no harm in a comment."""
        return enumerate((line.decode("utf-8", ERRORS) for line in self.data.split(b"\n")[:-1]), self.first)

    def after(self, number: int) -> Lines:
        """Return the lines after that one, of which there may be none."""
        skip = min(number + 1 - self.first, self.length)
        return Lines(self.first + skip, self.data.split(b"\n", skip)[-1], self.length - skip) if skip > 0 else self


def compression(file: InputFile) -> str | None:
    if file.head.startswith(b"\x1f\x8b"):
        return "gzip"
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18.{4,12}\x28\xb5\x2f\xfd", file.head, re.DOTALL):
        return "Zstandard"  # pzstd begins with a frame that is skipped
    return "bzip2" if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P)", file.head) else None


def uncompressed_name(name: str) -> str:
    return re.sub(r"\.(gz|bz2|zst)$", "", name)


def text_head(file: InputFile) -> str | None:
    """How the text begins, without leading space. None for a file that is not text."""
    if compression(file):
        with _opened(file) as text:
            head = text.read(len(file.head) + 1024)
    else:
        head = file.head.decode(_encoding(file.head), "replace")
    return None if re.search(_BINARY, head) else head.lstrip()


def read_lines(
    file: InputFile, encoding: str | None = None, chunk_bytes: int | None = None, *, memory_per_byte: int = 0
) -> Iterator[Lines]:
    """Yield the file in chunks of whole lines, in UTF-8 and with line feeds.

    If the memory that parsing takes for each byte is given, the budget limits a line in place of `LONGEST_LINE`.
    """
    longest = _LONGEST_IN_BUDGET if memory_per_byte else LONGEST_LINE
    first, rest, size = 1, bytearray(), chunk_bytes or _chunk_bytes()
    with _open_utf8(file, encoding) as stream, runtime().reporter.progress(file.name, None) as advance:
        while True:
            data = bytearray(len(rest) + max(size, len(rest) // 4))
            data[: len(rest)] = rest
            count = stream.readinto(memoryview(data)[len(rest) :])
            del data[len(rest) + count :]
            if not data:
                return
            advance(count)
            data, rest = _split_off_last_line(data) if count else (data + b"\n", bytearray())
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            length = count_lines(data)
            if len(rest) > longest:
                raise FileError(f"line {first + length:,} has more than {longest:,} bytes.", hint="Break it up.")
            budget().require(memory_per_byte * len(rest), f"the start of line {first + length:,}")
            if length:
                yield Lines(first, data, length)
            first += length


def _chunk_bytes() -> int:
    return max(_MIN_CHUNK_BYTES, 2 * budget().block_items)


def _split_off_last_line(data: bytearray) -> tuple[bytearray, bytearray]:
    """A carriage return at the very end may be half of a line end."""
    end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
    rest = data[end:]
    del data[end:]
    return data, rest


def count_lines(data: bytes | bytearray) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def is_utf8(data: bytes | bytearray) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def bad_line(number: int, line: str, problem: str) -> FileError:
    shown = line.strip()
    return FileError(f"line {number:,} ({shown[:60]!r}{'...' * (len(shown) > 60)}) {problem}")


def parse_chunks(chunks: Iterable[Lines], parse: Callable[[bytes], T], problem: str) -> Iterator[T]:
    """Yield `parse` of each chunk, on all threads. If it raises a ValueError, the line at fault is named."""
    return ordered_map(partial(_parse_chunk, parse, problem), chunks)


def _parse_chunk(parse: Callable[[bytes], T], problem: str, chunk: Lines) -> T:
    try:
        return parse(bytes(chunk.data))
    except ValueError:
        lines = list(chunk.numbered())
    while len(lines) > 1:
        half = lines[: len(lines) // 2]
        try:
            parse("".join(f"{line}\n" for _, line in half).encode("utf-8", ERRORS))
            lines = lines[len(half) :]
        except ValueError:
            lines = half
    raise bad_line(*lines[0], problem)


@contextmanager
def _open_utf8(file: InputFile, encoding: str | None = None) -> Iterator[Any]:
    """Open the file's text as a stream of UTF-8 bytes, without a byte-order mark."""
    with _open_bytes(file) as stream:
        encoding = encoding or _encoding(stream.peek(4))
        if encoding != "utf-8-sig":
            import pyarrow

            stream = io.BufferedReader(
                pyarrow.transcoding_input_stream(pyarrow.input_stream(stream), encoding, "utf-8")
            )
        if stream.peek(3).startswith(codecs.BOM_UTF8):
            stream.read(3)
        yield stream


@contextmanager
def _opened(file: InputFile) -> Iterator[IO[str]]:
    with _open_bytes(file) as stream, io.TextIOWrapper(stream, _encoding(stream.peek(4)), ERRORS) as text:
        yield text


@contextmanager
def _open_bytes(file: InputFile) -> Iterator[Any]:
    kind = compression(file)
    damage: tuple[Any, ...] = (EOFError, OSError, UnicodeError)
    stream: Any = file.open_stream()
    if kind == "gzip":
        from isal import igzip, isal_zlib

        stream, damage = igzip.open(stream), (*damage, isal_zlib.error)
    elif kind == "bzip2":
        import bz2

        stream = bz2.open(stream)  # noqa: SIM115
    elif kind == "Zstandard":
        import pyarrow

        stream = io.BufferedReader(pyarrow.input_stream(stream, compression="zstd"))
    try:
        yield stream
    except damage as error:
        raise FileError(f"its {kind or 'text'} is damaged or cut short: {error}.") from None


def _encoding(head: bytes) -> str:
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def write_text(output: Output, plain_ending: str | tuple[str, ...], header: str, pieces: Iterable[bytes]) -> None:
    """In writes of one size, since compressed bytes depend on them, and the pieces on the memory budget."""
    waiting = bytearray(header.encode())
    with _open_output(output, plain_ending) as file:
        for piece in pieces:
            waiting += piece
            while len(waiting) >= _WRITE_BYTES:
                file.write(waiting[:_WRITE_BYTES])
                del waiting[:_WRITE_BYTES]
        file.write(waiting)


@contextmanager
def _open_output(output: Output, plain_ending: str | tuple[str, ...]) -> Iterator[Any]:
    """A name that tells nothing, such as that of a pipe, leaves the choice to --compress."""
    name, asked = output.name.lower(), output.options.compress
    if name.endswith(plain_ending) and asked not in (None, "none"):
        raise UsageError(f"{output.name} names plain text.", hint=f"To compress it, write {output.name}.gz.")
    if name.endswith((".gz", ".bz2")) and asked == "none":
        raise UsageError(
            f"{output.name} names a compressed file.", hint="Shorten the name, or leave out --compress none."
        )
    with open(output.path, "wb") as file:
        if name.endswith(".bz2"):
            import bz2

            with bz2.open(file, "wb") as packed:
                yield packed
        elif name.endswith(".gz") or asked not in (None, "none"):
            from gzip import GzipFile

            from isal.igzip import IGzipFile

            kind, level = (GzipFile, 6) if asked == "small" else (IGzipFile, 1)
            # Without a name or a time in the header, equal inputs give equal bytes.
            with kind("", "wb", level, file, mtime=0) as zipped:
                yield zipped
        else:
            yield file
