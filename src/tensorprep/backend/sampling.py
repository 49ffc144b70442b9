"""Random draws on the host. Each is a hash of its stream and its number, so no block or library version changes it."""

from __future__ import annotations

import numpy as np

from tensorprep.backend.sorting import stable_order
from tensorprep.model.tensors import Array

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def random_bits(seeds: Array, numbers: Array) -> Array:
    """Return output `numbers` of the SplitMix64 generators with these uint64 seeds. The two arrays broadcast."""
    bits = seeds + (numbers.astype(np.uint64) + 1) * _INCREMENT
    bits ^= bits >> 30
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> 27
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    return bits


def random_below(seeds: Array, numbers: Array, bounds: Array) -> Array:
    """Return a uniform int64 in `range(bound)` for each of `random_bits`."""
    bits, bounds = random_bits(seeds, numbers), bounds.astype(np.uint64)
    values = bits % bounds
    # The last multiple of a bound has only some remainders within 64 bits, so a draw that falls there is made again.
    while (again := bits - values > -bounds).any():
        bits = np.where(again, random_bits(bits, numbers), bits)
        values = bits % bounds
    return values.view(np.int64)


def sample_ranges(seeds: Array, offsets: Array, count: int) -> Array:
    """Return, as a row for each range between two `offsets`, `count` distinct numbers from it in random order.

    These are the first steps of a Fisher-Yates shuffle, in which step `i` swaps place `i` with a place from `i` on.
    A step draws the number of that place, unless an earlier step has put another there, so only those are traced.
    """
    steps, starts = np.arange(count), offsets[:-1, None]
    places = random_below(seeds[:, None], steps, offsets[1:, None] - starts - steps) + steps
    drawn = (places + starts).ravel()
    order = stable_order(drawn)
    ties = np.flatnonzero(np.diff(drawn[order]) == 0)
    # For each step, the last one that swapped with its own place, or itself if none did.
    fillers, early = np.arange(len(drawn)), np.flatnonzero(places < count)
    fillers[early - early % count + places.ravel()[early]] = early
    origins = order[ties]
    while not np.array_equal(earlier := fillers[origins], origins):
        origins = earlier
    drawn[order[ties + 1]] = offsets[origins // count] + origins % count
    return drawn.reshape(-1, count)
