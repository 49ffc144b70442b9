"""NumPy's containers: `.npy` streams, and the zip of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorprep.model.bundle import Encoding


@dataclass(frozen=True, eq=False, repr=False)
class NpzEncoding(Encoding):
    is_array: bool = False
    """Whether its lone sparse array is marked as one of SciPy's arrays, and not its matrices."""
    separators: Mapping[str, str] = field(default_factory=dict)
    """What stands between the key of each sparse array and the names of its parts."""
