"""The dry run: says what a run would do, from the record and the files' headers. Nothing is written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorprep.engine.runtime.context import Settings, runtime
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import TensorprepError
from tensorprep.pipeline.builder import StepBuilder, StepResult
from tensorprep.pipeline.memory import MemoryEstimate, changed_arrays
from tensorprep.pipeline.pending_files import PendingFiles
from tensorprep.pipeline.runner import choose_device, make_runtime
from tensorprep.pipeline.steps import Apply, Save
from tensorprep.pipeline.tasks.attempt import fresh_result
from tensorprep.pipeline.tasks.freshness import Freshness
from tensorprep.pipeline.tasks.results import StepPlan, TaskResult
from tensorprep.pipeline.tasks.task import Task


class DryRun:
    def __init__(self, freshness: Freshness, settings: Settings, *, remote: bool) -> None:
        """With `remote`, the device is a worker's, and need not exist here."""
        self._freshness, self._settings, self._remote = freshness, settings, remote
        self._pending = PendingFiles()
        self._planned: set[Task] = set()
        """The stale tasks whose outputs are all among the pending files."""
        self.results: dict[Task, TaskResult] = {}

    def add(self, task: Task, *, plan_if: Sequence[str] = ()) -> TaskResult:
        """Return the task's result, with its steps if its status is among `plan_if`. Tasks must come in order."""
        waits_for = [need for need in task.needs if need not in self.results or self.results[need].status != "fresh"]
        reason = None if task.is_placeholder else self._freshness.reason_to_run(task)
        if waits_for or reason:
            reads = dict.fromkeys(task.path(name) for name, _ in task.reads)
            writes = dict.fromkeys(task.path(name) for name, _ in task.writes)
            result = TaskResult(task.name, "stale", reason or f"it follows {waits_for[0].name}", reads, writes)
        else:
            result = fresh_result(task, self._freshness.record.entries[task.key])
        already_applied = result.status == "fresh" and task.rewrites
        if (
            result.status in plan_if
            and not (task.is_placeholder or already_applied)
            and self._can_plan(task, waits_for)
        ):
            try:
                result = result._replace(steps=self._plan_steps(task, remember=result.status == "stale"))
            except TensorprepError as error:
                result = result._replace(status="failed", error=error)
        self.results[task] = result
        return result

    def _can_plan(self, task: Task, waits_for: Sequence[Task]) -> bool:
        for _, read in task.reads:
            if any(files.may_overlap(read.contents()) for need in waits_for for _, files in need.writes):
                return False
            writers = [need for need in waits_for if any(files.may_overlap(read) for _, files in need.writes)]
            if writers and not (self._planned.issuperset(writers) and read.head in self._pending.writes):
                return False
        return True

    def _plan_steps(self, task: Task, *, remember: bool) -> tuple[StepPlan, ...]:
        """Return the plans of the steps, up to the first that reads a file whose specs cannot be predicted."""
        settings = self._settings._replace(device="cpu") if self._remote else self._settings
        with make_runtime(task.pipeline, settings, None).active():
            pending = self._pending.copy(files.head for _, files in task.reads)
            results = StepBuilder(task.pipeline, Reader(), planning=True, pending=pending).build()
            if not results:
                return ()
            choose_device(results)
            device = runtime().device.name
            if self._remote:
                device = self._settings.device or task.pipeline.device or "cpu"
            if remember and len(results) == len(task.pipeline.steps):
                self._remember_outputs(task, results)
            return tuple(_describe_steps(results, device))

    def _remember_outputs(self, task: Task, results: Sequence[StepResult]) -> None:
        self._planned.add(task)
        for result in results:
            for address, bundle in result.outputs:
                assert isinstance(result.step, Save)
                self._pending.add(address, bundle, result.step.options)


def _describe_steps(results: Sequence[StepResult], device: str) -> Iterator[StepPlan]:
    before, memory = Bundle(), MemoryEstimate()
    for result in results:
        step, after = result.step, result.parts[0].bundle if result.parts else Bundle()
        shown = result.loaded.arrays
        if result.ops:
            shown = changed_arrays(before, after)
            memory.add_op(result.ops[0][0], before, after, result.held_bytes)
        elif isinstance(step, Save):
            shown = {} if step.of_fit else after.arrays
            memory.add_save(after)
        yield StepPlan(
            step.label,
            device if isinstance(step, Apply) else "cpu",
            memory.total,
            {key: source.spec for key, source in shown.items()},
            tuple(str(address) for address, _ in result.outputs),
        )
        before = after
