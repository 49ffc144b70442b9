"""Runs a pipeline: checks it, builds its lazy arrays, and then writes its outputs in order."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tensorprep.engine.runtime.context import Runtime, Settings, note, runtime
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.engine.runtime.threads import Stopped, stopping
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.io.storage.paths import real_path
from tensorprep.io.writing import write_all
from tensorprep.model.bundle import Bundle
from tensorprep.model.lazy import map_sequence
from tensorprep.model.source import Source
from tensorprep.ops.base.op import Op
from tensorprep.pipeline import older_parts, patterns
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
                    _write_outputs(result, pipeline, reader if check_old_parts else None)
            results += segment
        for result, seconds in zip(results, planning_seconds, strict=False):
            result.stage.seconds += seconds
        _report_steps(results)
    return [address for result in results for address in result.addresses]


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


def _write_outputs(result: StepResult, pipeline: Pipeline, reader: Reader | None) -> None:
    """Write a `Save`'s outputs. With a `reader`, which knows the inputs, no older parts may stay among them."""
    if not isinstance(step := result.step, Save):
        return

    def find_older() -> list[Address]:
        if reader is None or not patterns.fields(step.pattern):
            return []
        return older_parts.find_older_parts(result, pipeline.folder, reader.known, clean=runtime().settings.clean)

    def before_publishing() -> list[str]:
        if stopping.is_set():  # the first was swallowed, by a finalizer or a library's bare `except`
            raise Stopped
        runtime().reporter.checkpoint()
        older[:] = find_older()  # again, as another command may have written parts meanwhile
        return [path for path, key in older if key is None]

    def redirect(output: tuple[Address, Bundle]) -> tuple[Address, Bundle]:
        (path, key), bundle = output
        return Address(redirects.get(real_path(path), path), key), bundle

    older, outputs = find_older(), result.outputs
    if not outputs:
        note("there are no parts, so nothing is written.")
    if redirects := pipeline.redirects:
        outputs = map_sequence(redirect, outputs)
    write_all(outputs, step.options, find_obsolete=before_publishing)
    older_parts.remove_all([address for address in older if address.key is not None])
    older_parts.note_removed(older, note)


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
                work = max([work, op.multiplied_bytes(part.bundle), *map(estimate.guess_bytes, inputs)])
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
