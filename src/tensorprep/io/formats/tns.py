"""FROSTT's `.tns`: one sparse tensor as text."""

from __future__ import annotations

from tensorprep.io.format import Format, Output
from tensorprep.io.input_file import InputFile
from tensorprep.model.bundle import Bundle

_EXTENSIONS = (".tns", ".tns.gz", ".tns.bz2")


def _recognises(file: InputFile) -> bool:
    """It looks like an edge list, so only its name tells, or the comment that we write."""
    from tensorprep.io.text.stream import text_head

    head = text_head(file)
    return head is not None and (file.name.lower().endswith(_EXTENSIONS) or head.startswith("# tensorprep dtype="))


def _read(file: InputFile) -> Bundle:
    from tensorprep.io.text.tns_reader import read_tns

    return read_tns(file)


def _check(bundle: Bundle) -> None:
    from tensorprep.io.text.entries_writer import check_tns

    check_tns(bundle)


def _write(bundle: Bundle, output: Output) -> None:
    from tensorprep.io.text.entries_writer import write_tns

    write_tns(bundle, output)


FORMAT = Format("tns", _EXTENSIONS, _recognises, _read, _write, _check, named=False)
