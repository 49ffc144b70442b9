"""Runs a pipeline: checks it, builds its lazy arrays, and then writes its outputs in order."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from tensorprep.engine.reporting import Reporter
from tensorprep.engine.runtime import Runtime, Settings, runtime
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader, identity
from tensorprep.io.writing import write_all
from tensorprep.model.wording import counted, listed
from tensorprep.pipeline import patterns
from tensorprep.pipeline.steps import Apply, Pipeline, Save
from tensorprep.pipeline.walk import Visit, Walk
from tensorprep.pipeline.workload import choose_device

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
        visits: list[Visit] = []
        for segment in Walk(pipeline, reader, planning=False).segments():
            for visit in segment:
                with visit.stage.active():
                    _carry_out(visit)
            visits += segment
        written = [address for visit in visits for address, _ in visit.outputs]
        if seek_leftovers:
            ours = {*reader.known, *(identity(address.path) for address in written)}
            for visit in visits:
                if isinstance(visit.step, Save) and patterns.fields(visit.step.pattern):
                    labels = [part.labels for part in visit.parts]
                    paths = patterns.leftovers(visit.step.pattern, pipeline.folder, labels, ours)
                    deal_with_leftovers(paths, runtime().note, clean=settings.clean)
        _report(visits)
    return written


def _carry_out(visit: Visit) -> None:
    for op, parts in visit.ops:
        for part in parts:
            op.verify(part.bundle)
    if isinstance(visit.step, Save):
        if visit.outputs:
            write_all(visit.outputs, visit.step.options)
        else:
            runtime().note("there are no parts, so nothing is written.")


def deal_with_leftovers(paths: Sequence[str], note: Callable[[str], None], *, clean: bool) -> None:
    if paths and clean:
        for path in paths:
            with suppress(FileNotFoundError):
                os.unlink(path)
        note(f"removed {counted(len(paths), 'older file')}: {listed(paths, 4)}.")
    elif paths:
        note(f"not from this run, but named like its outputs: {listed(paths, 4)}. --clean removes such files.")


def _report(visits: Sequence[Visit]) -> None:
    reporter = runtime().reporter
    for visit in visits:
        step = visit.step
        name = step.op.name if isinstance(step, Apply) else type(step).__name__.lower()
        device = runtime().device.name if isinstance(step, Apply) else "cpu"
        reporter.detail(f"{step.label or name}: {max(visit.stage.seconds, 0):.3f} s on {device}")
        summary = visit.ops[0][0].summary(visit.parts) if visit.ops else None
        if summary is not None:
            reporter.result(summary)
