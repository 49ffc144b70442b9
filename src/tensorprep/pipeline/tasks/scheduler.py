"""Hands each stale task to a worker once those before it are done, and records what comes back."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from graphlib import TopologicalSorter

from tensorprep.io.reading import real_path
from tensorprep.model.errors import FileError, ResourceError, UsageError
from tensorprep.pipeline.tasks.attempt import Attempt, Context
from tensorprep.pipeline.tasks.execution import Request, Response, may_share, shard_ranges
from tensorprep.pipeline.tasks.results import TaskResult
from tensorprep.pipeline.tasks.task import Task
from tensorprep.pipeline.tasks.workers import Workers

_LARGE_INPUT = 64 << 20


class Scheduler:
    def __init__(
        self,
        context: Context,
        results: dict[Task, TaskResult],
        start_workers: Callable[[], Workers] | None,
        *,
        keep_going: bool,
        share_shards: bool,
    ) -> None:
        """`start_workers` is called once there is work to hand out. Without it, all is done in this process."""
        self._context, self._results, self._start_workers = context, results, start_workers
        self._keep_going, self._share_shards = keep_going, share_shards
        self._running: dict[Future[Response], Attempt] = {}
        self._alone: deque[Attempt] = deque()
        """To be run here, with the whole budget, once the workers are idle."""
        self._files_of: dict[Task, set[str]] = {}
        self._authors: dict[str, Task] = {}
        self.stopped = False
        self._order, self._task_count = TopologicalSorter[Task](), 0

    def run(self, tasks: Sequence[Task]) -> None:
        self._order, self._task_count = TopologicalSorter(), len(tasks)
        for task in tasks:
            self._order.add(task, *(other for other in [*task.needs, *task.follows] if other not in self._results))
        self._order.prepare()
        ready: deque[Task] = deque()
        while self._running or (self._order.is_active() and not self.stopped):
            ready += self._order.get_ready()
            if self._alone and not self._running:
                attempt = self._alone.popleft()
                self._finish(attempt, attempt.run_here())
            elif ready and not self.stopped and not self._alone and self._has_room():
                self._start(ready.popleft())
            else:
                for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                    self._receive(self._running.pop(future), future)

    def _has_room(self) -> bool:
        return not (self._running and self._start_workers) or len(self._running) < self._start_workers().most_orders

    def _start(self, task: Task) -> None:
        broken = next((need for need in task.needs if self._results[need].status not in ("ran", "fresh")), None)
        if broken:
            self._close(task, TaskResult(task.name, "blocked", f"it needs {broken.name}"))
        elif stale := [name for name, read in task.reads if self._is_left_over(read.head, task)]:
            self.stopped |= not self._keep_going
            error = FileError(f"{stale[0]} is left from an earlier run; the job that made it no longer does.")
            self._close(task, TaskResult(task.name, "failed", error=error))
        elif (reason := self._context.freshness.reason_to_run(task)) is None:
            self._close(task, self._context.skip(task))
        elif self._start_workers is None or task.uses_pipes:
            self._alone.append(Attempt(task, reason, self._context))
        else:
            workers = self._start_workers()
            self._hand_out(Attempt(task, reason, self._context), workers)

    def _is_left_over(self, path: str, task: Task) -> bool:
        """Whether the real path is numbered like the parts of a task that this one needs, and none of them has it."""
        makers = [need for need in task.needs if any(files.includes(path) for _, files in need.writes)]
        for maker in makers:
            if maker not in self._files_of:
                result = self._results[maker]
                self._files_of[maker] = set(map(real_path, [*result.inputs, *result.outputs]))
        return bool(makers) and os.path.isfile(path) and not any(path in self._files_of[maker] for maker in makers)

    def _hand_out(self, attempt: Attempt, workers: Workers) -> None:
        task = attempt.task
        order = attempt.order(workers.settings, elsewhere=True)
        shared = self._share_shards and workers.slots > 1 and may_share(task) and self._stands_out(task, workers)
        self._submit(attempt, order._replace(goal="run or count shards") if shared else order)

    def _stands_out(self, task: Task, workers: Workers) -> bool:
        """Whether sharing it out is worth the extra orders."""
        paths = [task.path(name) for name in task.inputs]
        size = sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
        return size >= _LARGE_INPUT or self._task_count < workers.slots

    def _submit(self, attempt: Attempt, order: Request) -> None:
        assert self._start_workers
        try:
            future = self._start_workers().submit(order)
        except Exception as error:  # the workers are gone, which `_receive` reports
            future = Future()
            future.set_exception(error)
        self._running[future] = attempt
        attempt.awaited += 1

    def _receive(self, attempt: Attempt, future: Future[Response]) -> None:
        assert self._start_workers
        workers = self._start_workers()
        attempt.awaited -= 1
        try:
            outcome = future.result()
        except Exception as error:
            lost = f"the worker was lost ({type(error).__name__}). If it ran out of memory, lower --memory or --jobs."
            outcome = Response(error=ResourceError(lost))
        else:
            if isinstance(outcome.error, ResourceError) and workers.shares_budget and not attempt.shared:
                self._alone.append(attempt)
                return
        if outcome.shards:
            for order in attempt.shared_out(workers.settings, shard_ranges(outcome.shards, workers.slots)):
                self._submit(attempt, order)
            return
        attempt.add_result(outcome)
        if not attempt.awaited:
            self._finish(attempt, attempt.merged())

    def _finish(self, attempt: Attempt, outcome: Response) -> None:
        self.stopped |= outcome.error is not None and not self._keep_going
        self._close(attempt.task, attempt.concluded(outcome))

    def _close(self, task: Task, result: TaskResult) -> None:
        # Two different patterns may meet, as s{i} and s1{i} do, which shows only once the parts are known.
        for path in result.outputs if all(files.key is None for _, files in task.writes) else ():
            if (other := self._authors.setdefault(real_path(path), task)) is not task and path != "-":
                self.stopped |= not self._keep_going
                error = UsageError(f"{path} is written by {other.name} too.", hint="Give each output its own name.")
                result = result._replace(status="failed", error=error)
        self._results[task] = result
        self._order.done(task)
