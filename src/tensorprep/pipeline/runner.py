"""Runs a pipeline: checks it, builds its lazy arrays, and then writes its outputs in order."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise

from tensorprep.engine.runtime.context import Runtime, Settings, note, runtime
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader, real_path
from tensorprep.io.writing import write_all
from tensorprep.model.bundle import Part
from tensorprep.model.spec import Spec
from tensorprep.model.wording import format_count, format_list
from tensorprep.pipeline import patterns
from tensorprep.pipeline.steps import Apply, Pipeline, Save
from tensorprep.pipeline.walk import PlannedStep, Walk

_USUAL_FRAMES, _FRAMES_PER_OP = 1000, 30


def runtime_for(pipeline: Pipeline, settings: Settings, reporter: Reporter | None) -> Runtime:
    """A runtime for the pipeline. Each op draws its blocks from the one before, so the stack must hold them all."""
    ops = sum(isinstance(step, Apply) for step in pipeline.steps)
    if ops > 1:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _USUAL_FRAMES + ops * _FRAMES_PER_OP))
    return Runtime(settings._replace(device=settings.device or pipeline.device), reporter)


def run_pipeline(
    pipeline: Pipeline, settings: Settings, reporter: Reporter | None = None, *, seek_leftovers: bool = True
) -> list[Address]:
    """Run the steps, and return the addresses written. One task of many must not judge what is left over."""
    with runtime_for(pipeline, settings, reporter).active():
        reader = Reader()
        choose_device(Walk(pipeline, reader, planning=True).visits())
        visits: list[PlannedStep] = []
        for segment in Walk(pipeline, reader, planning=False).segments():
            for visit in segment:
                with visit.stage.active():
                    _execute_step(visit)
            visits += segment
        written = [address for visit in visits for address, _ in visit.outputs]
        if seek_leftovers:
            ours = {*reader.known, *(real_path(address.path) for address in written)}
            for visit in visits:
                if isinstance(visit.step, Save) and patterns.fields(visit.step.pattern):
                    labels = [part.labels for part in visit.parts]
                    paths = patterns.find_matching_files(visit.step.pattern, pipeline.folder, labels, ours)
                    deal_with_leftovers(paths, note, clean=settings.clean)
        _report(visits)
    return written


def _execute_step(visit: PlannedStep) -> None:
    for op, parts in visit.ops:
        for part in parts:
            op.verify(part.bundle)
    if isinstance(visit.step, Save):
        if visit.outputs:
            write_all(visit.outputs, visit.step.options)
        else:
            note("there are no parts, so nothing is written.")


def deal_with_leftovers(paths: Sequence[str], note: Callable[[str], None], *, clean: bool) -> None:
    if paths and clean:
        for path in paths:
            with suppress(FileNotFoundError):
                os.unlink(path)
        note(f"removed {format_count(len(paths), 'older file')}: {format_list(paths, 4)}.")
    elif paths:
        note(f"not from this run, but named like its outputs: {format_list(paths, 4)}. --clean removes such files.")


def _report(visits: Sequence[PlannedStep]) -> None:
    reporter = runtime().reporter
    for visit in visits:
        step = visit.step
        name = step.op.name if isinstance(step, Apply) else type(step).__name__.lower()
        device = runtime().device.name if isinstance(step, Apply) else "cpu"
        reporter.detail(f"{step.label or name}: {max(visit.stage.seconds, 0):.3f} s on {device}")
        summary = visit.ops[0][0].summary(visit.parts) if visit.ops else None
        if summary is not None:
            reporter.result(summary)


def choose_device(planned: Sequence[PlannedStep]) -> None:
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
