"""Arrays that are shown otherwise than they are stored, and the ways from one form to the other."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Mapped, Streamed, drain
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.long_rows import flatten, unflatten
from tensorprep.engine.sources.parts import SparseParts
from tensorprep.io.writing import stored_parts
from tensorprep.model.dtypes import TEXT, DType, is_bytes, is_str
from tensorprep.model.source import SPARSE_PARTS, Positions, Source, StoredAs
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.text import decode_if_bytes, encode_text


def mark_stored(shown: Source, parts: Mapping[str, Source], dialect: str) -> Source:
    """Return `shown`, marked so that its dialect writes `parts` back as they were unless an op replaces it."""
    marked = copy(shown)
    marked.stored_as = StoredAs(dialect, parts=parts)
    return marked


def map_on_host(source: Source, dtype: DType, function: Callable[[Array], Array]) -> Source:
    """Return the array with an elementwise `function` applied to its values, on the host."""

    def apply(block: Block, _: Positions) -> Block:
        block = block.map_arrays(to_host)
        return block.with_data(np.asarray(function(block.data)))

    spec = source.spec.replace(dtype=dtype)
    return Mapped(source, spec, apply, growth=spec.itemsize / source.spec.itemsize, elementwise=True)


def decode_text(source: Source) -> Source:
    """Return bytes as text, and any other array as it is."""
    return map_on_host(source, TEXT, decode_if_bytes) if is_bytes(source.spec.dtype) else source


def to_fixed_bytes(source: Source) -> Source:
    """Return text as bytes of one width, and any other array as it is."""
    if not is_str(source.spec.dtype):
        return source
    flat = cache_unless_rereadable(flatten(source))
    width = max((len(item) for block in flat.blocks() for item in encode_text(block.data)), default=0)
    dtype = np.dtype((np.bytes_, max(width, 1)))
    return unflatten(map_on_host(flat, dtype, lambda text: np.array(encode_text(text), dtype)), source.shape)


def dense_parts(source: Source, forced: DType | None, usual: DType | None = None) -> dict[str, Source]:
    """Return a sparse array's parts, as `SparseParts` names them. Indices made anew get the `usual` dtype."""
    if forced is None and (stored := stored_parts(source, SPARSE_PARTS)):
        drain(source)
        return dict(stored)
    parts, spool = SparseParts(source, forced or usual), Spool()
    blocks = [[spool.store(column) for column in columns] for columns in parts.columns()]
    result = {
        name: _from_blocks([block[number] for block in blocks], (parts.entries,), dtype)
        for number, (name, dtype) in enumerate(parts.dtypes.items())
    }
    if parts.compressed:
        dtype, pointers = parts.pointers()
        lines = source.shape[source.spec.major or 0]
        result["indptr"] = _from_blocks([spool.store(block) for block in pointers], (lines + 1,), dtype)
    return result


def _from_blocks(blocks: Sequence[Array], shape: Shape, dtype: DType) -> Source:
    return Streamed(Spec("dense", shape, dtype), lambda: (Dense(block[:]) for block in blocks))
