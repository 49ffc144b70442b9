"""`to-row-sparse`."""

from tensorprep.ops.base.layout_op import SparseLayoutOp


class ToRowSparse(SparseLayoutOp):
    """Store only the rows that hold a value other than zero.

    Works at any rank. Each stored row is dense.
    """

    name = "to-row-sparse"
    example = "ratings.npz -o out/ratings.npz"
    layout = "row_sparse"
