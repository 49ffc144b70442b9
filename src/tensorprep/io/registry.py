"""The file formats, and how one is chosen for a file."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.storage.paths import file_size, is_file, is_folder, peek
from tensorprep.io.storage.store import is_url
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import DType
from tensorprep.model.errors import FileError, UsageError, error_context, suggest
from tensorprep.model.lazy import lazy
from tensorprep.model.table import TableOptions

COMPRESSION_LEVELS = ("none", "fast", "small")
INDEX_NAME = r"(?i)(\.index|\.safetensors\.index\.(?P<variant>[^/]+))\.json$"
"""How the name of a sharded checkpoint's index ends. Hugging Face puts a variant, such as fp16, before `.json`."""
MEGATRON_SIGNATURE = b"MMIDIDX\0\0"
ARROW_SIGNATURE = b"ARROW1\0\0"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
JSONL_NAME = r"(?i)\.(jsonl|ndjson)(\.(gz|bz2|zst))?$"
_ARROW_NAME = r"(?i)\.(arrows?|feather|ipc)$"
GROUND_TRUTH_KEYS = ("neighbors", "distances")
MANY_MEMBERS = 2_000
"""Of a file with more, an address with a key reads only what the key needs."""


class WriteOptions(NamedTuple):
    format: str | None = None
    compress: str | None = None
    """None follows the input, and lets untouched arrays be copied as they are."""
    index_dtype: DType | None = None
    shard_size: int | None = None
    """The most bytes of tensors in each file of a sharded checkpoint."""


class Output(NamedTuple):
    """A temporary file or folder to fill. It is renamed to `name` once whole."""

    path: str
    name: str
    options: WriteOptions
    compress: str
    """One of `COMPRESSION_LEVELS`."""
    same_format: bool
    """Whether the bundle's conventions are this format's."""
    lone_keys: Collection[str] = ()
    """The keys at which `-o FILE:KEY` puts one array. Each is stored as it would be in a file of its own."""
    add_companion: Callable[[str], str] | None = None
    """Returns a temporary file that will appear beside the output, under this name and at the same time."""
    remove_companion: Callable[[str], None] | None = None
    """Has the file at this path removed when the output appears."""


class Format(NamedTuple):
    """A kind of file, and the functions that read and write it.

    An input's format is told from its content: the first in `FORMATS` that recognises it reads it. An output's is told
    from its name. A reader returns a bundle of lazy arrays. For a binary format it reads only metadata, but text is
    parsed when it is opened, since only that tells its shapes and dtypes. A writer pulls the blocks of a bundle into a
    temporary file. The functions are `lazy`, so a run imports only the formats that it meets.
    """

    name: str
    holds_many_arrays: bool
    """Whether a file holds any number of named arrays. If not, `write` is given exactly one, and no `-o FILE:KEY`."""
    extensions: tuple[str, ...] = ()
    """Outputs with these endings get this format."""
    dialect_extensions: tuple[str, ...] = ()
    """So do outputs with these, which its writer gives rules of their own."""
    recognises: Callable[[InputFile], bool] | None = None
    read: Callable[[InputFile], Bundle] | None = None
    read_table: Callable[[Any, TableOptions], Bundle] | None = None
    """For a format that holds tables: reads files or folders as an array for each column, as `from-table` asks."""
    write: Callable[[Bundle, Output], None] | None = None
    check: Callable[[Bundle], None] | None = None
    """Refuses, from specs alone, a bundle that the format cannot hold."""
    read_key: Callable[[InputFile, str], Bundle | None] | None = None
    """Reads only what one key needs of a file with very many members, or returns None if all must be read."""
    recognises_folder: Callable[[InputFolder], bool] | None = None
    read_folder: Callable[[InputFolder], Bundle] | None = None
    owns_folder: Callable[[InputFolder], bool] | None = None
    """For a format that writes folders: whether this one may be removed, as it holds no other work."""
    may_replace: Callable[[Bundle, InputFolder], bool] | None = None
    """For a format that writes folders: whether this bundle may take the place of this one."""
    list_companions: Callable[[str], list[str]] | None = None
    """Returns the paths of the other files that a file with one of the `extensions` stands for."""
    writes_companions: bool = False
    holds_together: tuple[str, ...] = ()
    """For a format of one array: the keys of several that it takes in place of that."""
    is_table: bool = False
    """Whether all that it holds must have the same rows."""
    holds_narrow_floats: bool = False
    holds_arrow_types: bool = False
    """Whether it takes a table's columns that are no arrays, such as maps."""
    holds_units: bool = False
    """Whether it keeps the `units` and `calendar` of an array, without which counts of time mean nothing."""

    def writes_folder(self, name: str) -> bool:
        """Return whether `write` is given a temporary folder to fill for this output. If not, it gets a file."""
        return self.owns_folder is not None and not name.lower().endswith(".zip")


