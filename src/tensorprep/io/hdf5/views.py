"""Arrays that are shown otherwise than they are stored, and the ways from one form to the other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.basic import Mapped, Streamed, drain, from_array, load_values
from tensorprep.engine.sources.parts import SparseParts
from tensorprep.engine.sources.stored import StoredSparse
from tensorprep.model.dtypes import TEXT, DType, is_bytes, is_str
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.spec import Shape, Spec
from tensorprep.model.tensors import Array, Dense
from tensorprep.model.text import decode_if_bytes, encode_text


class View(Source):
    """While no op has replaced it, its dialect writes the `stored` arrays back as they were."""

    def __init__(self, shown: Source, stored: Mapping[str, Source], dialect: str) -> None:
        self.spec, self.access = shown.spec, shown.access
        self._shown, self.stored, self.dialect = shown, stored, dialect

    def blocks(self) -> Iterator[Block]:
        return self._shown.blocks()

    def blocks_at(self, positions: Positions) -> Iterator[Block]:
        return self._shown.blocks_at(positions)

    def flat(self) -> Source | None:
        return self._shown.flat()


def stored_form(source: Source, dialect: str) -> Mapping[str, Source]:
    """What an untouched array of this dialect was read from. Otherwise nothing."""
    return source.stored if isinstance(source, View) and source.dialect == dialect else {}


def map_on_host(source: Source, dtype: DType, function: Callable[[Array], Array]) -> Source:
    """`function` of each block's values, on the host."""
    spec = source.spec.replace(dtype=dtype)
    growth = spec.itemsize / source.spec.itemsize
    return Mapped(source, spec, lambda block, _: _applied(function, block), growth=growth, elementwise=True)


def _applied(function: Callable[[Array], Array], block: Block) -> Block:
    block = block.map_arrays(to_host)
    return block.with_data(np.asarray(function(block.data)))


def decode_text(source: Source) -> Source:
    """Bytes become text. Other arrays stay as they are."""
    return map_on_host(source, TEXT, decode_if_bytes) if is_bytes(source.spec.dtype) else source


def to_fixed_bytes(source: Source) -> Source:
    """Text becomes bytes of one width. Other arrays stay as they are."""
    if not is_str(source.spec.dtype):
        return source
    return from_array(np.array(encode_text(load_values(source)), bytes).reshape(source.shape))


def dense_parts(source: Source, forced: DType | None, usual: DType | None = None) -> dict[str, Source]:
    """A sparse array's parts, as `engine.parts` names them. Indices that are made anew get the `usual` dtype."""
    if isinstance(source, StoredSparse) and forced is None:
        drain(source)
        return dict(source.parts)
    parts, spool = SparseParts(source, forced or usual), Spool()
    pieces = [[spool.store(column) for column in columns] for columns in parts.columns()]
    result = {
        name: _joined([piece[number] for piece in pieces], (parts.entries,), dtype)
        for number, (name, dtype) in enumerate(parts.dtypes.items())
    }
    if parts.compressed:
        dtype, pointers = parts.pointers()
        lines = source.shape[source.spec.major or 0]
        result["indptr"] = _joined([spool.store(piece) for piece in pointers], (lines + 1,), dtype)
    return result


def _joined(pieces: Sequence[Array], shape: Shape, dtype: DType) -> Source:
    return Streamed(Spec("dense", shape, dtype), lambda: (Dense(piece[:]) for piece in pieces))
