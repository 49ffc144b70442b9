"""One run of a stale task: the requests that it sends, and the result that their responses add up to."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from tensorprep import __version__
from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.io.storage.store import is_url
from tensorprep.io.storage.urls import Secrets
from tensorprep.model.errors import FileError
from tensorprep.pipeline.tasks.execution import Request, Response, execute
from tensorprep.pipeline.tasks.freshness import FileUpdate, Freshness
from tensorprep.pipeline.tasks.graph import TaskGraph
from tensorprep.pipeline.tasks.leftovers import Leftovers
from tensorprep.pipeline.tasks.record import Entry, FileState, has_content, read_content_stamp
from tensorprep.pipeline.tasks.results import TaskResult
from tensorprep.pipeline.tasks.task import Task

VISIBLE_SECONDS = 5.0
"""How long a network file system may take to show a worker's output here."""


class RunContext(NamedTuple):
    """What all the tasks of a run share."""

    graph: TaskGraph
    freshness: Freshness
    leftovers: Leftovers
    settings: Settings
    """For a task that has this machine to itself."""
    reporter: Reporter
    on_start: Callable[[str, str], None]

    def skip(self, task: Task) -> TaskResult:
        """Return a fresh task's result. What it printed is printed again, since a caller may depend on it."""
        entry = self.freshness.confirm(task)
        for text in entry.printed:
            self.reporter.result(text)
        return fresh_result(task, entry)

    def begin_updates(self, task: Task) -> dict[str, FileUpdate]:
        """Return, by name, the present state of each file in which the task is to replace keys."""
        record = self.freshness.record
        if not record.enabled:
            return {}
        files = task.updated_files
        return {name: FileUpdate(path, self.graph.tasks, record, self.settings) for path, name in files.items()}