def _starts_with(*signatures: bytes) -> Callable[[InputFile], bool]:
    return lambda file: file.head.startswith(signatures)


def _is_zip_of_other_files(file: InputFile) -> bool:
    """Return whether it is a zip whose first member is no `.npy`, which spares most a look at their directory."""
    first_name = file.head[30:][: int.from_bytes(file.head[26:28], "little")]
    return file.head.startswith(b"PK\3\4") and not first_name.endswith(b".npy")


def _is_npz(file: InputFile) -> bool:
    if _is_zip_of_other_files(file):
        return not any(lazy(test)(file) for test in ("io.zarr.layout:is_zarr_zip", "io.unsupported:is_unsupported"))
    return file.head.startswith((b"PK\3\4", b"PK\5\6"))


def is_safetensors(file: InputFile) -> bool:
    """Look for the start of JSON after its size, which has zeros that no text has."""
    return file.head[4:9] == b"\0\0\0\0{" and file.head[9:].lstrip().startswith((b'"', b"}"))


def _is_hdf5(file: InputFile) -> bool:
    """Look for the signature at the start, and after a user block of 512 bytes or a doubling of that."""
    if file.head.startswith(_HDF5_SIGNATURE):
        return True
    offsets = [offset for doublings in range(32) if (offset := 512 << doublings) + 8 <= file.size]
    for offset in offsets:
        file.fetch_ahead(offset, 8)
    return any(file.bytes_at(offset, 8) == _HDF5_SIGNATURE for offset in offsets)


def is_parquet(file: InputFile) -> bool:
    """A list of genes may begin with PAR1 too, but has no zero bytes."""
    return file.head.startswith((b"PAR1", b"PARE")) and b"\0" in file.head


def find_megatron_index(path: str) -> list[str]:
    """Return the path of the index that describes a `.bin` file, if there is one."""
    index = path.removesuffix(".bin") + ".idx"
    with suppress(OSError, FileError):
        if path.endswith(".bin") and file_size(index) and peek(index, len(MEGATRON_SIGNATURE)) == MEGATRON_SIGNATURE:
            return [index]
    return []


def _is_arrow_stream(file: InputFile) -> bool:
    """Look for the mark before a message, the size of its header, and the small offset with which that begins."""
    return bool(re.match(rb"(?s)\xff{4}.{3}\0[^\0]\0\0\0", file.head)) and not file.name.lower().endswith(".bin")


def _is_arrow_folder(folder: InputFolder) -> bool:
    return lazy("io.table.hugging_face:is_dataset_folder")(folder) or _IS_FLAT_FOLDER(folder, _ARROW_NAME)


def _is_json_lines(file: InputFile) -> bool:
    """Go by the name, or by a first line that is in braces, as far as the file's head shows."""
    head = lazy("io.text.stream:text_head")(file)
    if re.search(JSONL_NAME, file.name):
        return head is not None or file.head.startswith(b"{")
    return bool(head and re.match(r'\{ *"[^\r\n]*(\Z|\} *[\r\n])', head))


def is_ground_truth(file: InputFile) -> bool:
    """Return whether the file is exactly as long as its header says that ids and their distances would make it."""
    if file.size <= 8:
        return False
    rows, width = struct.unpack_from("<2I", file.head)
    return bool(file.size == 8 + 8 * rows * width)


