"""A text file to fill, compressed if its name says so."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorprep.io.format import Output
from tensorprep.model.errors import UsageError

_WRITE_BYTES = 1 << 20


def write_text(output: Output, plain_ending: str, header: str, pieces: Iterable[bytes]) -> None:
    """In writes of one size, since compressed bytes depend on them, and the pieces on the memory budget."""
    waiting = bytearray(header.encode())
    with _opened(output, plain_ending) as file:
        for piece in pieces:
            waiting += piece
            while len(waiting) >= _WRITE_BYTES:
                file.write(waiting[:_WRITE_BYTES])
                del waiting[:_WRITE_BYTES]
        file.write(waiting)


@contextmanager
def _opened(output: Output, plain_ending: str) -> Iterator[Any]:
    """A name that tells nothing, such as that of a pipe, leaves the choice to --compress."""
    name, asked = output.name.lower(), output.options.compress
    if name.endswith(plain_ending) and asked not in (None, "none"):
        raise UsageError(f"{output.name} names plain text. To compress it, write {output.name}.gz.")
    if name.endswith((".gz", ".bz2")) and asked == "none":
        raise UsageError(f"{output.name} names a compressed file. Shorten the name, or leave out --compress none.")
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
