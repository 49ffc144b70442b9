"""The numbers from which a text file counts its indices, where the format allows 0 and 1."""

from __future__ import annotations

from dataclasses import dataclass

from tensorprep.model.bundle import Encoding

BASE_VIEWS = {"zero-based": 0, "one-based": 1}
"""The views that read every index from one base."""


@dataclass(frozen=True, eq=False, repr=False)
class IndexBases(Encoding):
    bases: tuple[int, ...] = ()
    """One for each index of an entry."""
    is_stated: bool = False
    """Whether the file or its address says so. If not, an index counts from 1 unless it is 0 somewhere."""
