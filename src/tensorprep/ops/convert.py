"""`convert`."""

from __future__ import annotations

from tensorprep.model.bundle import Bundle
from tensorprep.ops.base.op import BundleOp


class Convert(BundleOp):
    """Copy arrays into another kind of file.

    Layouts and dtypes stay, except that BSR becomes CSR and DIA becomes COO.
    """

    name = "convert"
    group = "Files"
    example = "graph.npz -o out/graph.h5 --compress fast"

    def infer(self, bundle: Bundle) -> Bundle:
        return bundle
