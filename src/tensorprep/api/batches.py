"""One epoch of a dataset, for a loop or for PyTorch's `DataLoader`."""

from __future__ import annotations

import mmap
import os
import sys
import weakref
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tensorprep.api.values import Value
from tensorprep.engine.epochs import BatchSpans, Mixing
from tensorprep.model.errors import UsageError, error_context
from tensorprep.ops.base.kinds import COUNT, SEED, integer

if TYPE_CHECKING:
    from tensorprep.api.dataset import Dataset

_TORCH_DATA = "torch.utils.data"
_NUMBER_BYTES = 8
_KINDS = {"size": COUNT, "seed": SEED, "epoch": SEED, "start": integer(0), "run": COUNT, "window": COUNT}


class Batches:
    """The batches of `Dataset.batches`. They can be counted, indexed, pickled and looped over again.

    In a worker of a `DataLoader`, a loop takes only that worker's turns. So the loader gives each batch once, in the
    same order for any number of workers.
    """

    def __init__(
        self, data: Dataset, length: int, shard: tuple[int, int], drop_last: bool, given: Mapping[str, Any]
    ) -> None:
        values: dict[str, Any] = {}
        for name, value in given.items():
            with error_context(f"`{name}`"):
                values[name] = None if value is None and name in ("seed", "epoch") else _KINDS[name].read(value)
        size, seed, epoch, start, run, window = (values[name] for name in _KINDS)
        self._data, self._window = data, window
        self._seed, self._run, self._epoch = seed, run, _SharedNumber(epoch or 0)
        self._spans = BatchSpans(length, size, *_read_shard(shard), drop_last=drop_last)
        if start > len(self._spans):
            raise UsageError(f"`start` is {start:,}, but the epoch has {len(self._spans):,} batches.")
        self._start, self._resumed = start, _SharedNumber(epoch or 0)
        self._is_resumed_known = _SharedNumber(epoch is not None)
        """Without `epoch`, `start` belongs to the first one that is set, or that a loop has finished."""
        if torch_data := sys.modules.get(_TORCH_DATA):  # or the loader would ask for one batch at a time
            torch_data.IterableDataset.register(Batches)

    def set_epoch(self, epoch: int) -> None:
        """Make later loops give this epoch, also in a loader's persistent workers. `start` holds for one epoch only."""
        with error_context("`epoch`"):
            self._epoch.set(SEED.read(epoch))
        if not self._is_resumed_known.get():
            self._resumed.set(self._epoch.get())
            self._is_resumed_known.set(True)

    @property
    def _numbers(self) -> range:
        return range(self._start if self._epoch.get() == self._resumed.get() else 0, len(self._spans))

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[dict[str, Value]]:
        worker = sys.modules[_TORCH_DATA].get_worker_info() if _TORCH_DATA in sys.modules else None
        return self._stream(self._numbers[worker.id :: worker.num_workers] if worker else self._numbers)

    def __getitem__(self, number: int) -> dict[str, Value]:
        (batch,) = self._stream(range(own := self._numbers[number], own + 1))
        return batch

    def _stream(self, numbers: range) -> Iterator[dict[str, Value]]:
        mixing = None if self._seed is None else Mixing(self._seed, self._epoch.get(), self._run, self._window)
        return self._noting_end(self._data.stream(mixing, map(self._spans.__getitem__, numbers), self._window), numbers)

    def _noting_end(self, batches: Iterator[dict[str, Value]], numbers: range) -> Iterator[dict[str, Value]]:
        yield from batches
        if not self._numbers or self._numbers[-1] in numbers:
            self._is_resumed_known.set(True)


class _SharedNumber:
    """A number that reaches the processes which were forked or spawned with it. Any other copy is on its own."""

    def __init__(self, value: int) -> None:
        self._maps = [mmap.mmap(-1, _NUMBER_BYTES)]
        self._descriptor: int | None = None
        """Memory that a spawned process can share takes a file, so that is made only when needed."""
        self.set(value)

    def get(self) -> int:
        return int.from_bytes(self._maps[0])

    def set(self, value: int) -> None:
        for each in self._maps:
            each[:] = value.to_bytes(_NUMBER_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        import tempfile
        from multiprocessing import context, reduction

        if context.get_spawning_popen() is None:
            return _SharedNumber, (self.get(),)
        if self._descriptor is None:
            with tempfile.TemporaryFile(buffering=0) as file:
                file.write(self._maps[0])
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
            self._maps.append(mmap.mmap(self._descriptor, _NUMBER_BYTES))
        return _SharedNumber, (0,), reduction.DupFd(self._descriptor)

    def __setstate__(self, inherited: Any) -> None:
        self._maps = [mmap.mmap(inherited.detach(), _NUMBER_BYTES)]


def _read_shard(shard: object) -> tuple[int, int]:
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise UsageError(f"`shard` is a rank and the number of ranks, such as (0, 4), not {shard!r}.")
    with error_context("`shard`"):
        rank, world = integer(0).read(shard[0]), COUNT.read(shard[1])
    if rank >= world:
        raise UsageError(f"`shard` names rank {rank}, but a world of {world} has the ranks 0 to {world - 1}.")
    return rank, world
