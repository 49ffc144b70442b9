"""`to-csr`."""

from tensorprep.ops.base.layout_op import SparseLayoutOp


class ToCsr(SparseLayoutOp):
    """Store a matrix as compressed rows, with sorted indices.

    Zeros in dense or row-sparse input are not entries.
    """

    name = "to-csr"
    example = "ratings.npz -o out/ratings.npz"
    layout = "csr"
