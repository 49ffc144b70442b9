"""Executes one request, here or on a worker. Paths and ranges go in, and hashes and messages come back."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Literal, NamedTuple

from tensorprep import __version__
from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.io.address import Address
from tensorprep.io.reading import Reader
from tensorprep.io.storage.locking import lock_file
from tensorprep.io.storage.paths import real_path
from tensorprep.io.storage.store import FileStamp, is_url
from tensorprep.io.storage.urls import Secrets
from tensorprep.model.errors import FileError, ResourceError
from tensorprep.model.source import Access, Source
from tensorprep.ops.base.fitted_op import FittedOp
from tensorprep.pipeline.builder import StepBuilder
from tensorprep.pipeline.runner import make_runtime, run_pipeline
from tensorprep.pipeline.steps import Apply, Pipeline, Save, Step
from tensorprep.pipeline.tasks.in_place import InPlace
from tensorprep.pipeline.tasks.record import (
    FOR_FRESHNESS,
    FileState,
    Hashes,
    find_hashed_state,
    read_content_stamp,
    read_state,
    read_unhashed_state,
)
from tensorprep.pipeline.tasks.task import Task, relative_name, resolve_name

Channel = Literal["note", "detail", "result"]
_RANGES_PER_WORKER = 2
"""More than one, so that a slow or lost worker holds up little."""
_ALWAYS_HASHED_BYTES = 64 << 20
_HASHED_BYTES_PER_SECOND = 2e9


class Request(NamedTuple):
    pipeline: Pipeline
    settings: Settings
    inputs: Mapping[str, FileState | None] = {}
    """The files to hash, each with what is already known of it."""
    unchanged: Mapping[str, FileStamp | None] = {}
    """Files that must still be as they were when the request was made."""
    lock: tuple[str, str] | None = None
    """A lock's folder and name. Runs take turns at the same outputs, or one might record the other's as its own."""
    goal: Literal["run", "run or count shards", "hash"] = "run"
    hashes: Hashes = FOR_FRESHNESS
    in_place: InPlace | None = None
    version: str = __version__
    same_machine: bool = True
    """Whether the client sees the same stamps. Inodes and change times need not be the same on two machines."""
    secrets: Secrets | None = None
    """The logins and queries of its URLs. Keys for a bucket are never sent: a worker has its own."""


class Response(NamedTuple):
    inputs: Mapping[str, FileState] = {}
    outputs: Mapping[str, FileState] = {}
    messages: tuple[tuple[Channel, str], ...] = ()
    seconds: float = 0.0
    error: Exception | None = None
    shards: int = 0
    """If not 0, nothing was written, and this many shards are to be divided among the workers."""
    redirected: tuple[Address, ...] = ()
    """The outputs, by real path, that went to the pipeline's temporary files."""
    keys: Mapping[str, Sequence[str]] = {}
    """The keys written, in each output that was not written whole."""


