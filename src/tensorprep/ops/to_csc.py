"""`to-csc`."""

from tensorprep.ops.base.layout_op import SparseLayoutOp


class ToCsc(SparseLayoutOp):
    """Store a matrix as compressed columns, with sorted indices.

    Zeros in dense or row-sparse input are not entries.
    """

    name = "to-csc"
    example = "ratings.npz --duplicates last -o out/ratings.npz"
    layout = "csc"