class Attempt:
    def __init__(self, task: Task, reason: str, context: RunContext) -> None:
        self.task, self._reason, self._context = task, reason, context
        self.pipeline = task.pipeline
        self.pending_requests = 0
        self.is_divided = False
        self.updates: dict[str, FileUpdate] = {}
        self._responses: list[Response] = []
        self._reporter = TaskReporter(task.name, context.reporter)
        self._entry = context.freshness.record.entries.get(task.key)
        # Dask repeats a lost worker's task, which must not then work on its own result.
        self._unchanged = {name: read_content_stamp(task.path(name)) for name, _ in task.rewrites}
        context.on_start(task.name, reason)

    def run_here(self) -> Response:
        return execute(self._make_request(self._context.settings, ""), self._reporter)

    def worker_request(self, settings: Settings) -> Request:
        """Return the request with absolute paths, as a worker may have another current folder."""
        urls = [name for name, _ in [*self.task.reads, *self.task.writes] if is_url(name)]
        return self._make_request(settings, os.getcwd())._replace(secrets=Secrets(urls) if urls else None)

    def _make_request(self, settings: Settings, root: str) -> Request:
        record = self._context.freshness.record
        pipeline = self.pipeline._replace(folder=os.path.join(root, self.pipeline.folder))
        recorded = self._entry.inputs if self._entry else {}
        inputs = {name: recorded.get(name) for name in self.task.inputs}
        lock = None
        if record.enabled and not self._only_redirects:
            lock = os.path.join(root, record.folder), self.task.lock_name
        in_place = self._context.freshness.in_place(self.task, root)
        return Request(pipeline, settings, inputs, self._unchanged, lock, hashes=record.hashes, in_place=in_place)

    @property
    def _only_redirects(self) -> bool:
        return bool(self.pipeline.redirects) and all(files.key is not None for _, files in self.task.writes)

    def divide(self, settings: Settings, ranges: Sequence[range]) -> Iterator[Request]:
        """Yield a request for each range of shards, and one to hash the inputs meanwhile."""
        self.is_divided = True
        self._reporter.detail(f"{ranges[-1].stop:,} shards in {len(ranges):,} ranges")
        unchanged = {name: read_content_stamp(self.task.path(name)) for name in self.task.inputs}
        whole = self.worker_request(settings)._replace(lock=None, unchanged=unchanged)
        yield whole._replace(goal="hash")
        for shards in ranges:
            yield whole._replace(pipeline=whole.pipeline._replace(only_parts=shards), inputs={})

    def add_response(self, response: Response) -> None:
        """Keep a worker's response, and pass on the messages that no other worker has sent."""
        seen = {message for earlier in self._responses for message in earlier.messages}
        for channel, text in response.messages:
            if (channel, text) not in seen:
                getattr(self._reporter, channel)(text)
        self._responses.append(response)

    def find_unseen_output(self, response: Response) -> FileError | None:
        """Return the error for an output that a worker has written, if this machine does not see the same file."""
        expected: dict[str, FileState | None] = {
            self.task.path(name): state for name, state in response.outputs.items()
        }
        expected |= {self.pipeline.redirects[path]: None for path, _ in response.redirected}
        deadline = time.monotonic() + VISIBLE_SECONDS
        for path, state in expected.items():
            while not _is_visible(path, state):
                if time.monotonic() > deadline:
                    return FileError(
                        f"a worker has written {path}, but this machine does not see that file.",
                        hint="Write to storage that the client and the workers share, under the same absolute path.",
                    )
                time.sleep(0.05)
        return None

    def merge_responses(self) -> Response:
        responses = self._responses
        if not self.is_divided:
            return responses[0]
        return Response(
            {name: state for response in responses for name, state in response.inputs.items()},
            dict(sorted(item for response in responses for item in response.outputs.items())),
            tuple(dict.fromkeys(message for response in responses for message in response.messages)),
            sum(response.seconds for response in responses),
            next((response.error for response in responses if response.error), None),
        )

    def finish(self, response: Response) -> TaskResult:
        """Return the task's result, and enter it in the record unless it failed."""
        task = self.task
        if response.error:
            unhashed = dict.fromkeys(map(task.path, task.inputs))
            return TaskResult(task.name, "failed", self._reason, unhashed, {}, response.seconds, response.error)
        printed = [text for channel, text in response.messages if channel == "result"]
        inputs = {name: state for name, state in response.inputs.items() if name not in response.outputs}
        entry = Entry(__version__, task.fingerprint(), inputs, response.outputs, printed, keys=response.keys)
        self._context.freshness.remember(task, entry)
        for name, update in self.updates.items():
            if name in response.outputs:
                update.finish(response.outputs[name])
        return fresh_result(task, entry)._replace(status="ran", reason=self._reason, seconds=response.seconds)


def _is_visible(path: str, state: FileState | None) -> bool:
    stamp = read_content_stamp(path)
    if stamp is None or state is None:
        return stamp is not None
    # Inodes and change times need not be the same on two machines.
    return (stamp.size, stamp.mtime_ns) == (state.stamp.size, state.stamp.mtime_ns) or has_content(path, state)


def fresh_result(task: Task, entry: Entry) -> TaskResult:
    def hashes(states: Mapping[str, FileState]) -> dict[str, str | None]:
        return {task.path(name): state.sha256 or None for name, state in states.items()}

    return TaskResult(task.name, "fresh", "", hashes(entry.inputs), hashes(entry.outputs))


class TaskReporter(Reporter):
    """Puts a task's name before its messages."""

    def __init__(self, name: str, reporter: Reporter) -> None:
        self._prefix, self._reporter = f"{name}: " if name else "", reporter

    def note(self, text: str) -> None:
        self._reporter.note(self._prefix + text)

    def detail(self, text: str) -> None:
        self._reporter.detail(self._prefix + text)

    def result(self, text: str) -> None:
        self._reporter.result(text)

    def progress(self, label: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:  # type: ignore[override]
        return self._reporter.progress(label, total)
