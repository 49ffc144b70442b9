"""HDF5, in whichever dialect its content shows."""

from __future__ import annotations

from tensorprep.io.format import Format, Output
from tensorprep.io.input_file import InputFile
from tensorprep.model.bundle import Bundle

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def _recognises(file: InputFile) -> bool:
    """The signature is at the start, or after a user block of 512 bytes or a doubling of that."""
    offsets = [0, *(512 << doublings for doublings in range(32))]
    if file.head.startswith((b"PK\3\4", b"\x93NUMPY")):  # such a file may hold HDF5 bytes as data
        return False
    return any(file.bytes_at(offset, 8) == _SIGNATURE for offset in offsets if offset + 8 <= file.size)


def _read(file: InputFile) -> Bundle:
    from tensorprep.io.hdf5.reader import read_hdf5

    return read_hdf5(file)


def _write(bundle: Bundle, output: Output) -> None:
    from tensorprep.io.hdf5.writer import write_hdf5

    write_hdf5(bundle, output)


# The other endings are those of dialects, which the writer tells apart.
FORMAT = Format("h5", (".h5", ".hdf5", ".hdf", ".mat", ".loom", ".biom", ".nc", ".nc4"), _recognises, _read, _write)