class RecordingReporter(Reporter):
    """Keeps messages for the response, and passes them on at once to a `live` reporter."""

    def __init__(self, live: Reporter | None) -> None:
        self.messages: list[tuple[Channel, str]] = []
        self._live = live or Reporter()

    def note(self, text: str) -> None:
        self.messages.append(("note", text))
        self._live.note(text)

    def detail(self, text: str) -> None:
        self.messages.append(("detail", text))
        self._live.detail(text)

    def result(self, text: str) -> None:
        self.messages.append(("result", text))
        self._live.result(text)

    def checkpoint(self) -> None:
        self._live.checkpoint()

    def progress(self, label: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:  # type: ignore[override]
        return self._live.progress(label, total)


def execute(request: Request, live: Reporter | None = None) -> Response:
    """Execute the request. An error is returned in the response, not raised."""
    start, reporter = time.perf_counter(), RecordingReporter(live)
    try:
        with lock_file(*request.lock, required=False) if request.lock else nullcontext():
            response = _execute(request, reporter)
    except BrokenPipeError:
        raise
    except Exception as error:
        response = Response(error=error)
    return response._replace(messages=tuple(reporter.messages), seconds=time.perf_counter() - start)


def _execute(request: Request, reporter: Reporter) -> Response:
    _require_up_to_date(request)
    pipeline, folder = request.pipeline, request.pipeline.folder
    if request.goal == "run or count shards" and (shards := count_shards(pipeline, request.settings)) > 1:
        return Response(shards=shards)
    before = {name: read_unhashed_state(resolve_name(name, folder)) for name in request.inputs if name != "-"}
    start, written = time.perf_counter(), []
    if request.goal != "hash":
        with request.in_place.applying() if request.in_place else nullcontext():
            written = run_pipeline(pipeline, request.settings, reporter, check_old_parts=False)
    # Hashing comes last, so that a mistake in the pipeline is reported before any data is read.
    seconds = time.perf_counter() - start
    inputs = {name: _read_input_state(name, state, seconds, request) for name, state in before.items()}
    outputs: dict[str, FileState | None] = {}
    redirected = []
    keys: dict[str, list[str]] = {}
    for path, key in written:
        if key is not None:
            keys.setdefault(relative_name(path, folder), []).append(key)
        if pipeline.redirects and real_path(path) in pipeline.redirects:
            redirected.append(Address(real_path(path), key))
        elif path != "-" and (name := relative_name(path, folder)) not in outputs:
            outputs[name] = read_state(resolve_name(name, folder), None, request.hashes, request.settings.threads)
    return Response(_without_pipes(inputs), _without_pipes(outputs), redirected=tuple(redirected), keys=keys)


def _require_up_to_date(request: Request) -> None:
    """Refuse a request from another version, or one whose files have changed since it was made."""
    if request.version != __version__:
        raise ResourceError(
            f"a worker has tensorprep {__version__}, and this is {request.version}.", hint="Install one version."
        )
    for name, stamp in request.unchanged.items():
        path = resolve_name(name, request.pipeline.folder)
        if read_content_stamp(path) != stamp:
            raise FileError(
                f"{path} changed after this task was handed out, by another run or by a worker that was then lost.",
                hint="See that it holds what you expect, and run again.",
            )


def _read_input_state(name: str, before: FileState | None, seconds: float, request: Request) -> FileState | None:
    """Return an input's state after a task that took `seconds`. One that has changed meanwhile matches nothing."""
    path, known = resolve_name(name, request.pipeline.folder), request.inputs[name]
    if is_url(path):
        if before and read_content_stamp(path) != before.stamp:
            return FileState("", before.stamp, False)
        return before
    if before and _stamp_suffices(before, seconds, request) and read_content_stamp(path) == before.stamp:
        return find_hashed_state(path, before.stamp, known, request.hashes) or before
    state = read_state(path, known, request.hashes, request.settings.threads)
    if state and (before is None or state.stamp != before.stamp):
        return FileState("", state.stamp, False)
    return state


def _stamp_suffices(before: FileState, seconds: float, request: Request) -> bool:
    """Return whether to leave an input unhashed, as running the task again after a touch would cost less."""
    if request.in_place:  # it would be refused, not run again
        return False
    if request.goal == "hash" or request.hashes != FOR_FRESHNESS:
        return False
    is_large = before.stamp.size > max(_ALWAYS_HASHED_BYTES, seconds * _HASHED_BYTES_PER_SECOND)
    return is_large and before.stamp_is_reliable and request.same_machine


def _without_pipes(states: Mapping[str, FileState | None]) -> dict[str, FileState]:
    return {name: state for name, state in states.items() if state}


def can_divide(task: Task) -> bool:
    """Return whether workers can divide the task: one step cuts it into shards, and each goes to a file of its own."""
    steps = task.pipeline.steps
    making_parts = [number for number, step in enumerate(steps) if isinstance(step, Apply) and step.op.output_fields]
    if len(making_parts) != 1 or not _makes_shards(steps[making_parts[0]]):
        return False
    return (
        not any(isinstance(step, Save) for step in steps[: making_parts[0]])
        and not any(map(_may_learn, steps[making_parts[0] :]))
        and all(files.middle and files.key is None for _, files in task.writes)
        and not task.rewrites
    )


def _may_learn(step: Step) -> bool:
    return isinstance(step, Apply) and issubclass(step.op, FittedOp) and step.op.may_learn(step.params)


def _makes_shards(step: Step) -> bool:
    return isinstance(step, Apply) and step.op.parts_are_ranges


def count_shards(pipeline: Pipeline, settings: Settings) -> int:
    """Return the number of shards, or 0 if each worker would have to compute all the rows before its own."""
    with make_runtime(pipeline, settings, None).active():
        reader = Reader()
        StepBuilder(pipeline, reader, planning=True).build()
        results = StepBuilder(pipeline, reader, planning=False).build()
    before, sharding = next(pair for pair in pairwise(results) if _makes_shards(pair[1].step))
    whole = before.parts[0].bundle.arrays
    cut = [whole[key] for part in sharding.parts[:1] for key in whole if part.bundle.arrays.get(key) is not whole[key]]
    largest = max(cut, key=_estimate_size, default=None)
    if largest and largest.access > Access.STREAM and largest.spec.major == 0:
        return len(sharding.parts)
    return 0


def _estimate_size(source: Source) -> int:
    """Return the array's bytes, as if it were dense where the number of entries is not known."""
    return source.spec.nbytes or (source.spec.cells or 0) * source.spec.dtype.itemsize


def shard_ranges(shards: int, workers: int) -> list[range]:
    count = min(shards, workers * _RANGES_PER_WORKER)
    return [range(start, stop) for start, stop in pairwise(shards * i // count for i in range(count + 1))]
