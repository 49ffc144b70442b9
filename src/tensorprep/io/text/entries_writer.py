"""Writes Matrix Market and FROSTT files, a block at a time."""

from __future__ import annotations

import io
from collections.abc import Iterator

import numpy as np

from tensorprep.engine.cache import rereadable
from tensorprep.engine.entries import as_coo
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import host_blocks
from tensorprep.engine.streams import split
from tensorprep.engine.transpose import transpose
from tensorprep.io.format import Output
from tensorprep.io.text.mtx_header import Header
from tensorprep.io.text.output import write_text
from tensorprep.io.text.stamp import Stamp, require_writable, widest
from tensorprep.io.writing import note_dropped
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Block, Source
from tensorprep.model.tensors import Coo
from tensorprep.model.wording import shape_text

_FIELDS = {"b": "integer", "i": "integer", "u": "integer", "f": "real", "c": "complex"}


def check_mtx(bundle: Bundle) -> None:
    (source,) = bundle.arrays.values()
    require_writable(source.spec, ".mtx", "biufc")
    if source.spec.rank != 2:
        raise UsageError(
            f"a .mtx file holds a matrix, not shape {shape_text(source.spec.shape)}. Reshape, or write .tns."
        )


def check_tns(bundle: Bundle) -> None:
    (source,) = bundle.arrays.values()
    require_writable(source.spec, ".tns", "biuf")
    if not source.spec.rank:
        raise UsageError("a .tns file cannot hold a scalar. Write .npy instead.")


def write_mtx(bundle: Bundle, output: Output) -> None:
    note_dropped(bundle)
    (source,) = bundle.arrays.values()
    (rows, columns), dtype, sparse = source.shape, source.spec.dtype, source.spec.sparse
    source = _entries(source) if sparse else transpose(source, (1, 0))
    count = source.spec.stored
    if count is None:
        source = rereadable(source)
        count = sum(len(block.data) for block in source.blocks())
    # Few readers know SciPy's field for unsigned integers, so only the type that needs it gets it.
    field = "unsigned-integer" if dtype == np.uint64 else _FIELDS[dtype.kind]
    stamp = None if dtype == widest(dtype) else Stamp(dtype)
    header = Header("coordinate" if sparse else "array", field, "general", (rows, columns), count, stamp)
    write_text(output, ".mtx", str(header), map(_mtx_lines, _widened(source)))


def write_tns(bundle: Bundle, output: Output) -> None:
    note_dropped(bundle)
    (source,) = bundle.arrays.values()
    stamp = Stamp(source.spec.dtype, source.shape)
    write_text(output, ".tns", f"# {stamp}\n", map(_tns_lines, _widened(_entries(source))))


def _entries(source: Source) -> Source:
    if source.spec.layout != "coo":
        runtime().note(f"this format lists entries, so the {source.spec.layout} array will be read back as coo.")
    return as_coo(source)


def _widened(source: Source) -> Iterator[Block]:
    """Small blocks, since text takes many times the room of its values."""
    pieces = (piece for block in host_blocks(source) for piece in split(block, runtime().cache_items))
    return (piece.with_data(piece.data.astype(widest(source.spec.dtype))) for piece in pieces if piece.data.size)


def _mtx_lines(block: Block) -> bytes:
    """What SciPy writes for the block, without its header."""
    from scipy.io import mmwrite
    from scipy.sparse import coo_array

    matrix = coo_array((block.data, block.coords), block.shape) if isinstance(block, Coo) else block.data.reshape(-1, 1)
    text = io.BytesIO()
    mmwrite(text, matrix, symmetry="general")
    text.seek(0)
    while text.readline().startswith(b"%"):
        pass
    return text.read()


def _tns_lines(block: Coo) -> bytes:
    line = "%d " * len(block.coords) + "%r\n"
    columns = [(coord.astype(np.int64) + 1).tolist() for coord in block.coords]
    return "".join(line % entry for entry in zip(*columns, block.data.tolist(), strict=True)).encode()
