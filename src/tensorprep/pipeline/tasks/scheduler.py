"""Starts each stale task once those before it are done, here or on a worker, and collects the results."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

from tensorprep.io.registry import is_replaceable
from tensorprep.io.storage.paths import file_size, real_path
from tensorprep.model.errors import FileError, RemoteError, ResourceError, TensorprepError, UsageError
from tensorprep.pipeline.tasks.attempt import Attempt, RunContext
from tensorprep.pipeline.tasks.execution import Request, Response, can_divide, shard_ranges
from tensorprep.pipeline.tasks.key_batch import KeyBatch, find_batches, restore_output_names
from tensorprep.pipeline.tasks.results import TaskResult
from tensorprep.pipeline.tasks.task import Task
from tensorprep.pipeline.tasks.workers import Workers

if TYPE_CHECKING:
    from concurrent.futures import Future

_LARGE_INPUT = 64 << 20
_POLL_SECONDS = 0.5


class Scheduler:
    def __init__(
        self,
        context: RunContext,
        results: dict[Task, TaskResult],
        start_workers: Callable[[], Workers] | None,
        *,
        keep_going: bool,
        divide_shards: bool,
    ) -> None:
        """`start_workers` is called once there is work for them. Without it, all is done in this process."""
        self._context, self._results, self._start_workers = context, results, start_workers
        self._keep_going, self._divide_shards = keep_going, divide_shards
        self._running: dict[Future[Response], Attempt] = {}
        self._local_queue: deque[Attempt] = deque()
        """To be run here, with the whole budget, once the workers are idle."""
        self._files_of: dict[Task, set[str]] = {}
        self._writer_of: dict[str, Task] = {}
        self._batch_of: dict[Task, KeyBatch] = {}
        self._order, self._task_count = TopologicalSorter[Task | KeyBatch](), 0
        self.stopped = False

    def run(self, tasks: Sequence[Task]) -> None:
        """Run the tasks, which come in a valid order."""
        batches = list(find_batches(tasks, self._context))
        self._batch_of = {task: batch for batch in batches for task in batch.tasks}
        self._order, self._task_count = self._sort(tasks, batches), len(tasks)
        try:
            self._run_until_done()
            for batch in batches:  # after a failure, what had succeeded is still written
                self._merge(batch)
        finally:
            for batch in batches:
                batch.remove_temporary_files()

    def _sort(self, tasks: Sequence[Task], batches: Iterable[KeyBatch]) -> TopologicalSorter[Task | KeyBatch]:
        """Return the order of work, in which a batch follows its tasks and comes before all that waits for them."""
        order = TopologicalSorter[Task | KeyBatch]()
        for task in tasks:
            first = self._batch_of[task].tasks[0] if task in self._batch_of else task
            earlier = [other for other in [*task.needs, *first.follows] if other not in self._results]
            order.add(task, *{self._batch_of.get(other, other): None for other in earlier})
        for batch in batches:
            order.add(batch, *batch.tasks)
        order.prepare()
        return order

    def _run_until_done(self) -> None:
        ready: deque[Task | KeyBatch] = deque()
        while self._running or (self._order.is_active() and not self.stopped):
            ready += self._order.get_ready()
            if self._local_queue and not self._running:
                attempt = self._local_queue.popleft()
                self._finish(attempt, attempt.run_here())
            elif ready and not self.stopped and not self._local_queue and self._has_room_for(ready[0]):
                self._start(ready.popleft())
            else:
                self._wait_for_workers()

    def _wait_for_workers(self) -> None:
        from concurrent.futures import FIRST_COMPLETED, wait

        assert self._start_workers
        done = wait(self._running, _POLL_SECONDS, return_when=FIRST_COMPLETED).done
        if not done:
            self._start_workers().require_alive()
        for future in done:
            self._receive(self._running.pop(future), future)

    def _has_room_for(self, work: Task | KeyBatch) -> bool:
        if not (self._running and self._start_workers):
            return True
        # A batch is merged here, with the whole budget.
        return isinstance(work, Task) and len(self._running) < self._start_workers().max_requests

    def _start(self, work: Task | KeyBatch) -> None:
        if isinstance(work, KeyBatch):
            self._merge(work)
        elif result := self._find_obstacle(work):
            self._record(work, result)
        else:
            try:
                if reason := self._context.freshness.reason_to_run(work):
                    self._launch(Attempt(work, reason, self._context))
                    return
                self._record(work, self._context.skip(work))
            except RemoteError as error:
                self._record(work, TaskResult(work.name, "failed", error=error))
        self._order.done(work)

    def _find_obstacle(self, task: Task) -> TaskResult | None:
        """Return the result of a task that cannot start."""
        for need in task.needs:
            if self._results[need].status not in ("ran", "fresh"):
                return TaskResult(task.name, "blocked", f"it needs {need.name}")
        for name, files in task.reads:
            if self._is_old_part(files.head, task):
                error = FileError(f"{name} is left from an earlier run; the job that made it no longer does.")
                return TaskResult(task.name, "failed", error=error)
        try:
            self._context.leftovers.require_none_read(task)
        except TensorprepError as refusal:
            return TaskResult(task.name, "failed", error=refusal)
        return None

    def _is_old_part(self, path: str, task: Task) -> bool:
        """Return whether the real path fits the output pattern of a task that this one needs, but is not its output."""
        writers = [need for need in task.needs if any(files.includes(path) for _, files in need.writes)]
        for writer in writers:
            if writer not in self._files_of:
                result = self._results[writer]
                self._files_of[writer] = set(map(real_path, [*result.inputs, *result.outputs]))
        return bool(writers) and not any(path in self._files_of[each] for each in writers) and is_replaceable(path)

    def _launch(self, attempt: Attempt) -> None:
        task = attempt.task
        if task in self._batch_of:
            self._batch_of[task].redirect(attempt)
        else:
            attempt.updates = self._context.begin_updates(task)
        if self._start_workers is None or task.uses_pipes:
            self._local_queue.append(attempt)
            return
        workers = self._start_workers()
        request = attempt.worker_request(workers.settings)._replace(same_machine=workers.shares_budget)
        if not workers.shares_budget and task.writes_only_objects:
            request = request._replace(lock=None)  # it is in a folder that the worker need not see
        if self._divide_shards and workers.slots > 1 and can_divide(task) and self._is_worth_dividing(task, workers):
            request = request._replace(goal="run or count shards")
        self._submit(attempt, request)

    def _is_worth_dividing(self, task: Task, workers: Workers) -> bool:
        return self._task_count < workers.slots or sum(map(file_size, map(task.path, task.inputs))) >= _LARGE_INPUT

    def _submit(self, attempt: Attempt, request: Request) -> None:
        from concurrent.futures import Future

        assert self._start_workers
        try:
            future = self._start_workers().submit(request)
        except Exception as error:  # the workers are gone, which `_receive` reports
            future = Future()
            future.set_exception(error)
        self._running[future] = attempt
        attempt.pending_requests += 1

    def _receive(self, attempt: Attempt, future: Future[Response]) -> None:
        assert self._start_workers
        workers = self._start_workers()
        attempt.pending_requests -= 1
        try:
            response = future.result()
        except Exception as error:
            workers.require_alive()
            lost = f"the worker was lost ({type(error).__name__})."
            response = Response(error=ResourceError(lost, hint="If it ran out of memory, lower --memory or --jobs."))
        else:
            if isinstance(response.error, ResourceError) and workers.shares_budget and not attempt.is_divided:
                self._local_queue.append(attempt)
                return
        if not workers.shares_budget and (unseen := attempt.find_unseen_output(response)):
            response = response._replace(error=unseen, redirected=())
        if response.shards:
            for request in attempt.divide(workers.settings, shard_ranges(response.shards, workers.slots)):
                self._submit(attempt, request)
            return
        attempt.add_response(response)
        if not attempt.pending_requests:
            self._finish(attempt, attempt.merge_responses())

    def _finish(self, attempt: Attempt, response: Response) -> None:
        if response.error:
            restore_output_names(response.error, attempt)
        if response.redirected:
            self._batch_of[attempt.task].add(attempt, response)
        else:
            self._record(attempt.task, attempt.finish(response))
        self._order.done(attempt.task)

    def _merge(self, batch: KeyBatch) -> None:
        """Write the outputs of a batch, which only then completes its tasks."""
        finished = batch.take_finished()
        states = batch.merge(finished) if finished else {}
        for attempt, response in finished:
            if states is not None:
                response = response._replace(outputs={**response.outputs, **states})
            elif self.stopped:
                continue
            else:
                attempt.pipeline, attempt.updates = attempt.task.pipeline, self._context.begin_updates(attempt.task)
                response = attempt.run_here()
            self._record(attempt.task, attempt.finish(response))

    def _record(self, task: Task, result: TaskResult) -> None:
        # Two different patterns may overlap, as s{i} and s1{i} do, which shows only once the parts are known.
        if all(files.key is None for _, files in task.writes):
            for path in result.outputs:
                if (other := self._writer_of.setdefault(real_path(path), task)) is not task and path != "-":
                    error = UsageError(f"{path} is written by {other.name} too.", hint="Give each output its own name.")
                    result = result._replace(status="failed", error=error)
        self.stopped |= result.status == "failed" and not self._keep_going
        self._results[task] = result
