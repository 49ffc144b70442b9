"""Matrix Market: one dense or sparse matrix as text."""

from __future__ import annotations

from tensorprep.io.format import Format, Output
from tensorprep.io.input_file import InputFile
from tensorprep.model.bundle import Bundle


def _recognises(file: InputFile) -> bool:
    if file.head.startswith((b"PK\3\4", b"\x93NUMPY")):  # the usual files need not wait for the import
        return False
    from tensorprep.io.text.stream import text_head

    return (text_head(file) or "").lower().startswith(("%%matrixmarket", "%matrixmarket"))


def _read(file: InputFile) -> Bundle:
    from tensorprep.io.text.mtx_reader import read_mtx

    return read_mtx(file)


def _check(bundle: Bundle) -> None:
    from tensorprep.io.text.entries_writer import check_mtx

    check_mtx(bundle)


def _write(bundle: Bundle, output: Output) -> None:
    from tensorprep.io.text.entries_writer import write_mtx

    write_mtx(bundle, output)


FORMAT = Format("mtx", (".mtx", ".mtx.gz", ".mtx.bz2"), _recognises, _read, _write, _check, named=False)
