"""`cast`."""

from __future__ import annotations

import numpy as np

from tensorprep.engine.cast import cast
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Source
from tensorprep.model.spec import DType, Spec
from tensorprep.ops.base.array_op import ArrayOp, Effect
from tensorprep.ops.base.kinds import DTYPE, FLAG
from tensorprep.ops.base.op import param


class Cast(ArrayOp):
    """Change the dtype, refusing to change a value.

    A float may round to a narrower float. Overflow, wrap-around, a lost fraction and a changed integer are refused.
    Repeated entries are summed first where the new type would change their sum.
    """

    name = "cast"
    group = "Shape and type"
    example = "images.npz --key labels --dtype uint8 -o out/images.npz"

    dtype: DType = param(DTYPE, "The new type, such as float32.", main=True)
    lossy: bool = param(
        FLAG, "Allow values to change: integers wrap; floats truncate and saturate; NaN gives 0.", False
    )

    def effect(self, bundle: Bundle, key: str) -> Effect:
        dtype = bundle.arrays[key].spec.dtype
        widens = dtype.kind in "iu" and self.dtype.kind in "iu" and np.can_cast(dtype, self.dtype)
        if widens and "_Unsigned" not in bundle.attrs.get(key, {}):
            return Effect.MOVES
        return Effect.CHANGES if self.lossy else Effect.CONVERTS

    def result(self, spec: Spec) -> Spec:
        spec.require_numbers()
        return spec.but(dtype=self.dtype, nnz=None)

    def compute(self, source: Source) -> Source:
        return cast(source, self.dtype, lossy=self.lossy)
