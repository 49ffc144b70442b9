"""The sort executor: a stable sort of (key, value) pairs of any number.

Each block is split by the high bits of its keys and kept, in memory or on disk. Each bucket is then
gathered from all blocks and sorted in cache. A bucket that is too large goes through the same again. What fits
the cache, or a GPU's memory, is sorted at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

from tensorprep.backend import sorting
from tensorprep.backend.arrays import on_host
from tensorprep.backend.buckets import Buckets, Pairs, join_runs
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.runtime.context import budget, device_map, runtime
from tensorprep.engine.runtime.spool import Spool
from tensorprep.engine.sources.streams import balanced_cuts, row_memory
from tensorprep.model.tensors import Array

T = TypeVar("T")
Supplier = Callable[[], Pairs]
"""Makes a block of keys and values, on whichever thread will use it."""

_MIN_BUCKETS, _MAX_BUCKETS = 4, 2048
_MIN_BUCKET_ITEMS = 256
"""In one block, buckets smaller than this cost more to track than to move."""


class Keys(NamedTuple):
    low: int
    high: int
    """All keys lie in `range(low, high)`."""
    group_bits: int = 0
    """Keys that differ only in this many low bits come out in the same block."""
    parts_ties: bool = False
    """Whether even equal keys may come out in several blocks, where they are too many for one."""


def map_buckets(
    sort: Callable[[Buckets], T], suppliers: Iterable[Supplier], keys: Keys, count: int | None
) -> Iterator[T]:
    """Yield `sort` of the pairs in each ascending range of keys. `count` is the number of pairs, if known."""
    return device_map(lambda gather: sort(gather()), _bucket_readers(iter(suppliers), keys, count))


def _bucket_readers(suppliers: Iterator[Supplier], keys: Keys, count: int | None) -> Iterator[Callable[[], Buckets]]:
    """Yield a function for each ascending range of keys that gathers its pairs, which are few enough to sort."""
    if runtime().device.gpu:
        suppliers, are_few = _look_ahead(suppliers, count)
    else:
        are_few = count is not None and count <= budget().cache_items
    if are_few:
        few = [sorting.one_bucket(supplier()) for supplier in suppliers]
        yield from [partial(join_runs, few)] if few else []
        return
    shift = _bucket_shift(keys, count)
    spool, buckets = Spool(), ((keys.high - keys.low - 1) >> shift) + 1

    def distribute(supplier: Supplier) -> Buckets:
        run = sorting.partition(supplier(), keys.low, shift, buckets)
        return run._replace(columns=tuple([spool.store(array)] for (array,) in run.columns))

    parts = list(device_map(distribute, suppliers))
    if not parts:
        return
    runs = join_runs(parts)
    del parts
    offsets, pair_bytes = runs.offsets.sum(axis=1), 8 + runs.dtype.itemsize
    with runtime().reporter.progress("sorting", int(offsets[-1]) * pair_bytes) as advance:
        for first, last in pairwise(balanced_cuts(offsets, budget().block_items // 2)):
            size = int(offsets[last] - offsets[first])
            if size > budget().bucket_items and shift > keys.group_bits:
                narrower = keys._replace(low=keys.low + (first << shift), high=keys.low + (last << shift))
                yield from _bucket_readers(_resupply_buckets(runs, first, last), narrower, size)
            elif size > budget().bucket_items and keys.parts_ties:
                yield from (partial(runs.slice, first, last, some) for some in _group_runs(runs, first, last))
            elif size:
                budget().require(row_memory(size, runs.dtype), f"a row or position with {size:,} entries")
                yield partial(runs.slice, first, last)
            advance(size * pair_bytes)


def _look_ahead(suppliers: Iterator[Supplier], count: int | None) -> tuple[Iterator[Supplier], bool]:
    """Return the same pairs, and whether they are few enough to sort at once where they lie."""
    seen: list[Supplier] = []
    total = 0
    for supplier in suppliers:
        pairs = supplier()
        seen.append(partial(Pairs, *pairs))
        total += len(pairs.values)
        if max(total, count or 0) > (budget().cache_items if on_host(pairs.values) else budget().gpu_sort_items):
            return chain(iter(seen), suppliers), False
    return iter(seen), True


def _bucket_shift(keys: Keys, count: int | None) -> int:
    """Return how many low bits vary within a bucket, so that one of average size fits the cache three times."""
    most = min(_MAX_BUCKETS, max(_MIN_BUCKETS, budget().block_items // _MIN_BUCKET_ITEMS))
    if count is not None:
        most = min(most, max(_MIN_BUCKETS, 4 * count // budget().cache_items))
    return max(keys.group_bits, sorting.bits_for(-((keys.low - keys.high) // most)))


def _resupply_buckets(runs: Buckets, first: int, last: int) -> Iterator[Supplier]:
    def block(some: Array) -> Pairs:
        keys, values = runs.slice(first, last, some).keys_and_values()
        return Pairs([keys], [sorting.KEY_BITS], values)

    return (partial(block, some) for some in _group_runs(runs, first, last))


def _group_runs(runs: Buckets, first: int, last: int) -> Iterator[Array]:
    """Yield the numbers of the runs that hold these buckets, a block's worth at a time."""
    sizes = runs.offsets[last] - runs.offsets[first]
    holding = sizes.nonzero()[0]
    cuts = balanced_cuts(offsets_from_counts(sizes[holding]), budget().block_items)
    return (holding[start:stop] for start, stop in pairwise(cuts))
