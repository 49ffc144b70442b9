"""`to-dense`."""

from tensorprep.ops.base.layout_op import LayoutOp


class ToDense(LayoutOp):
    """Store every value, zeros included.

    Works at any rank, a block of rows at a time.
    """

    name = "to-dense"
    example = "ratings.npz -o out/ratings.npy"
    layout = "dense"
