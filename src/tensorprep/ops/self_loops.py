"""`self-loops`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorprep.backend.blocks import coordinates
from tensorprep.backend.casting import exact_scalar
from tensorprep.engine.entries import as_coo
from tensorprep.engine.filters import entries_where, overlaid
from tensorprep.engine.layouts import restored
from tensorprep.engine.runtime import runtime
from tensorprep.engine.sources import Streamed, on_device
from tensorprep.engine.streams import spans
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.spec import Spec, index_dtype
from tensorprep.model.tensors import Array, Coo
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.graph_op import GraphOp, require_square
from tensorprep.ops.base.kinds import NUMBER, choice
from tensorprep.ops.base.op import param


class SelfLoops(GraphOp, ArrayOp):
    """Set or clear the diagonal, keeping the dtype.

    add gives every node exactly one loop, in place of any that it had.
    """

    name = "self-loops"
    example = "adjacency.npz add -o out/adjacency.npz"

    action: str = param(choice("add", "remove"), "What to do.", main=True, positional=True)
    weight: float = param(NUMBER, "The weight of an added loop.", 1)

    def effect(self, bundle: Bundle, key: str) -> Effect:
        return Effect.CHANGES

    def result(self, spec: Spec) -> Spec:
        require_square(spec)
        exact_scalar(self.weight, spec.dtype)
        return spec.but(nnz=None, canonical=False)

    def compute(self, source: Source) -> Source:
        layout = source.spec.layout
        edges = entries_where(source if layout in ("csr", "csc") else as_coo(source), _off_diagonal)
        if self.action == "add":
            loops = Streamed(Spec("coo", source.shape, source.spec.dtype), lambda: self._loops(source))
            edges = overlaid([edges, on_device(loops)])
        return restored(edges, layout)

    def _loops(self, source: Source) -> Iterator[Block]:
        for start, stop in spans(source.shape[0], runtime().block_items):
            nodes = np.arange(start, stop, dtype=index_dtype(*source.shape))
            yield Coo(np.full(len(nodes), exact_scalar(self.weight, source.spec.dtype)), (nodes, nodes), source.shape)


def _off_diagonal(block: Block, rows: Positions) -> Array:
    sources, targets = coordinates(block, rows)
    return sources != targets
