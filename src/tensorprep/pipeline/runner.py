"""Runs a pipeline: checks all of it, builds its lazy arrays, and then writes its outputs in order."""

from __future__ import annotations

import os
from collections.abc import Sequence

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


def runtime_for(pipeline: Pipeline, settings: Settings, reporter: Reporter | None) -> Runtime:
    return Runtime(settings._replace(device=settings.device or pipeline.device), reporter)


def run_pipeline(pipeline: Pipeline, settings: Settings, reporter: Reporter | None = None) -> list[Address]:
    """Returns what it wrote."""
    with runtime_for(pipeline, settings, reporter).active():
        reader = Reader()
        choose_device(Walk(pipeline, reader, planning=True).visits())
        visits = Walk(pipeline, reader, planning=False).visits()
        written = [address for visit in visits for address, _ in visit.outputs]
        for visit in visits:
            with visit.stage.active():
                _carry_out(visit)
                if isinstance(visit.step, Save) and patterns.fields(visit.step.pattern) and pipeline.only_parts is None:
                    ours = {*reader.known, *(identity(address.path) for address in written)}
                    labels = [part.labels for part in visit.parts]
                    deal_with_leftovers(patterns.leftovers(visit.step.pattern, pipeline.folder, labels, ours))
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


def deal_with_leftovers(paths: Sequence[str]) -> None:
    if paths and runtime().settings.clean:
        for path in paths:
            os.unlink(path)
        runtime().note(f"removed {counted(len(paths), 'older file')}: {listed(paths, 4)}.")
    elif paths:
        runtime().note(
            f"not from this run, but named like its outputs: {listed(paths, 4)}. --clean removes such files."
        )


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