def _vector_format(name: str, layout: str, dtype: str) -> Format:
    return Format(
        name,
        holds_many_arrays=False,
        extensions=(f".{name}",),
        recognises=lambda file: file.name.lower().endswith(f".{name}"),
        read=lambda file: lazy(f"io.vectors:read_{layout}")(file, np.dtype(dtype)),
        write=lambda bundle, output: lazy(f"io.vectors:write_{layout}")(bundle, output, np.dtype(dtype)),
        check=lazy("io.vectors:check_vectors"),
        holds_narrow_floats=True,
    )


def _is_ibin(file: InputFile) -> bool:
    """Published ground truth often has no ending. A `.bin` file holds tokens unless its address says otherwise."""
    name = file.name.lower()
    return name.endswith(".ibin") or (not name.endswith(".bin") and is_ground_truth(file))


def _arrow_format(
    name: str, extensions: tuple[str, ...], recognises: Callable[[InputFile], bool], write: str
) -> Format:
    return Format(
        name,
        holds_many_arrays=True,
        extensions=extensions,
        recognises=recognises,
        read=lazy("io.table.ipc_reader:read_ipc"),
        read_key=lazy("io.table.ipc_reader:read_ipc_key"),
        read_table=_READ_ARROW,
        is_table=True,
        write=lazy(write),
        check=lazy("io.table.arrow_writer:check_table"),
        holds_arrow_types=True,
    )


def _zarr_format(name: str) -> Format:
    return Format(
        name,
        holds_many_arrays=True,
        write=lazy("io.zarr:write_zarr"),
        holds_units=True,
        check=lazy("io.zarr:check_zarr"),
        owns_folder=lazy("io.zarr.layout:holds_only_a_store"),
        may_replace=lazy("io.zarr.layout:may_replace_store"),
    )


