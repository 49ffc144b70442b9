"""NumPy's `.npy`: one dense array."""

from __future__ import annotations

from tensorprep.io.format import Format, Output
from tensorprep.io.input_file import InputFile
from tensorprep.io.npz.array import open_array
from tensorprep.io.npz.header import MAGIC, encode_header
from tensorprep.io.npz.member import Member
from tensorprep.io.npz.writer import fixed_width_values
from tensorprep.io.output_file import OutputFile
from tensorprep.io.writing import note_dropped
from tensorprep.model.bundle import UNNAMED, Bundle, Opaque
from tensorprep.model.errors import FileError, UsageError


def _read(file: InputFile) -> Bundle:
    array = open_array(Member(file, UNNAMED, 0, (file.size, file.size)), file.name)
    if isinstance(array, Opaque):
        raise FileError(f"the array cannot be read: {array.reason}.")
    return Bundle({UNNAMED: array})


def _check(bundle: Bundle) -> None:
    (source,) = bundle.arrays.values()
    if source.spec.sparse:
        raise UsageError(f"a .npy file cannot hold a {source.spec.layout} array. Write .npz, or use to-dense.")


def _write(bundle: Bundle, output: Output) -> None:
    if output.compress != "none":
        raise UsageError("a .npy file cannot be compressed. Write .npz instead.")
    note_dropped(bundle)
    (source,) = bundle.arrays.values()
    dtype, values = fixed_width_values(source)
    with OutputFile(output.path) as file:
        file.write(encode_header(dtype, source.shape))
        for data in values:
            file.write(data)


FORMAT = Format("npy", (".npy",), lambda file: file.head.startswith(MAGIC), _read, _write, _check, named=False)
