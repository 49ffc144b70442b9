"""The order of the rows in an epoch, and its division among ranks and batches. Neither depends on the budget."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorprep.engine.runtime.context import budget
from tensorprep.model.errors import UsageError
from tensorprep.model.source import Positions, Span
from tensorprep.model.tensors import Array
from tensorprep.model.wording import format_count


class Mixing(NamedTuple):
    """How an epoch is shuffled: runs of consecutive rows come in a random order, and each window is shuffled."""

    seed: int
    epoch: int
    run: int
    window: int


class Epoch:
    """The row at each place. Any places can be looked up without those before them.

    NumPy has frozen `RandomState`, so a seed gives the same order in every release.
    """

    def __init__(self, length: int, mixing: Mixing) -> None:
        self.length, self.mixing = length, mixing
        runs = length // mixing.run
        budget().require(8 * runs, f"the order of {runs:,} runs of rows")
        random = np.random.RandomState(mixing[:2])
        self._offset = int(random.randint(max(length, 1), dtype=np.int64))  # so that each epoch has other runs
        self._runs = np.arange(runs + 1)
        random.shuffle(self._runs[:-1])  # the last may be short, and so stays last
        self._window_rows = lru_cache(1)(self._shuffle_window)

    def rows(self, start: int, stop: int) -> Positions:
        first, last = self._window_at(start), self._window_at(stop - 1)
        skipped = first * self.mixing.window
        return np.concatenate(list(map(self._window_rows, range(first, last + 1))))[start - skipped : stop - skipped]

    def _window_at(self, place: int) -> int:
        """The last window takes the rest too, as a short one would be poorly mixed."""
        return max(0, min(place // self.mixing.window, self.length // self.mixing.window - 1))

    def _shuffle_window(self, number: int) -> Array:
        seed, epoch, run, window = self.mixing
        start = number * window
        stop = self.length if number == self._window_at(self.length) else start + window
        places = start + np.random.RandomState([seed, epoch, number]).permutation(stop - start)
        return (self._runs[places // run] * run + places % run + self._offset) % self.length


class BatchSpans(Sequence[Span]):
    """The places in an epoch of one rank's batches. Each rank has consecutive places, and equally many batches."""

    def __init__(self, length: int, size: int, rank: int, world: int, *, drop_last: bool) -> None:
        self._first, self._end, self._size = rank * length // world, (rank + 1) * length // world, size
        fewest, most = length // world, -(-length // world)
        self._count = fewest // size if drop_last else -(-most // size)
        if self._count > fewest:
            raise UsageError(
                f"{format_count(length, 'row')} cannot give {world} ranks equally many batches of up to {size}.",
                hint="Pass drop_last=True, or a larger size.",
            )

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Span:  # type: ignore[override]
        number = range(self._count)[number]
        return self._bound(number), self._bound(number + 1)

    def _bound(self, number: int) -> int:
        """A rank that is one row short leaves a row for its last batch, rather than have that empty."""
        return min(self._first + number * self._size, self._end - (self._count - number))
