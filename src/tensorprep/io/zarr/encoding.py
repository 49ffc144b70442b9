"""What the reader remembers of a store, so that a rewrite can follow suit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tensorprep.io.tree.encoding import TreeEncoding

Version = Literal[2, 3]


@dataclass(frozen=True)
class ZarrEncoding(TreeEncoding):
    version: Version = 3
    is_group: bool = False
    """Whether the root is a group, and not a bare array."""
    is_sharded: bool = False
    is_consolidated: bool = False
