"""What the reader remembers of a store, so that a rewrite can follow suit."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.resources.abc import Traversable
from typing import Literal, NamedTuple

from tensorprep.io.tree.encoding import TreeEncoding

Version = Literal[2, 3]


class OtherFile(NamedTuple):
    """A file or folder within a store that is no part of Zarr. It can be copied into any store."""

    path: Traversable


@dataclass(frozen=True)
class ZarrEncoding(TreeEncoding):
    version: Version = 3
    is_group: bool = False
    """Whether the root is a group, and not a bare array."""
    is_sharded: bool = False
    is_consolidated: bool = False
    has_bare_nan: bool = False
    """Whether its metadata has NaN or Infinity as Python writes them. That is not JSON, but its readers expect it."""
