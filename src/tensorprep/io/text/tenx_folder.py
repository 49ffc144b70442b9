"""10x Genomics' Matrix Market folders, under the keys and labels of a 10x `.h5` file.

A sample is a matrix, its barcodes and its features, whose names share a prefix or a subfolder.
"""

from __future__ import annotations

import csv
import os
import re
import zlib
from collections.abc import Mapping
from functools import cache, partial

from tensorprep.backend.utf8 import Utf8
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Deferred
from tensorprep.engine.sources.text import Utf8Column, store_utf8
from tensorprep.io.storage.input_file import InputFile, InputFolder
from tensorprep.io.text.mtx import read_mtx, read_mtx_spec
from tensorprep.io.text.stream import read_lines
from tensorprep.io.tree.conventions import CELLS, GENES, apply_default_dims
from tensorprep.model.bundle import UNNAMED, Bundle, Encoding
from tensorprep.model.errors import FileError, error_context
from tensorprep.model.source import Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Block
from tensorprep.model.variable import Dims, Opaque
from tensorprep.model.wording import format_list, format_shape

_MEMBER = re.compile(r"(.*?)(?:(matrix)\.mtx|(barcodes|features|genes)\.tsv)(?:\.gz|\.bz2|\.zst)?")
_FEATURE_COLUMNS = ("id", "name", "feature_type", "chromosome", "start", "end")
_Sample = Mapping[str, list[str]]
"""The files that are called matrix, barcodes and features."""


def is_tenx_folder(folder: InputFolder) -> bool:
    return bool(_find_samples(folder))


def _find_samples(folder: InputFolder) -> dict[str, _Sample]:
    """Return the samples by their prefixes. Those in subfolders count only if the folder has none of its own."""
    for depth in (0, 1, 2):
        found: dict[str, dict[str, list[str]]] = {}
        for name in folder.list_members(depth):
            if not os.path.basename(name).startswith(".") and (match := _MEMBER.fullmatch(name)):
                role = (match[2] or match[3]).replace("genes", "features")
                found.setdefault(match[1].rstrip("._-/"), {}).setdefault(role, []).append(name)
        shared = {role: names for role, names in found.get("", {}).items() if role == "features"}
        samples: dict[str, _Sample] = {prefix: shared | each for prefix, each in found.items() if "matrix" in each}
        if samples:
            return samples
    return {}


def read_tenx_folder(folder: InputFolder) -> Bundle:
    samples = _find_samples(folder)
    views = {prefix or "unprefixed": cache(partial(_read_sample, folder, each)) for prefix, each in samples.items()}
    if len(views) == 1:
        (read_sample,) = views.values()
        return read_sample().replace(views=views)
    reason = f"it is one of {len(views):,} samples. Read each by its name, as in {folder.name}:"
    return Bundle({name: Opaque(reason + name, damaged=True) for name in views}, views=views)


def _read_sample(folder: InputFolder, sample: _Sample) -> Bundle:
    matrix_name, barcodes_name, features_name = (
        _choose_file(sample, role) for role in ("matrix", "barcodes", "features")
    )
    for role in ("barcodes", "features"):
        _require_same_text([folder.open_member(name) for name in sample[role]])
    matrix = _open_matrix([folder.open_member(name) for name in sorted(sample["matrix"])], matrix_name)
    barcodes, features = (_read_columns(folder.open_member(name), name) for name in (barcodes_name, features_name))
    counts = features[0].shape[0], barcodes[0].shape[0]
    if counts != matrix.shape:
        raise FileError(
            f"{matrix_name} is {format_shape(matrix.shape)}, but {features_name} has {counts[0]:,} lines and "
            f"{barcodes_name} has {counts[1]:,}.",
            hint="Its rows should be the features." if counts == matrix.shape[::-1] else "Neither may have a header.",
        )
    names = _FEATURE_COLUMNS[: len(features) if len(features) in (2, 3, 6) else 3]
    cell_columns = _name_columns("matrix", ("barcodes",), barcodes)
    gene_columns = _name_columns("matrix/features", names, features if len(features) > 1 else features * 2)
    default_dims: dict[str, Dims] = {"matrix": (GENES, CELLS)}
    default_dims |= dict.fromkeys(cell_columns, (CELLS,)) | dict.fromkeys(gene_columns, (GENES,))
    # The readers of a 10x .h5 need this column, and Cell Ranger 2 lacks it.
    default_dims["matrix/features/feature_type"] = (GENES,)
    bundle = Bundle(
        {"matrix": matrix, **cell_columns, **gene_columns},
        groups={"": {}},
        defines_axes=True,
        axis_required=True,
        encoding=Encoding("10x", dialect="10x"),
    )
    return apply_default_dims(bundle, default_dims, {CELLS: "matrix/barcodes", GENES: "matrix/features/id"}, "matrix")


def _choose_file(sample: _Sample, role: str) -> str:
    names = sample.get(role, [])
    if not names:
        raise FileError(
            f"there is no {role}.tsv or {role}.tsv.gz for {sample['matrix'][0]}.",
            hint="Give all three files the same prefix, or name the .mtx file to read it alone.",
        )
    if len({re.sub(r"\.(gz|bz2|zst)$", "", name) for name in names}) > 1:
        raise FileError(f"the {role} could be {format_list(names)}.", hint="Move all but one away.")
    return min(names)  # the unpacked copy, if there is one


def _require_same_text(copies: list[InputFile]) -> None:
    """Refuse a packed and an unpacked copy that differ, since either may be the one that was meant."""
    if len(copies) > 1 and len(set(map(_checksum, copies))) > 1:
        raise FileError(f"{format_list(file.name for file in copies)} differ.", hint="Move all but one away.")


def _checksum(file: InputFile) -> int:
    checksum = 0
    with error_context(file.name):
        for chunk in read_lines(file):
            checksum = zlib.crc32(chunk.data, checksum)
    return checksum


def _open_matrix(copies: list[InputFile], name: str) -> Source:
    """Return the matrix as CSC. Its entries are parsed only if they are asked for."""
    file = copies[0]

    def parse() -> Source:
        _require_same_text(copies)
        with error_context(file.name):
            entries = read_mtx(file).find(UNNAMED)
        return to_layout(entries, "csc")

    with error_context(name):
        spec = read_mtx_spec(file)
    return Deferred(Spec("csc", spec.shape, spec.dtype, canonical=True), parse)


def _read_columns(file: InputFile, name: str) -> list[Source]:
    """Return each column of a TSV file without a header, as text."""
    spool = Spool()
    columns: list[list[Block]] = []
    with error_context(name):
        for chunk in read_lines(file):
            try:
                rows = list(filter(None, csv.reader(chunk.data.decode().split("\n"), delimiter="\t")))
            except (UnicodeDecodeError, csv.Error) as error:
                raise FileError(f"it is not TSV in UTF-8: {error}.") from None
            columns = columns or [[] for _ in next(iter(rows), ())]
            if row := next((row for row in rows if len(row) != len(columns)), None):
                raise FileError(
                    f"the line of {row[0][:40]!r} has {len(row)} columns, and the first has {len(columns)}."
                )
            for column, cells in zip(columns, zip(*rows, strict=True), strict=False):
                column.append(store_utf8(spool, Utf8.from_items([cell.encode() for cell in cells])))
    return [Utf8Column.from_spool(spool, column) for column in columns or [[]]]


def _name_columns(group: str, names: tuple[str, ...], columns: list[Source]) -> dict[str, Source]:
    keys = [*names, *(f"column_{position}" for position in range(len(names), len(columns)))]
    return {f"{group}/{key}": column for key, column in zip(keys, columns, strict=False)}
