"""How much data a planned pipeline works on, which decides `--device auto`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from tensorprep.engine.runtime import runtime
from tensorprep.model.bundle import Part
from tensorprep.model.spec import Spec
from tensorprep.pipeline.walk import Visit


def choose_device(planned: Sequence[Visit]) -> None:
    if runtime().settings.device == "auto":
        steps = (_bytes_through(before.parts, after.parts) for before, after in pairwise(planned))
        runtime().choose_device(max(steps, default=0), max(visit.memory for visit in planned))


def _bytes_through(before: Sequence[Part], after: Sequence[Part]) -> int:
    """What a step takes in, or gives if that is known to be less: a small slice reads little of its input."""
    taken = sum(spec.nbytes or 0 for spec in _only_in(before, after))
    given = [spec.nbytes for spec in _only_in(after, before)]
    return taken if None in given else min(taken, sum(size or 0 for size in given))


def _only_in(parts: Sequence[Part], others: Sequence[Part]) -> list[Spec]:
    carried = {source for part in others for source in part.bundle.arrays.values()}
    sources = {source for part in parts for source in part.bundle.arrays.values()}
    return [source.spec for source in sources - carried if source.spec.numeric]
