"""Runs a pipeline: checks it, builds its lazy arrays, and then writes its outputs in order."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from tensorprep.engine.runtime.context import Runtime, Settings, note, runtime
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader, real_path
from tensorprep.io.storage.atomic import remove_output
from tensorprep.io.writing import write_all
from tensorprep.model.bundle import Bundle
from tensorprep.model.source import Source
from tensorprep.model.wording import format_count, format_list
from tensorprep.ops.base.op import Op
from tensorprep.pipeline import patterns
from tensorprep.pipeline.builder import StepBuilder, StepResult
from tensorprep.pipeline.memory import MemoryEstimate, changed_arrays, needs_sort
from tensorprep.pipeline.steps import Apply, Pipeline, Save

_USUAL_FRAMES, _FRAMES_PER_OP = 1000, 30


def make_runtime(pipeline: Pipeline, settings: Settings, reporter: Reporter | None) -> Runtime:
    """Return a runtime for the pipeline. Each op draws blocks from the one before, so the stack must hold them all."""
    ops = sum(isinstance(step, Apply) for step in pipeline.steps)
    if ops > 1:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _USUAL_FRAMES + ops * _FRAMES_PER_OP))
    return Runtime(settings._replace(device=settings.device or pipeline.device), reporter)


def run_pipeline(
    pipeline: Pipeline, settings: Settings, reporter: Reporter | None = None, *, check_old_parts: bool = True
) -> list[Address]:
    """Run the steps, and return the addresses written.

    A task among others passes `check_old_parts=False`, as it cannot tell an old part from another task's output.
    """
    with make_runtime(pipeline, settings, reporter).active():
        reader = Reader()
        planning_seconds = _plan(pipeline, reader)
        results: list[StepResult] = []
        for segment in StepBuilder(pipeline, reader, planning=False).build_segments():
            for result in segment:
                with result.stage.active():
                    verify_step(result)
                    _write_outputs(result, pipeline.redirects)
            results += segment
        written = [address for result in results for address, _ in result.outputs]
        if check_old_parts:
            in_use = {*reader.known, *(real_path(address.path) for address in written)}
            for result in results:
                _check_for_old_parts(result, pipeline.folder, in_use, clean=settings.clean)
        for result, seconds in zip(results, planning_seconds, strict=False):
            result.stage.seconds += seconds
        _report_steps(results)
    return written


def _plan(pipeline: Pipeline, reader: Reader) -> list[float]:
    """Check the steps and choose the device. Return the seconds that each took, which include parsing text."""
    planned = StepBuilder(pipeline, reader, planning=True).build()
    choose_device(planned)
    return [result.stage.seconds for result in planned]


def verify_step(result: StepResult) -> None:
    """Let the step's op look at the values of its result, as `check` does."""
    for op, parts in result.ops:
        for part in parts:
            op.verify(part.bundle)


def _write_outputs(result: StepResult, redirects: Mapping[str, str]) -> None:
    if not isinstance(result.step, Save):
        return
    if not result.outputs:
        note("there are no parts, so nothing is written.")
        return
    outputs = result.outputs
    if redirects:
        outputs = [(Address(redirects.get(real_path(path), path), key), bundle) for (path, key), bundle in outputs]
    write_all(outputs, result.step.options)


def _check_for_old_parts(result: StepResult, folder: str, in_use: Collection[str], *, clean: bool) -> None:
    if not isinstance(result.step, Save) or not patterns.fields(pattern := result.step.pattern):
        return
    labels = [part.labels for part in result.parts]
    if not labels and patterns.has_open_names(pattern):
        return
    paths = patterns.find_matching_files(pattern, folder, labels, in_use)
    if not any(patterns.has_value_names(pattern, each) for each in labels):
        handle_old_parts(paths, note, clean=clean)
    elif paths:
        note(
            f"not from this run, but named like its outputs: {format_list(paths, 4)}. As a group may have any name, "
            "only run --clean removes old ones, which it knows from its record."
        )


def handle_old_parts(paths: Sequence[str], note: Callable[[str], None], *, clean: bool) -> None:
    """Report, or with `clean` remove, files of an earlier run that fit an output's pattern."""
    if paths and clean:
        for path in paths:
            remove_output(path)
        note(f"removed {format_count(len(paths), 'older file')}: {format_list(paths, 4)}.")
    elif paths:
        note(f"not from this run, but named like its outputs: {format_list(paths, 4)}. --clean removes such files.")


def _report_steps(results: Sequence[StepResult]) -> None:
    reporter = runtime().reporter
    for result in results:
        step = result.step
        name, device = type(step).__name__.lower(), "cpu"
        if isinstance(step, Apply):
            name, device = step.op.name, runtime().device.name
        reporter.detail(f"{step.label or name}: {max(result.stage.seconds, 0):.3f} s on {device}")
        if result.ops and (summary := result.ops[0][0].summary(result.parts)) is not None:
            reporter.result(summary)


def choose_device(planned: Sequence[StepResult]) -> None:
    """Resolve `--device auto` from the sizes in the plan."""
    if runtime().settings.device == "auto":
        work, estimate = 0, MemoryEstimate()
        for before, after in pairwise(planned):
            for part, (op, made) in zip(before.parts, after.ops, strict=False):
                if not made:
                    continue
                inputs = _find_sorted_or_multiplied(op, part.bundle, made[0].bundle)
                work = max([work, *map(estimate.guess_bytes, inputs)])
                estimate.add_op(op, part.bundle, made[0].bundle, held_bytes=0)
        runtime().choose_device(work, max(result.held_bytes for result in planned))


def _find_sorted_or_multiplied(op: Op, before: Bundle, after: Bundle) -> Iterator[Source]:
    """Yield what a step sorts or multiplies. Other work is done sooner than it is uploaded."""
    yield from (operand for operand in op.origins if op.sorts_or_multiplies(operand.spec))
    for key, result in changed_arrays(before, after).items():
        # A result under a new name came from an array that the op reads besides.
        for each in [key] if key in before.arrays else before.arrays.keys() & op.extra_reads(before):
            source = before.arrays[each]
            if needs_sort(source.spec, result.spec) or op.sorts_or_multiplies(source.spec):
                yield source
