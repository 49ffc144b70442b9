"""Says what a run would do, from the record and the files' headers. Nothing is written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorprep.engine.runtime.budget import BYTES_PER_ITEM
from tensorprep.engine.runtime.context import Settings, budget, runtime
from tensorprep.io.reading import Reader
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import TensorprepError
from tensorprep.model.source import Source
from tensorprep.pipeline.forecast import Forecast
from tensorprep.pipeline.runner import choose_device, runtime_for
from tensorprep.pipeline.steps import Apply, Save
from tensorprep.pipeline.tasks.attempt import fresh_result
from tensorprep.pipeline.tasks.freshness import Freshness
from tensorprep.pipeline.tasks.results import StepPlan, TaskResult
from tensorprep.pipeline.tasks.task import Task
from tensorprep.pipeline.walk import PlannedStep, Walk


class DryRun:
    def __init__(self, freshness: Freshness, settings: Settings, *, remote: bool) -> None:
        """With `remote`, the device is a worker's, and need not exist here."""
        self._freshness, self._settings, self._remote = freshness, settings, remote
        self._forecast = Forecast()
        self._planned: set[Task] = set()
        """The stale tasks whose outputs are all in the forecast."""
        self.results: dict[Task, TaskResult] = {}

    def look(self, task: Task, *, steps_of: Sequence[str] = ()) -> TaskResult:
        """With the plan of its steps, if its status is one of `steps_of`. Tasks must come in their order."""
        waits_for = [need for need in task.needs if need not in self.results or self.results[need].status != "fresh"]
        reason = None if task.stands_in else self._freshness.reason_to_run(task)
        if waits_for or reason:
            reads, writes = [dict.fromkeys(task.path(name) for name, _ in named) for named in (task.reads, task.writes)]
            result = TaskResult(task.name, "stale", reason or f"it follows {waits_for[0].name}", reads, writes)
        else:
            result = fresh_result(task, self._freshness.record.entries[task.key])
        already_applied = result.status == "fresh" and task.rewrites
        if result.status in steps_of and not (task.stands_in or already_applied) and self._can_plan(task, waits_for):
            try:
                result = result._replace(steps=self._steps(task, remember=result.status == "stale"))
            except TensorprepError as error:
                result = result._replace(status="failed", error=error)
        self.results[task] = result
        return result

    def _can_plan(self, task: Task, waits_for: Sequence[Task]) -> bool:
        for _, read in task.reads:
            writers = [need for need in waits_for if any(files.may_meet(read) for _, files in need.writes)]
            if writers and not (self._planned.issuperset(writers) and read.head in self._forecast.files):
                return False
        return True

    def _steps(self, task: Task, *, remember: bool) -> tuple[StepPlan, ...]:
        """The plans of its steps, up to the first that reads a file that cannot be forecast."""
        settings = self._settings._replace(device="cpu") if self._remote else self._settings
        with runtime_for(task.pipeline, settings, None).active():
            forecast = self._forecast.copy(files.head for _, files in task.reads)
            visits = Walk(task.pipeline, Reader(), planning=True, forecast=forecast).visits()
            if not visits:
                return ()
            choose_device(visits)
            device = (self._settings.device or task.pipeline.device or "cpu") if self._remote else runtime().device.name
            if remember and len(visits) == len(task.pipeline.steps):
                self._remember_outputs(task, visits)
            return tuple(_step_plans(visits, device))

    def _remember_outputs(self, task: Task, visits: Sequence[PlannedStep]) -> None:
        self._planned.add(task)
        for visit in visits:
            for address, bundle in visit.outputs:
                assert isinstance(visit.step, Save)
                self._forecast.add(address, bundle, visit.step.options)


def _step_plans(visits: Sequence[PlannedStep], device: str) -> Iterator[StepPlan]:
    before = Bundle()
    for visit in visits:
        after = visit.parts[0].bundle if visit.parts else Bundle()
        saves = isinstance(visit.step, Save)
        made = {key: source for key, source in after.arrays.items() if saves or source is not before.arrays.get(key)}
        applies = isinstance(visit.step, Apply)
        read = [before.arrays[key] for key in made if applies and key in before.arrays]
        yield StepPlan(
            visit.step.label,
            device if applies else "cpu",
            visit.memory + _streaming_memory([*read, *made.values()], may_sort=applies),
            {key: source.spec for key, source in made.items()},
            tuple(str(address) for address, _ in visit.outputs),
        )
        before = after


def _streaming_memory(sources: Sequence[Source], *, may_sort: bool) -> int:
    """All of a small array, or else the blocks in flight, and for sparse entries the room to reorder them."""
    most = budget().block_items * budget().threads * BYTES_PER_ITEM
    if may_sort and any(source.spec.sparse for source in sources):
        most = min(budget().total, most + budget().total // 2)
    return min(most, sum(_most_bytes(source, most) for source in sources))


def _most_bytes(source: Source, unknown: int) -> int:
    """Where the number of entries is not known, every cell might have one."""
    spec = source.spec
    if spec.nbytes is not None:
        return spec.nbytes
    return unknown if spec.cells is None else spec.cells * (spec.dtype.itemsize + 8 * spec.rank)
