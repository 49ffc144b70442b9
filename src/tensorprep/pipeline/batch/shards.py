"""Shares out the shards of one input, so that each worker reads only its own rows."""

from __future__ import annotations

from itertools import pairwise

from tensorprep.engine.runtime import Settings
from tensorprep.io.reading import Reader
from tensorprep.model.source import Access, Source
from tensorprep.ops.shard import Shard
from tensorprep.pipeline.batch.task import Task
from tensorprep.pipeline.runner import runtime_for
from tensorprep.pipeline.steps import Apply, Pipeline, Save
from tensorprep.pipeline.walk import Walk

_RANGES_PER_WORKER = 2
"""More than one, so that a slow or lost worker holds up little."""


def may_share(task: Task) -> bool:
    """Whether `shard` alone makes its parts, and all that it writes are whole files, one for each part."""
    steps = task.pipeline.steps
    makers = [number for number, step in enumerate(steps) if isinstance(step, Apply) and step.op.labels]
    if len(makers) != 1 or getattr(steps[makers[0]], "op", None) is not Shard:
        return False
    return (
        not any(isinstance(step, Save) for step in steps[: makers[0]])
        and all(files.middle and files.key is None for _, files in task.writes)
        and not task.rewrites
    )


def count_shards(pipeline: Pipeline, settings: Settings) -> int:
    """0 if a range of rows cannot be had without computing those before it, as every worker would then do."""
    with runtime_for(pipeline, settings, None).active():
        reader = Reader()
        Walk(pipeline, reader, planning=True).visits()
        visits = Walk(pipeline, reader, planning=False).visits()
    before, sharding = next(pair for pair in pairwise(visits) if getattr(pair[1].step, "op", None) is Shard)
    whole = before.parts[0].bundle.arrays
    cut = [whole[key] for part in sharding.parts[:1] for key in whole if part.bundle.arrays.get(key) is not whole[key]]
    largest = max(cut, key=_size, default=None)
    return len(sharding.parts) if largest and largest.access > Access.STREAM and largest.spec.major == 0 else 0


def _size(source: Source) -> int:
    """As if dense, where the number of entries is not known."""
    return source.spec.nbytes or (source.spec.cells or 0) * source.spec.dtype.itemsize


def ranges(shards: int, workers: int) -> list[range]:
    count = min(shards, workers * _RANGES_PER_WORKER)
    return [range(start, stop) for start, stop in pairwise(shards * i // count for i in range(count + 1))]