_READ_ARROW, _READ_TEXT = lazy("io.table.ipc_reader:read_ipc_columns"), lazy("io.table.text_reader:read_columns")
_IS_FLAT_FOLDER = lazy("io.table.parquet_folders:is_flat_folder")
_FORMATS = (
    Format(
        "megatron",  # first, as its tokens may begin like anything
        holds_many_arrays=True,
        extensions=(".idx",),
        recognises=lambda file: file.head.startswith(MEGATRON_SIGNATURE) or bool(find_megatron_index(file.name)),
        read=lazy("io.megatron:read_megatron"),
        read_key=lazy("io.tokens:read_typed_tokens"),
        write=lazy("io.megatron:write_megatron"),
        check=lazy("io.megatron:check_megatron"),
        list_companions=lazy("io.megatron:list_data_file"),
        writes_companions=True,
    ),
    _vector_format("fvecs", "vecs", "<f4"),  # so may these, which go by their names
    _vector_format("ivecs", "vecs", "<i4")._replace(holds_together=GROUND_TRUTH_KEYS[:1]),
    _vector_format("bvecs", "vecs", "u1"),
    _vector_format("fbin", "bin", "<f4"),
    _vector_format("u8bin", "bin", "u1"),
    _vector_format("i8bin", "bin", "i1"),
    _vector_format("ibin", "bin", "<i4")._replace(recognises=_is_ibin, holds_together=GROUND_TRUTH_KEYS),
    Format(
        "npz",
        holds_many_arrays=True,
        extensions=(".npz",),
        recognises=_is_npz,
        read=lazy("io.npz.reader:read_npz"),
        read_key=lazy("io.npz.reader:read_npz_key"),
        write=lazy("io.npz.writer:write_npz"),
        holds_units=True,
    ),
    Format(
        "npy",
        holds_many_arrays=False,
        extensions=(".npy",),
        recognises=_starts_with(b"\x93NUMPY"),
        read=lazy("io.npz.npy:read_npy"),
        write=lazy("io.npz.npy:write_npy"),
        check=lazy("io.npz.npy:check_npy"),
    ),
    Format(
        "h5",
        holds_many_arrays=True,
        extensions=(".h5", ".hdf5", ".hdf"),
        dialect_extensions=(".mat", ".loom", ".biom", ".nc", ".nc4"),
        recognises=_is_hdf5,
        read=lazy("io.hdf5.reader:read_hdf5"),
        read_key=lazy("io.hdf5.reader:read_hdf5_key"),
        write=lazy("io.hdf5.writer:write_hdf5"),
        holds_units=True,
    ),
    Format(
        "h5ad",
        holds_many_arrays=True,
        extensions=(".h5ad",),
        write=lazy("io.hdf5.writer:write_h5ad"),
        check=lazy("io.anndata.placement:check_anndata"),
    ),
    Format(
        "binsparse",
        holds_many_arrays=False,
        extensions=(".bsp.h5",),
        write=lazy("io.hdf5.writer:write_binsparse"),
        check=lazy("io.hdf5.dialects.binsparse:check_binsparse"),
    ),
    Format(
        "netcdf-classic",
        holds_many_arrays=True,
        recognises=_starts_with(b"CDF\1", b"CDF\2"),
        read=lazy("io.classic_netcdf:read_classic_netcdf"),
    ),
    Format(
        "safetensors",
        holds_many_arrays=True,
        extensions=(".safetensors",),
        recognises=is_safetensors,
        read=lazy("io.safetensors.file:read_safetensors"),
        write=lazy("io.safetensors.file:write_safetensors"),
        check=lazy("io.safetensors.file:check_safetensors"),
        holds_narrow_floats=True,
    ),
    Format(
        "safetensors-index",
        holds_many_arrays=True,
        extensions=(".index.json",),
        recognises=lambda file: bool(re.search(INDEX_NAME, file.name)),
        read=lazy("io.safetensors.sharded:read_sharded"),
        write=lazy("io.safetensors.sharded:write_sharded"),
        check=lazy("io.safetensors.file:check_safetensors"),
        list_companions=lazy("io.safetensors.sharded:list_shards"),
        writes_companions=True,
        holds_narrow_floats=True,
    ),
    _zarr_format("zarr")._replace(
        extensions=(".zarr", ".zarr.zip"),
        recognises=lambda file: _is_zip_of_other_files(file) and lazy("io.zarr.layout:is_zarr_zip")(file),
        read=lazy("io.zarr:read_zarr"),
        recognises_folder=lazy("io.zarr.layout:is_zarr_folder"),
        read_folder=lazy("io.zarr:read_zarr"),
    ),
    *map(_zarr_format, ("zarr2", "zarr3", "zarr-sharded")),
    Format(
        "10x",
        holds_many_arrays=True,
        recognises_folder=lazy("io.text.tenx_folder:is_tenx_folder"),
        read_folder=lazy("io.text.tenx_folder:read_tenx_folder"),
    ),
    _arrow_format("feather", (".feather", ".ipc"), _starts_with(ARROW_SIGNATURE), "io.table.ipc_writer:write_file"),
    _arrow_format("arrow", (".arrow", ".arrows"), _is_arrow_stream, "io.table.ipc_writer:write_stream")._replace(
        recognises_folder=_is_arrow_folder,
        read_folder=lazy("io.table.ipc_reader:read_ipc"),
    ),
    Format(
        "parquet",
        holds_many_arrays=True,
        is_table=True,
        extensions=(".parquet",),
        recognises=is_parquet,
        read=lazy("io.table.parquet_reader:read_parquet"),
        read_key=lazy("io.table.parquet_reader:read_parquet_key"),
        read_table=lazy("io.table.parquet_reader:read_parquet_columns"),
        recognises_folder=lazy("io.table.parquet_folders:is_parquet_folder"),
        read_folder=lazy("io.table.parquet_reader:read_parquet"),
        write=lazy("io.table.parquet_writer:write_parquet"),
        holds_arrow_types=True,
        check=lazy("io.table.arrow_writer:check_table"),
    ),
    Format(
        "csv",
        holds_many_arrays=True,
        is_table=True,
        extensions=(".csv", ".csv.gz", ".csv.bz2"),
        write=lazy("io.table.text_writer:write_csv"),
        check=lazy("io.table.text_writer:check_text_table"),
    ),
    Format(
        "tsv",
        holds_many_arrays=True,
        is_table=True,
        extensions=(".tsv", ".tsv.gz", ".tsv.bz2"),
        write=lazy("io.table.text_writer:write_tsv"),
        check=lazy("io.table.text_writer:check_text_table"),
    ),
    Format(
        "unsupported",
        holds_many_arrays=False,
        recognises=lazy("io.unsupported:is_unsupported"),
        read=lazy("io.unsupported:refuse_unsupported"),
    ),
    Format(
        "mtx",
        holds_many_arrays=False,
        extensions=(".mtx", ".mtx.gz", ".mtx.bz2"),
        recognises=lazy("io.text.mtx:is_mtx"),
        read=lazy("io.text.mtx:read_mtx"),
        write=lazy("io.text.mtx:write_mtx"),
        check=lazy("io.text.mtx:check_mtx"),
    ),
    Format(
        "tns",
        holds_many_arrays=False,
        extensions=(".tns", ".tns.gz", ".tns.bz2"),
        recognises=lazy("io.text.tns:is_tns"),
        read=lazy("io.text.tns:read_tns"),
        write=lazy("io.text.tns:write_tns"),
        check=lazy("io.text.tns:check_tns"),
    ),
    Format(
        "bin",
        holds_many_arrays=False,
        extensions=(".bin",),
        recognises=lambda file: file.name.lower().endswith(".bin"),
        read=lazy("io.tokens:read_tokens"),
        write=lazy("io.tokens:write_tokens"),
        check=lazy("io.tokens:check_tokens"),
        list_companions=find_megatron_index,
        holds_narrow_floats=True,
    ),
    Format(
        "jsonl",
        holds_many_arrays=True,
        is_table=True,
        extensions=tuple(f".{name}{end}" for name in ("jsonl", "ndjson") for end in ("", ".gz", ".bz2")),
        recognises=_is_json_lines,
        read=lazy("io.table.jsonl_reader:read_jsonl"),
        recognises_folder=lambda folder: _IS_FLAT_FOLDER(folder, JSONL_NAME),
        read_folder=lazy("io.table.jsonl_reader:read_jsonl"),
        read_table=lazy("io.table.jsonl_reader:read_jsonl_columns"),
        write=lazy("io.table.jsonl_writer:write_jsonl"),
        check=lazy("io.table.jsonl_writer:check_jsonl"),
        holds_arrow_types=True,
    ),
    Format(
        "svmlight",
        holds_many_arrays=True,
        is_table=True,
        extensions=tuple(f".{name}{end}" for name in ("svm", "svmlight", "libsvm") for end in ("", ".gz", ".bz2")),
        recognises=lazy("io.text.svmlight_reader:is_svmlight"),
        read=lazy("io.text.svmlight_reader:read_svmlight"),
        read_table=_READ_TEXT,
        write=lazy("io.text.svmlight_writer:write_svmlight"),
        check=lazy("io.text.svmlight_writer:check_svmlight"),
    ),
    Format(
        "text",
        holds_many_arrays=False,
        recognises=lazy("io.table.text_reader:is_text_table"),
        read=lazy("io.table.text_reader:read_bare_file"),
        read_table=_READ_TEXT,
    ),
)
FORMATS = {format.name: format for format in _FORMATS}


