"""One task from the moment it is found stale: its orders, and what is made of their outcomes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from tensorprep import __version__
from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.model.wording import format_list
from tensorprep.pipeline.tasks.execution import Request, Response, execute
from tensorprep.pipeline.tasks.freshness import Freshness, Update
from tensorprep.pipeline.tasks.graph import TaskGraph
from tensorprep.pipeline.tasks.record import Entry, FileState, stamp_of
from tensorprep.pipeline.tasks.results import TaskResult
from tensorprep.pipeline.tasks.task import Task


class Context(NamedTuple):
    plan: TaskGraph
    freshness: Freshness
    settings: Settings
    """For a task that has this machine to itself."""
    reporter: Reporter
    on_start: Callable[[str, str], None]

    def skip(self, task: Task) -> TaskResult:
        """What the task printed is printed again, since a caller may depend on it."""
        entry = self.freshness.record.entries[task.key]
        for text in entry.printed:
            self.reporter.result(text)
        return fresh_result(task, entry)


class Attempt:
    def __init__(self, task: Task, reason: str, context: Context) -> None:
        self.task, self._reason, self._context = task, reason, context
        self.awaited = 0
        self.shared = False
        self._outcomes: list[Response] = []
        self._reporter = NamedReporter(task.name, context.reporter)
        self._entry = context.freshness.record.entries.get(task.key)
        # Dask repeats a lost worker's task, which must not then work on its own result.
        self._unchanged = {name: stamp_of(task.path(name)) for name in task.rewrites if name != "-"}
        updated = {files.head: name for name, files in task.writes if files.key is not None and not files.middle}
        self._updates = {
            name: Update(path, task, context.plan.tasks, context.freshness.record, context.settings)
            for path, name in updated.items()
            if context.freshness.record.kept
        }
        context.on_start(task.name, reason)
        if task.rewrites and self._entry:
            self._reporter.note(
                f"{format_list(task.rewrites)} was rewritten by an earlier run, and the steps apply again."
            )

    def order(self, settings: Settings, *, elsewhere: bool) -> Request:
        record = self._context.freshness.record
        pipeline, lock_path = self.task.pipeline, record.lock_path
        if elsewhere:
            pipeline = pipeline._replace(folder=os.path.join(os.getcwd(), pipeline.folder))
            lock_path = os.path.join(os.getcwd(), lock_path)
        known = {name: self._entry.inputs.get(name) if self._entry else None for name in self.task.inputs}
        lock = (lock_path, self.task.key) if record.kept else None
        return Request(pipeline, settings, known, self._unchanged, lock, hashing=record.kept)

    def run_here(self) -> Response:
        return execute(self.order(self._context.settings, elsewhere=False), self._reporter)

    def shared_out(self, settings: Settings, ranges: Sequence[range]) -> list[Request]:
        """An order for each range of shards, and one to hash the inputs meanwhile."""
        self.shared = True
        self._reporter.detail(f"{ranges[-1].stop:,} shards in {len(ranges):,} ranges")
        unchanged = {name: stamp_of(self.task.path(name)) for name in self.task.inputs}
        whole = self.order(settings, elsewhere=True)._replace(lock=None, unchanged=unchanged)
        pipelines = [whole.pipeline._replace(only_parts=share) for share in ranges]
        return [whole._replace(goal="hash"), *(whole._replace(pipeline=each, inputs={}) for each in pipelines)]

    def add_result(self, outcome: Response) -> None:
        heard = {message for earlier in self._outcomes for message in earlier.said}
        for channel, text in outcome.said:
            if (channel, text) not in heard:
                getattr(self._reporter, channel)(text)
        self._outcomes.append(outcome)

    def merged(self) -> Response:
        each = self._outcomes
        outputs = {name: state for outcome in each for name, state in outcome.outputs.items()}
        return Response(
            {name: state for outcome in each for name, state in outcome.inputs.items()},
            dict(sorted(outputs.items())) if self.shared else outputs,
            tuple(dict.fromkeys(message for outcome in each for message in outcome.said)),
            sum(outcome.seconds for outcome in each),
            next((outcome.error for outcome in each if outcome.error), None),
        )

    def concluded(self, outcome: Response) -> TaskResult:
        task, context = self.task, self._context
        if outcome.error:
            unhashed = dict.fromkeys(map(task.path, task.inputs))
            return TaskResult(task.name, "failed", self._reason, unhashed, {}, outcome.seconds, outcome.error)
        printed = [text for channel, text in outcome.said if channel == "result"]
        inputs = {name: state for name, state in outcome.inputs.items() if name not in outcome.outputs}
        entry = Entry(__version__, task.fingerprint(), inputs, outcome.outputs, printed)
        context.freshness.remember(task, entry)
        for name, update in self._updates.items():
            if name in outcome.outputs:
                update.carry_over(outcome.outputs[name])
        return fresh_result(task, entry)._replace(status="ran", reason=self._reason, seconds=outcome.seconds)


def fresh_result(task: Task, entry: Entry) -> TaskResult:
    def hashes(states: Mapping[str, FileState]) -> dict[str, str | None]:
        return {task.path(name): state.sha256 or None for name, state in states.items()}

    return TaskResult(task.name, "fresh", "", hashes(entry.inputs), hashes(entry.outputs))


class NamedReporter(Reporter):
    """Says which task is speaking."""

    def __init__(self, name: str, reporter: Reporter) -> None:
        self._prefix, self._reporter = name and f"{name}: ", reporter

    def note(self, text: str) -> None:
        self._reporter.note(self._prefix + text)

    def detail(self, text: str) -> None:
        self._reporter.detail(self._prefix + text)

    def result(self, text: str) -> None:
        self._reporter.result(text)

    def progress(self, label: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:  # type: ignore[override]
        return self._reporter.progress(label, total)
