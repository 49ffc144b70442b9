"""What a file format declares, and how one is chosen for a file."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from tensorprep.io.input_file import InputFile
from tensorprep.model.bundle import Bundle
from tensorprep.model.discovery import modules
from tensorprep.model.errors import FileError, UsageError, suggestion
from tensorprep.model.spec import DType

COMPRESSION_LEVELS = ("none", "fast", "small")


class WriteOptions(NamedTuple):
    format: str | None = None
    compress: str | None = None
    """None follows the input, and lets untouched arrays be copied as they are."""
    index_dtype: DType | None = None


class Output(NamedTuple):
    """A file to fill. It is renamed to `name` once whole."""

    path: str
    name: str
    options: WriteOptions
    compress: str
    """One of `COMPRESSION_LEVELS`."""
    same_format: bool
    """Whether the bundle's conventions are this format's."""


class Format(NamedTuple):
    name: str
    extensions: tuple[str, ...] = ()
    """Outputs with these endings get this format."""
    recognises: Callable[[InputFile], bool] | None = None
    read: Callable[[InputFile], Bundle] | None = None
    write: Callable[[Bundle, Output], None] | None = None
    check: Callable[[Bundle], None] | None = None
    """Refuses, from specs alone, a bundle that the format cannot hold."""
    named: bool = True
    """Whether a file holds several named arrays, so that `-o FILE:KEY` makes sense."""
    fallback: bool = False
    """Whether to try it only after the formats that have a signature."""


@cache
def formats() -> dict[str, Format]:
    found: list[Format] = [module.FORMAT for module in modules("tensorprep.io.formats")]
    return {format.name: format for format in sorted(found, key=lambda format: format.fallback)}


def writable() -> list[str]:
    return [format.name for format in formats().values() if format.write]


def extensions() -> dict[str, Format]:
    """The longest first, so that `.bsp.h5` wins over `.h5`."""
    pairs = [(extension, format) for format in formats().values() for extension in format.extensions]
    return dict(sorted(pairs, key=lambda pair: -len(pair[0])))


def read_file(file: InputFile) -> Bundle:
    if not file.size:
        raise FileError("the file is empty.")
    for format in formats().values():
        if format.read and format.recognises and format.recognises(file):
            bundle = format.read(file)
            conventions = bundle.conventions
            return bundle.but(conventions=conventions._replace(format=conventions.format or format.name))
    raise FileError(f"this is not a kind of file that can be read. It begins with {file.head[:8]!r}.")


def output_format(path: str, name: str | None) -> Format:
    """The format called `name`, or else the one for the path's ending."""
    if name is None and path == "-":
        name = "npz"
    if name is None:
        found = [format for ending, format in extensions().items() if path.lower().endswith(ending) and format.write]
        if not found:
            raise UsageError(f"cannot tell a format from the name '{path}'. Add --format: {', '.join(writable())}.")
        return found[0]
    if name not in writable():
        raise UsageError(f"cannot write '{name}'.{suggestion(name, writable())} Formats: {', '.join(writable())}.")
    return formats()[name]