def writable_formats() -> list[str]:
    return sorted(format.name for format in _FORMATS if format.write)


@cache
def extensions() -> dict[str, Format]:
    """Return the format of each file ending, the longest first, so that `.bsp.h5` wins over `.h5`."""
    pairs = [
        (extension, format) for format in _FORMATS for extension in (*format.extensions, *format.dialect_extensions)
    ]
    return dict(sorted(pairs, key=lambda pair: -len(pair[0])))


def usual_name(path: str) -> str:
    """Return the path in lower case, and without the variant that the name of a checkpoint's index may have."""
    return re.sub(INDEX_NAME, ".index.json", path.lower())


def plain_format(path: str) -> str | None:
    """Return the format of a path's ending if it gives arrays back as they were written, with no rules of its own."""
    for ending, format in extensions().items():
        if path.lower().endswith(ending):
            return format.name if format.name in ("npy", "npz", "h5") and ending in format.extensions else None
    return None


def read_input(file: InputFile | InputFolder, key: str | None = None) -> Bundle:
    """Return the bundle of a file or folder. With a `key`, it may hold only that: see `Encoding.only_key`."""
    format = _input_format(file)
    if isinstance(file, InputFolder):
        assert format.read_folder
        return _with_format(format.read_folder(file), format, is_folder=True)
    if format.name == "unsupported" and lazy("io.tokens:is_token_address")(file, key):
        format = FORMATS["bin"]  # bare numbers may begin like anything
    # A pipe cannot be read again for another key.
    if key and file.path and format.read_key and (bundle := format.read_key(file, key)):
        return _with_format(bundle, format, only_key=key)
    assert format.read
    return _with_format(format.read(file), format)


