"""What a worker does with an order. It gets paths and ranges, and sends back hashes and messages."""

from __future__ import annotations

import fcntl
import os
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import pairwise
from typing import Literal, NamedTuple

from tensorprep import __version__
from tensorprep.engine.runtime.context import Settings
from tensorprep.engine.runtime.reporting import Reporter
from tensorprep.io.reading import Reader
from tensorprep.model.errors import FileError, ResourceError
from tensorprep.model.source import Access, Source
from tensorprep.ops.rows import Shard
from tensorprep.pipeline.runner import run_pipeline, runtime_for
from tensorprep.pipeline.steps import Apply, Pipeline, Save
from tensorprep.pipeline.tasks.record import FileState, Stamp, stamp_of, state_of
from tensorprep.pipeline.tasks.task import Task, name_of, path_of
from tensorprep.pipeline.walk import Walk

Channel = Literal["note", "detail", "result"]
_RANGES_PER_WORKER = 2
"""More than one, so that a slow or lost worker holds up little."""


class Request(NamedTuple):
    pipeline: Pipeline
    settings: Settings
    inputs: Mapping[str, FileState | None] = {}
    """The files to hash, each with what is already known of it."""
    unchanged: Mapping[str, Stamp | None] = {}
    """Files that must still be as they were when the order was given."""
    lock: tuple[str, str] | None = None
    """A lock file, and the task's key."""
    goal: Literal["run", "run or count shards", "hash"] = "run"
    hashing: bool = True
    tool: str = __version__


class Response(NamedTuple):
    inputs: Mapping[str, FileState] = {}
    outputs: Mapping[str, FileState] = {}
    said: tuple[tuple[Channel, str], ...] = ()
    seconds: float = 0.0
    error: Exception | None = None
    shards: int = 0
    """If not 0, nothing was written: these shards are to be shared out."""


class Transcript(Reporter):
    """Keeps messages for whoever gave the order. Where that is this process, it also passes them on at once."""

    def __init__(self, live: Reporter | None) -> None:
        self.said: list[tuple[Channel, str]] = []
        self._live = live or Reporter()

    def note(self, text: str) -> None:
        self.said.append(("note", text))
        self._live.note(text)

    def detail(self, text: str) -> None:
        self.said.append(("detail", text))
        self._live.detail(text)

    def result(self, text: str) -> None:
        self.said.append(("result", text))
        self._live.result(text)

    def progress(self, label: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:  # type: ignore[override]
        return self._live.progress(label, total)


def execute(order: Request, live: Reporter | None = None) -> Response:
    start, transcript = time.perf_counter(), Transcript(live)
    try:
        with _turn(order.lock):
            outcome = _execute(order, transcript)
    except BrokenPipeError:
        raise
    except Exception as error:
        outcome = Response(error=error)
    return outcome._replace(said=tuple(transcript.said), seconds=time.perf_counter() - start)


def _execute(order: Request, reporter: Reporter) -> Response:
    if order.tool != __version__:
        raise ResourceError(
            f"a worker has tensorprep {__version__}, and this is {order.tool}.", hint="Install one version."
        )
    folder = order.pipeline.folder
    for name, stamp in order.unchanged.items():
        if stamp_of(path_of(name, folder)) != stamp:
            raise FileError(
                f"{path_of(name, folder)} changed after this task was handed out, by another run or by a worker "
                "that was then lost.",
                hint="See that it holds what you expect, and run again.",
            )
    if order.goal == "run or count shards" and (shards := count_shards(order.pipeline, order.settings)) > 1:
        return Response(shards=shards)
    before = {name: stamp_of(path_of(name, folder)) for name in order.inputs}
    written = []
    if order.goal != "hash":
        written = run_pipeline(order.pipeline, order.settings, reporter, seek_leftovers=False)
    # Hashing comes last, so that a mistake in the pipeline is reported before any data is read.
    inputs = _states(order.inputs, order)
    for name in [name for name, state in inputs.items() if state.stamp != before[name]]:
        inputs[name] = inputs[name]._replace(sha256="", settled=False)
    return Response(inputs, _states({name_of(address.path, folder): None for address in written}, order))


def _states(known: Mapping[str, FileState | None], order: Request) -> dict[str, FileState]:
    """Of the names that are files, not pipes."""
    paths = {name: path_of(name, order.pipeline.folder) for name in known if name != "-"}
    states = {name: state_of(path, known[name], hashing=order.hashing) for name, path in paths.items()}
    return {name: state for name, state in states.items() if state}


@contextmanager
def _turn(lock: tuple[str, str] | None) -> Iterator[None]:
    """Two runs take turns at one output, or one might record the other's file as its own work.

    Each task locks one byte of the lock file. Where there can be no lock, the task goes ahead without.
    """
    with ExitStack() as files:
        if lock is not None:
            path, key = lock
            with suppress(OSError):
                if not os.path.exists(path):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                file = files.enter_context(open(path, "ab", buffering=0))
                fcntl.lockf(file, fcntl.LOCK_EX, 1, zlib.crc32(os.fsencode(key)))
        yield


def may_share(task: Task) -> bool:
    """Whether `shard` alone makes its parts, and all that it writes are whole files, one for each part."""
    steps = task.pipeline.steps
    makers = [number for number, step in enumerate(steps) if isinstance(step, Apply) and step.op.labels]
    if len(makers) != 1 or getattr(steps[makers[0]], "op", None) is not Shard:
        return False
    return (
        not any(isinstance(step, Save) for step in steps[: makers[0]])
        and all(files.middle and files.key is None for _, files in task.writes)
        and not task.rewrites
    )


def count_shards(pipeline: Pipeline, settings: Settings) -> int:
    """0 if a range of rows cannot be had without computing those before it, as every worker would then do."""
    with runtime_for(pipeline, settings, None).active():
        reader = Reader()
        Walk(pipeline, reader, planning=True).visits()
        visits = Walk(pipeline, reader, planning=False).visits()
    before, sharding = next(pair for pair in pairwise(visits) if getattr(pair[1].step, "op", None) is Shard)
    whole = before.parts[0].bundle.arrays
    cut = [whole[key] for part in sharding.parts[:1] for key in whole if part.bundle.arrays.get(key) is not whole[key]]
    largest = max(cut, key=_size, default=None)
    return len(sharding.parts) if largest and largest.access > Access.STREAM and largest.spec.major == 0 else 0


def _size(source: Source) -> int:
    """As if dense, where the number of entries is not known."""
    return source.spec.nbytes or (source.spec.cells or 0) * source.spec.dtype.itemsize


def shard_ranges(shards: int, workers: int) -> list[range]:
    count = min(shards, workers * _RANGES_PER_WORKER)
    return [range(start, stop) for start, stop in pairwise(shards * i // count for i in range(count + 1))]
