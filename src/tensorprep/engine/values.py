"""New values for an array's stored positions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorprep.backend.arrays import module_of
from tensorprep.engine.sources import Mapped
from tensorprep.model.errors import DataError
from tensorprep.model.source import Block, Positions, Source
from tensorprep.model.spec import DType
from tensorprep.model.tensors import Array


def revalued(source: Source, dtype: DType, values: Callable[[Block, Positions], Array]) -> Source:
    """`values` of each block, rounded to `dtype`. A finite value that would become infinite is refused."""

    def change(block: Block, rows: Positions) -> Block:
        xp = module_of(block.data)
        with np.errstate(all="ignore"):
            result = xp.asarray(values(block, rows)).astype(dtype, copy=False)
        if (
            dtype.kind in "fc"
            and bool(xp.isinf(result).any())
            and bool((xp.isinf(result) & xp.isfinite(block.data)).any())
        ):
            raise DataError(f"a result is too large for {dtype}. Cast to a wider type first.")
        return block.with_data(result)

    return Mapped(source, source.spec.but(dtype=dtype), change)
