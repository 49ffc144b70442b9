"""The file formats, and how one is chosen for a file."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import FileError, UsageError, suggest
from tensorprep.model.lazy import lazy
from tensorprep.model.table import TableOptions

COMPRESSION_LEVELS = ("none", "fast", "small")
MANY_MEMBERS = 2_000
"""Of a file with more, an address with a key reads only what the key needs."""


class WriteOptions(NamedTuple):
    format: str | None = None
    compress: str | None = None
    """None follows the input, and lets untouched arrays be copied as they are."""
    index_dtype: DType | None = None


class Output(NamedTuple):
    """A temporary file or folder to fill. It is renamed to `name` once whole."""

    path: str
    name: str
    options: WriteOptions
    compress: str
    """One of `COMPRESSION_LEVELS`."""
    same_format: bool
    """Whether the bundle's conventions are this format's."""


class Format(NamedTuple):
    """A kind of file, and the functions that read and write it.

    An input's format is told from its content: the first in `FORMATS` that recognises it reads it. An output's is told
    from its name. A reader returns a bundle of lazy arrays after reading only metadata, and a writer pulls the blocks
    of a bundle into a temporary file. The functions are `lazy`, so a run imports only the formats that it meets.
    """

    name: str
    extensions: tuple[str, ...] = ()
    """Outputs with these endings get this format."""
    recognises: Callable[[InputFile], bool] | None = None
    read: Callable[[InputFile], Bundle] | None = None
    read_table: Callable[[Any, TableOptions], Bundle] | None = None
    """For a format that holds tables: reads a file or folder as an array for each column, as `from-table` asks."""
    write: Callable[[Bundle, Output], None] | None = None
    check: Callable[[Bundle], None] | None = None
    """Refuses, from specs alone, a bundle that the format cannot hold."""
    named: bool = True
    """Whether a file holds several named arrays, so that `-o FILE:KEY` makes sense."""
    read_key: Callable[[InputFile, str], Bundle | None] | None = None
    """Reads only what one key needs of a file with very many members, or returns None if all must be read."""
    recognises_folder: Callable[[InputFolder], bool] | None = None
    """Also decides which existing folders an output may replace, so it must not accept one that holds other work."""
    read_folder: Callable[[InputFolder], Bundle] | None = None
    writes_folder: bool = False
    """Whether `write` is given a temporary folder to fill."""


def _starts_with(*signatures: bytes) -> Callable[[InputFile], bool]:
    return lambda file: file.head.startswith(signatures)


def _is_hdf5(file: InputFile) -> bool:
    """Look for the signature at the start, and after a user block of 512 bytes or a doubling of that."""
    offsets = [0, *(512 << doublings for doublings in range(32))]
    return any(file.bytes_at(offset, 8) == b"\x89HDF\r\n\x1a\n" for offset in offsets if offset + 8 <= file.size)


def is_parquet(file: InputFile) -> bool:
    """A list of genes may begin with PAR1 too, but has no zero bytes."""
    return file.head.startswith((b"PAR1", b"PARE")) and b"\0" in file.head


_FORMATS = (
    Format(
        "npz",
        (".npz",),
        _starts_with(b"PK\3\4", b"PK\5\6"),
        read=lazy("io.npz.reader:read_npz"),
        read_key=lazy("io.npz.reader:read_npz_key"),
        write=lazy("io.npz.writer:write_npz"),
    ),
    Format(
        "npy",
        (".npy",),
        _starts_with(b"\x93NUMPY"),
        read=lazy("io.npz.npy:read_npy"),
        write=lazy("io.npz.npy:write_npy"),
        check=lazy("io.npz.npy:check_npy"),
        named=False,
    ),
    Format(
        "h5",
        (".h5", ".hdf5", ".hdf", ".mat", ".loom", ".biom", ".nc", ".nc4"),  # the writer tells the dialects apart
        _is_hdf5,
        read=lazy("io.hdf5.reader:read_hdf5"),
        read_key=lazy("io.hdf5.reader:read_hdf5_key"),
        write=lazy("io.hdf5.writer:write_hdf5"),
    ),
    Format(
        "h5ad",
        (".h5ad",),
        write=lazy("io.hdf5.writer:write_h5ad"),
        check=lazy("io.anndata.placement:check_anndata"),
    ),
    Format(
        "binsparse",
        (".bsp.h5",),
        write=lazy("io.hdf5.writer:write_binsparse"),
        check=lazy("io.hdf5.dialects.binsparse:check_binsparse"),
        named=False,
    ),
    Format(
        "parquet",
        (".parquet",),
        is_parquet,
        read=lazy("io.table.parquet_reader:read_parquet"),
        read_table=lazy("io.table.parquet_reader:read_parquet"),
        recognises_folder=lazy("io.table.parquet_parts:is_parquet_folder"),
        read_folder=lazy("io.table.parquet_reader:read_parquet"),
        write=lazy("io.table.parquet_writer:write_parquet"),
        check=lazy("io.table.writer:check_table"),
    ),
    Format(
        "csv",
        (".csv", ".csv.gz", ".csv.bz2"),
        write=lazy("io.table.text_writer:write_csv"),
        check=lazy("io.table.writer:check_table"),
    ),
    Format(
        "tsv",
        (".tsv", ".tsv.gz", ".tsv.bz2"),
        write=lazy("io.table.text_writer:write_tsv"),
        check=lazy("io.table.writer:check_table"),
    ),
    Format("unsupported", (), lazy("io.unsupported:is_unsupported"), read=lazy("io.unsupported:refuse_unsupported")),
    Format(
        "mtx",
        (".mtx", ".mtx.gz", ".mtx.bz2"),
        lazy("io.text.mtx:is_mtx"),
        read=lazy("io.text.mtx:read_mtx"),
        write=lazy("io.text.mtx:write_mtx"),
        check=lazy("io.text.mtx:check_mtx"),
        named=False,
    ),
    Format(
        "tns",
        (".tns", ".tns.gz", ".tns.bz2"),
        lazy("io.text.tns:is_tns"),
        read=lazy("io.text.tns:read_tns"),
        write=lazy("io.text.tns:write_tns"),
        check=lazy("io.text.tns:check_tns"),
        named=False,
    ),
    Format(
        "text",
        (),
        lazy("io.table.text_reader:is_text_table"),
        read=lazy("io.table.text_reader:read_matrix"),
        read_table=lazy("io.table.text_reader:read_columns"),
        named=False,
    ),
)
FORMATS = {format.name: format for format in _FORMATS}


def writable_formats() -> list[str]:
    return sorted(format.name for format in _FORMATS if format.write)


@cache
def extensions() -> dict[str, Format]:
    """Return the format of each file ending, the longest first, so that `.bsp.h5` wins over `.h5`."""
    pairs = [(extension, format) for format in _FORMATS for extension in format.extensions]
    return dict(sorted(pairs, key=lambda pair: -len(pair[0])))


def read_input(file: InputFile | InputFolder, key: str | None = None) -> Bundle:
    """Return the bundle of a file or folder. Given a `key`, it may hold only what that needs: see `covers_key`."""
    format = _input_format(file)
    if isinstance(file, InputFolder):
        assert format.read_folder
        return _with_format(format.read_folder(file), format)
    # A pipe cannot be read again for another key.
    if key and file.path and format.read_key and (bundle := format.read_key(file, key)):
        return _with_format(bundle, format, only_key=key)
    assert format.read
    return _with_format(format.read(file), format)


def read_table(file: InputFile | InputFolder, options: TableOptions) -> Bundle:
    """Return an array for each column of a table."""
    format = _input_format(file)
    if format.read_table:
        return _with_format(format.read_table(file, options), format)
    if format.name == "unsupported":
        read_input(file)
    raise FileError(f"this is a {format.name} file, not a table.", hint="Every command reads it as it is.")


def _input_format(file: InputFile | InputFolder) -> Format:
    if isinstance(file, InputFolder):
        for format in _FORMATS:
            if format.recognises_folder and format.recognises_folder(file):
                return format
        raise FileError("this is a directory, and not of a kind that can be read.", hint="Name a file in it.")
    if not file.size:
        raise FileError("the file is empty.")
    for format in _FORMATS:
        if format.recognises and format.recognises(file):
            return format
    raise FileError("this is not a kind of file that can be read.", hint=f"It begins with {file.head[:8]!r}.")


def covers_key(bundle: Bundle, key: str | None) -> bool:
    """Return whether a result of `read_input` has all that `key` needs. None stands for the whole file."""
    return bundle.conventions.details.get("only_key", key) == key


def _with_format(bundle: Bundle, format: Format, **details: str) -> Bundle:
    known = bundle.conventions
    return bundle.replace(
        conventions=known._replace(format=known.format or format.name, details={**known.details, **details})
    )


def output_format(path: str, name: str | None) -> Format:
    """Return the format called `name`, or else the one for the path's ending."""
    if name is None and path == "-":
        name = "npz"
    if name is None:
        lowered = path.lower().rstrip("/")
        found = [format for ending, format in extensions().items() if lowered.endswith(ending) and format.write]
        if not found:
            raise UsageError(
                f"cannot tell a format from the name '{path}'.", hint=f"Add --format: {', '.join(writable_formats())}."
            )
        return found[0]
    if name not in writable_formats():
        raise UsageError(
            f"cannot write '{name}'.",
            hint=f"{suggest(name, writable_formats())} Formats: {', '.join(writable_formats())}.",
        )
    return FORMATS[name]