def read_table(files: Sequence[InputFile | InputFolder], options: TableOptions) -> Bundle:
    """Return an array for each column of the table that these files make, one below the other."""
    formats = []
    for file in files:
        with error_context(file.name) if len(files) > 1 else nullcontext():
            formats.append(_table_format(file))
        if formats[-1].read_table is not formats[0].read_table:
            raise FileError(
                f"only one of {files[0].name} and {file.name} is {formats[-1].name}.",
                hint="Read them apart, and use concat.",
            )
    assert formats[0].read_table
    return _with_format(formats[0].read_table(files, options), formats[0])


def _table_format(file: InputFile | InputFolder) -> Format:
    format = _input_format(file)
    if format.read_table:
        return format
    if format.name == "unsupported":
        read_input(file)
    raise FileError(f"this is a {format.name} file, not a table.", hint="Every command reads it as it is.")


def folder_format(folder: InputFolder) -> Format | None:
    """Return the format that recognises a folder, if any does."""
    return next((format for format in _FORMATS if format.recognises_folder and format.recognises_folder(folder)), None)


def _input_format(file: InputFile | InputFolder) -> Format:
    if isinstance(file, InputFolder):
        if format := folder_format(file):
            return format
        raise FileError("this is a directory, and not of a kind that can be read.", hint="Name a file in it.")
    if not file.size:
        raise FileError("the file is empty.")
    for format in _FORMATS:
        if format.recognises and format.recognises(file):
            return format
    return lazy("io.unsupported:refuse_unknown")(file)


def is_replaceable(path: str) -> bool:
    """Return whether there is a file at `path`, or a folder that holds nothing but what a format writes."""
    if not is_folder(path):
        return is_file(path) if is_url(path) else os.path.isfile(path)
    return any(format.owns_folder and format.owns_folder(InputFolder(path)) for format in _FORMATS)


def list_companions(path: str) -> list[str]:
    """Return the other files that the one at `path` stands for, such as the shards of a checkpoint's index."""
    formats = (each for each in _FORMATS if each.list_companions and usual_name(path).endswith(each.extensions))
    return [companion for each in formats if each.list_companions for companion in each.list_companions(path)]


def _with_format(bundle: Bundle, format: Format, **how_read: Any) -> Bundle:
    encoding = bundle.encoding
    return bundle.replace(encoding=encoding.replace(format=encoding.format or format.name, **how_read))


def output_format(path: str, name: str | None) -> Format:
    """Return the format called `name`, or else the one for the path's ending."""
    if name is None and path == "-":
        name = "npz"
    if name is None:
        lowered = usual_name(path).rstrip("/")
        found = [format for ending, format in extensions().items() if lowered.endswith(ending) and format.write]
        if not found:
            raise UsageError(
                f"cannot tell a format from the name '{path}'.", hint=f"Add --format: {', '.join(writable_formats())}."
            )
        return found[0]
    if name == "netcdf-classic":
        raise UsageError("classic netCDF is read, but not written.", hint=f"Convert {path} to netCDF-4 first, as .nc.")
    if name not in writable_formats():
        raise UsageError(
            f"cannot write '{name}'.",
            hint=f"{suggest(name, writable_formats())} Formats: {', '.join(writable_formats())}.",
        )
    return FORMATS[name]
