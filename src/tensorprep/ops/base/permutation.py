"""The one source of random order."""

from __future__ import annotations

import numpy as np

from tensorprep.engine.runtime import runtime
from tensorprep.model.tensors import Array


def permutation(length: int, seed: int) -> Array:
    """NumPy has frozen `RandomState`, so a seed gives the same order in every release. `Generator` may change."""
    runtime().reserve(8 * length, f"a permutation of {length:,} positions")
    return np.random.RandomState(seed).permutation(length).astype(np.int64, copy=False)
