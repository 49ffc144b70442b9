"""What the HDF5 reader remembers of a file, for the HDF5 writer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from tensorprep.io.hdf5.nodes import ObjectId
from tensorprep.io.tree.conventions import SoftLink
from tensorprep.io.tree.encoding import TreeEncoding


class GroupAlias(NamedTuple):
    """A second hard link to a group."""

    path: str


@dataclass(frozen=True, eq=False, repr=False)
class Hdf5Encoding(TreeEncoding):
    keys: Mapping[ObjectId, str] = field(default_factory=dict)
    """The first key of each dataset and group, so that a reference can be redirected to whatever has that key now."""
    aliases: Mapping[str, GroupAlias | SoftLink] = field(default_factory=dict)
    """The links that are listed as their targets, so that an op can change one name and not the other."""
    track_order: bool = False
    """Whether groups keep their members in the order of creation."""

    def within(self, path: str) -> Self:
        return super().within(path).replace(aliases={})
