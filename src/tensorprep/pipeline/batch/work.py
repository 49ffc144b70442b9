"""What a worker does with an order. It gets paths and ranges, and sends back hashes and messages."""

from __future__ import annotations

import fcntl
import os
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Literal, NamedTuple

from tensorprep import __version__
from tensorprep.engine.reporting import Reporter
from tensorprep.engine.runtime import Settings
from tensorprep.model.errors import FileError, ResourceError
from tensorprep.pipeline.batch.digests import FileState, Stamp, stamp_of, state_of
from tensorprep.pipeline.batch.shards import count_shards
from tensorprep.pipeline.batch.task import name_of, path_of
from tensorprep.pipeline.runner import run_pipeline
from tensorprep.pipeline.steps import Pipeline

Channel = Literal["note", "detail", "result"]


class Order(NamedTuple):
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


class Outcome(NamedTuple):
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


def carry_out(order: Order, live: Reporter | None = None) -> Outcome:
    start, transcript = time.perf_counter(), Transcript(live)
    try:
        with _turn(order.lock):
            outcome = _carry_out(order, transcript)
    except BrokenPipeError:
        raise
    except Exception as error:
        outcome = Outcome(error=error)
    return outcome._replace(said=tuple(transcript.said), seconds=time.perf_counter() - start)


def _carry_out(order: Order, reporter: Reporter) -> Outcome:
    if order.tool != __version__:
        raise ResourceError(f"a worker has tensorprep {__version__}, and this is {order.tool}. Install one version.")
    folder = order.pipeline.folder
    for name, stamp in order.unchanged.items():
        if stamp_of(path_of(name, folder)) != stamp:
            raise FileError(
                f"{path_of(name, folder)} changed after this task was handed out, by another run or by a worker "
                "that was then lost. See that it holds what you expect, and run again."
            )
    if order.goal == "run or count shards" and (shards := count_shards(order.pipeline, order.settings)) > 1:
        return Outcome(shards=shards)
    before = {name: stamp_of(path_of(name, folder)) for name in order.inputs}
    written = []
    if order.goal != "hash":
        written = run_pipeline(order.pipeline, order.settings, reporter, seek_leftovers=False)
    # Hashing comes last, so that a mistake in the pipeline is reported before any data is read.
    inputs = _states(order.inputs, order)
    for name in [name for name, state in inputs.items() if state.stamp != before[name]]:
        inputs[name] = inputs[name]._replace(sha256="", settled=False)
    return Outcome(inputs, _states({name_of(address.path, folder): None for address in written}, order))


def _states(known: Mapping[str, FileState | None], order: Order) -> dict[str, FileState]:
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
