"""`keep`."""

from __future__ import annotations

from tensorprep.model.bundle import Bundle
from tensorprep.ops.base.kinds import KEY
from tensorprep.ops.base.op import BundleOp, param


class Keep(BundleOp):
    """Keep only the named arrays."""

    name = "keep"
    group = "Files"
    example = "graph.npz features labels -o out/nodes.npz"

    keys: tuple[str, ...] = param(KEY, "Keys, groups or globs.", main=True, positional=True, repeated=True)

    def infer(self, bundle: Bundle) -> Bundle:
        named = bundle.members_matching(self.keys)
        return bundle.only(lambda key: key in named)
