"""Kinds of file that are recognised and not read. The refusal says what they are, and how to convert them."""

from __future__ import annotations

import re
from typing import NoReturn

from tensorprep.io.storage.input_file import InputFile
from tensorprep.model.errors import FileError

_PYTORCH = (
    "a PyTorch pickle, which is never loaded, as that can run code",
    "If you trust it, load it with PyTorch, and save its state dict with safetensors.torch.save_file.",
)
_DECODE = "Decode it first, as with numpy.save(OUT, numpy.asarray(PIL.Image.open(IN)))."
_UNPACK = "Unpack it first, with {}."
_ZIP_MEMBER = rb"PK\x03\x04.{26}"
_KINDS = {
    rb"CDF\x05": ("netCDF's CDF-5, the one variant that cannot be read", "Convert it with: nccopy -k nc4 IN OUT."),
    rb"MATLAB 5\.0 MAT-file": ("a MATLAB file from before 7.3, which is not HDF5", "Save it again with -v7.3."),
    _ZIP_MEMBER + rb"[^/]{1,255}/(?:data\.pkl|data/0FB)": _PYTORCH,  # TorchScript begins with a padded tensor
    rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": _PYTORCH,
    rb"\x80(?:[\x04\x05]\x95.{5}\0\0\0|[\x02\x03](?:[}\]]q[\0\x01]|c[\w.]+\n))": (
        "a Python pickle, which is never loaded, as that can run code",
        "If you trust it, load it in Python and save its arrays with numpy.savez.",
    ),
    _ZIP_MEMBER + rb"(?:\[Content_Types\]\.xml|_rels/|docProps/|xl/)": ("an Office document", "Save its table as CSV."),
    _ZIP_MEMBER + rb"metadata\.json.*keras_version": ("a Keras model", "Unzip it, and read its model.weights.h5."),
    rb"version https://git-lfs": ("a Git LFS pointer, not the file itself", "Fetch that with: git lfs pull."),
    rb"\x89PNG\r\n": ("a PNG image", _DECODE),
    rb"\xff\xd8\xff[\xdb\xe0-\xef]": ("a JPEG image", _DECODE),
    rb"GIF8[79]a": ("a GIF image", _DECODE),
    rb"II[*+]\0|MM\0[*+]": ("a TIFF image", "Decode it first, as with numpy.save(OUT, tifffile.imread(IN))."),
    rb"RIFF.{4}WAVE": ("WAV audio", "Decode it first, as with numpy.save(OUT, scipy.io.wavfile.read(IN)[1])."),
    rb"%PDF-\d": ("a PDF document", "Export its table as CSV."),
    rb"GGUF[\x01-\x09]\0\0\0": ("a GGUF model", "Use the safetensors checkpoint that it was made from."),
    rb"FEA1\0": ("a Feather file of version 1", "Read it with pyarrow.feather, and write it again."),
    rb"\0\0\x08[\x01\x03]\0": (
        "in MNIST's IDX format",
        "Unpack it, call it NAME.bin, and slice NAME.bin:uint8 from 8: for labels, or from 16: for images.",
    ),
    rb"SQLite format 3\0": ("an SQLite database", "Export a table with: sqlite3 -header -csv IN 'select * from T'."),
    rb"\xfd7zXZ\0": ("compressed with xz", _UNPACK.format("xz -d")),
    rb".{257}ustar[\0 ]": ("a tar archive", _UNPACK.format("tar -xf")),
}
_BIOM = "BIOM 1.0, which is JSON, and only BIOM 2 can be read", "Convert it with: biom convert --to-hdf5."
_COMPRESSED_KINDS = {
    rb"X\n\0\0\0[\x02\x03]|RDX[23]\n": ("an R data file", "Export from R, with Matrix::writeMM or as .h5ad."),
    rb"\x93NUMPY": ("a compressed .npy file", _UNPACK.format("gunzip")),
    rb"\x89HDF\r\n": ("a compressed HDF5 file", _UNPACK.format("gunzip")),
}


def _find_kind(file: InputFile) -> tuple[str, str] | None:
    """Return what the file is, and the way out."""
    head, kinds = file.head, _KINDS
    if head.startswith(b"\x1f\x8b"):
        head, kinds = _inflate_head(head), _KINDS | _COMPRESSED_KINDS
    if head.lstrip().startswith(b"{"):
        return _BIOM if _mentions_biom(file) else None
    if b"\0" not in head and not head.startswith(
        (b"%PDF", b"MATLAB", b"version ", b"\x80")
    ):  # spares text the compiling of every pattern
        return None
    return next((kind for signature, kind in kinds.items() if re.match(signature, head, re.DOTALL)), None)


def _inflate_head(head: bytes) -> bytes:
    import zlib

    try:
        return zlib.decompressobj(wbits=31).decompress(head, len(head) + 512)
    except zlib.error:  # the reader of text says that it is damaged
        return b""


def _mentions_biom(file: InputFile) -> bool:
    """Look for BIOM's keys, and since those of a JSON object come in any order, at the file's name too."""
    signs = (b"Biological Observation Matrix", b"biom-format.org", b'"matrix_type"')
    return any(sign in file.head for sign in signs) or file.name.lower().endswith(".biom")


def is_unsupported(file: InputFile) -> bool:
    return _find_kind(file) is not None


def refuse_unknown(file: InputFile) -> NoReturn:
    """Raise the error for a file that no format recognises."""
    from tensorprep.io.text.stream import compression, text_head

    head = text_head(file)
    if head is None and (kind := compression(file)):
        hint = f"It is compressed with {kind}, and is not text. Unpack it first."
    elif head is None:
        hint = "If it holds bare numbers, call it NAME.bin and give their dtype, as in NAME.bin:uint16."
    elif head.startswith("<"):
        hint = "It is HTML or XML, as a failed download may be."
    elif head.startswith(("{", "[")):
        hint = "It is JSON, and only JSON Lines are read. An array of objects becomes those with: jq -c '.[]' IN."
    else:
        hint = f"Despite its name it is text, as a failed download may be: {head[:40]!r}."
    raise FileError("this is not a kind of file that can be read.", hint=hint)


def refuse_unsupported(file: InputFile, otherwise: str = "of an unknown kind") -> NoReturn:
    kind, way_out = _find_kind(file) or (otherwise, "")
    raise FileError(f"this is {kind}.", hint=way_out)
