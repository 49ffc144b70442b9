"""`drop`."""

from __future__ import annotations

from tensorprep.model.bundle import Bundle
from tensorprep.ops.base.kinds import KEY
from tensorprep.ops.base.op import BundleOp, param


class Drop(BundleOp):
    """Leave out the named arrays, or members that cannot be read."""

    name = "drop"
    group = "Files"
    example = "graph.npz edges -o out/nodes.npz"

    keys: tuple[str, ...] = param(KEY, "Keys, groups or globs.", main=True, positional=True, repeated=True)

    def infer(self, bundle: Bundle) -> Bundle:
        named = bundle.members_matching(self.keys)
        return bundle.only(lambda key: key not in named)
