"""bfloat16 and FP8 arrays as float32, for whatever computes on their values."""

from __future__ import annotations

from tensorprep.backend.casting import convert
from tensorprep.engine.sources.basic import Mapped
from tensorprep.model.dtypes import FLOAT32, is_narrow_float
from tensorprep.model.source import Positions, Source
from tensorprep.model.tensors import Block


class Widened(Mapped):
    def __init__(self, narrow: Source) -> None:
        self.narrow_dtype = narrow.spec.dtype
        spec = narrow.spec.replace(dtype=FLOAT32)
        super().__init__(narrow, spec, _widen_block, growth=spec.itemsize / narrow.spec.itemsize, elementwise=True)


def _widen_block(block: Block, _: Positions) -> Block:
    return block.with_data(convert(block.data, FLOAT32))


def widen(source: Source) -> Source:
    """Return narrow floats as float32, and any other array as it is."""
    return Widened(source) if is_narrow_float(source.spec.dtype) else source
