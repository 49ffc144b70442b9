"""Arrays that are shown otherwise than they are stored, and the ways from one form to the other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.engine.parts import Parts
from tensorprep.engine.sources import Mapped, Streamed, drain, held, load_values
from tensorprep.engine.spool import Spool
from tensorprep.engine.stored import StoredSparse
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.spec import TEXT, DType, Shape, Spec
from tensorprep.model.tensors import Array, Dense


class View(Source):
    """While no op has replaced it, its dialect writes the `stored` arrays back as they were."""

    def __init__(self, shown: Source, stored: Mapping[str, Source], dialect: str) -> None:
        self.spec, self.access = shown.spec, shown.access
        self._shown, self.stored, self.dialect = shown, stored, dialect

    def blocks(self) -> Iterator[Block]:
        return self._shown.blocks()

    def pick(self, positions: Positions) -> Iterator[Block]:
        return self._shown.pick(positions)


def stored_form(source: Source, dialect: str) -> Mapping[str, Source]:
    """What an untouched array of this dialect was read from. Otherwise nothing."""
    return source.stored if isinstance(source, View) and source.dialect == dialect else {}


def converted(source: Source, dtype: DType, function: Callable[[Array], Array]) -> Source:
    """`function` of each block's values, on the host."""
    spec = source.spec.but(dtype=dtype)
    growth = spec.itemsize / source.spec.itemsize
    return Mapped(source, spec, lambda block, _: _applied(function, block), growth=growth)


def _applied(function: Callable[[Array], Array], block: Block) -> Block:
    block = block.map_arrays(to_host)
    return block.with_data(np.asarray(function(block.data)))


def decoded(values: Array) -> Array:
    return np.strings.decode(values, "utf-8", "surrogateescape") if values.dtype.kind == "S" else values


def as_text(source: Source) -> Source:
    """Bytes become text. Other arrays stay as they are."""
    return converted(source, TEXT, decoded) if source.spec.dtype.kind == "S" else source


def as_bytes(source: Source) -> Source:
    """Text becomes bytes of one width. Other arrays stay as they are."""
    if source.spec.dtype.kind != "U":
        return source
    return held(np.strings.encode(load_values(source).astype(str), "utf-8", "surrogateescape"))


def dense_parts(source: Source, forced: DType | None, usual: DType | None = None) -> dict[str, Source]:
    """A sparse array's parts, as `engine.parts` names them. Indices that are made anew get the `usual` dtype."""
    if isinstance(source, StoredSparse) and forced is None:
        drain(source)
        return dict(source.parts)
    parts, spool = Parts(source, forced or usual), Spool()
    pieces = [[spool.keep(column) for column in columns] for columns in parts.columns()]
    result = {
        name: _joined([piece[number] for piece in pieces], (parts.entries,), dtype)
        for number, (name, dtype) in enumerate(parts.dtypes.items())
    }
    if parts.compressed:
        dtype, pointers = parts.pointers()
        lines = source.shape[source.spec.major or 0]
        result["indptr"] = _joined([spool.keep(piece) for piece in pointers], (lines + 1,), dtype)
    return result


def _joined(pieces: Sequence[Array], shape: Shape, dtype: DType) -> Source:
    return Streamed(Spec("dense", shape, dtype), lambda: (Dense(piece[:]) for piece in pieces))
