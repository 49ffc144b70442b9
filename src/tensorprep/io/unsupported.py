"""Kinds of file that are recognised and not read. The refusal says what they are, and how to convert them."""

from __future__ import annotations

from typing import NoReturn

from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.errors import FileError


def _describe_refusal(file: InputFile) -> str | None:
    head = file.head
    if head.startswith((b"CDF\1", b"CDF\2", b"CDF\5")):
        return "this is classic netCDF, and only netCDF-4 can be read. Convert it with: nccopy -k nc4 IN OUT."
    if head.startswith(b"MATLAB 5.0 MAT-file"):
        return "this is a MATLAB file from before 7.3, which is not HDF5. Save it again with -v7.3."
    if head.lstrip().startswith(b"{") and _mentions_biom(file):
        return "this is BIOM 1.0, which is JSON, and only BIOM 2 can be read. Convert it with: biom convert --to-hdf5."
    return None


def _mentions_biom(file: InputFile) -> bool:
    """Look for BIOM's keys, and since those of a JSON object come in any order, at the file's name too."""
    signs = (b"Biological Observation Matrix", b"biom-format.org", b'"matrix_type"')
    return any(sign in file.head for sign in signs) or file.name.lower().endswith(".biom")


def is_unsupported(file: InputFile) -> bool:
    return _describe_refusal(file) is not None


def refuse_unsupported(file: InputFile) -> NoReturn:
    raise FileError(_describe_refusal(file) or "")
