"""What a lazy dataset is: the addresses of some files, and the calls of ops on them. It holds nothing that is open."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorprep.api.arguments import read_arguments
from tensorprep.engine.tables import to_table
from tensorprep.io.address import parse_address
from tensorprep.io.reading import Reader
from tensorprep.io.storage.tracking import FileStamp, per_run, read_stamp, read_stamps
from tensorprep.model.bundle import UNNAMED, Bundle, Part
from tensorprep.model.errors import FileError, error_context
from tensorprep.ops.base.op import Op
from tensorprep.ops.registry import find_op
from tensorprep.pipeline.builder import StepBuilder, StepResult
from tensorprep.pipeline.globs import expand_globs_on_disk
from tensorprep.pipeline.steps import Apply, Pipeline, Step, with_saved_fit

Call = tuple[type[Op], Mapping[str, Any]]
"""An op, with its arguments as Python gave them."""
_reader = per_run(Reader)
_joined: Callable[[], dict[Files, Bundle]] = per_run(dict)


@dataclass(frozen=True, eq=False)
class Files:
    """Some arrays of one file, or of several that are joined as `concat` does with the options of `joining`."""

    addresses: Sequence[str]
    keys: Sequence[str]
    joining: Mapping[str, str]
    folder: str
    stamps: dict[str, FileStamp | None] = field(default_factory=dict)
    """The version of each file that has been read, operands too. A copy in another process must read the same."""

    def bundle(self) -> Bundle:
        if self not in _joined():
            first, *others = map(self._read, self.addresses)
            if others or self.joining:
                concat = find_op("concat")
                step = Apply(concat, {**concat.parse(self.joining), "with": tuple(others)})
                (result,) = StepBuilder(Pipeline((step,)), _reader(), planning=False).build(first)
                first = result.parts[0].bundle
            _joined()[self] = first
        return _joined()[self]

    def _read(self, text: str) -> Bundle:
        address = parse_address(text, self.folder)
        bundle = _reader().bundle(address)
        if not self.keys:
            bundle.require_intact()
            return bundle
        with error_context(address.path):
            bundle = bundle if UNNAMED in self.keys else to_table(bundle)
            named = bundle.matching(self.keys)
        # The names of columns, and the maps of ids, are what files are matched by.
        axes = {axis for key in named for axis in (*bundle[key].dims[1:], bundle[key].refers_to)}
        names = {key: False for axis, key in bundle.indexes.items() if axis in axes and key not in named}
        return bundle.with_fields(listed=names).only({*named, *names}.__contains__)

    def record_versions(self) -> None:
        for path, stamp in read_stamps().items():
            if _version(self.stamps.setdefault(path, stamp)) != _version(stamp):
                raise _changed(path)

    def require_unchanged(self) -> None:
        for path, stamp in list(self.stamps.items()):
            if _version(read_stamp(path)) != _version(stamp):
                raise _changed(path)


def _version(stamp: FileStamp | None) -> FileStamp | None:
    """Return what stays the same when a file is only linked, or its permissions change."""
    return stamp and stamp._replace(ctime_ns=0)


def _changed(path: str) -> FileError:
    return FileError(f"{os.path.relpath(path)} has changed since the dataset was opened.", hint="Open it again.")


@dataclass(frozen=True, eq=False)
class Chain:
    """Calls that run as the steps of a pipeline do: after a split, each works on all parts, and is fitted on train."""

    origin: Files | Branch
    calls: tuple[Call, ...] = ()

    @property
    def files(self) -> Files:
        return self.origin if isinstance(self.origin, Files) else self.origin.chain.files

    def build(self, *, planning: bool = False, saves: bool = False) -> list[StepResult]:
        """Return each step's result. With `saves`, one more has the outputs of the last step's --save-fit."""
        steps: list[Step] = [Apply(op, read_arguments(op, given), op.name) for op, given in self.calls]
        if saves and isinstance(last := steps[-1], Apply):
            steps[-1:] = with_saved_fit(last)
        pipeline = expand_globs_on_disk(Pipeline(tuple(steps), self.files.folder))
        return StepBuilder(pipeline, _reader(), planning=planning).build(self.origin.bundle())

    def parts(self) -> Sequence[Part]:
        self.files.require_unchanged()
        parts = self.build()[-1].parts if self.calls else [Part(self.origin.bundle())]
        self.files.record_versions()
        return parts


@dataclass(frozen=True, eq=False)
class Branch:
    """The result of a chain, or if that has several parts, one of them."""

    chain: Chain
    part: int | None = None

    def bundle(self) -> Bundle:
        return self.chain.parts()[self.part or 0].bundle

    def then(self, call: Call) -> Chain:
        """Return the chain with one more call. A part that is cut again starts a chain of its own."""
        if self.part is not None and call[0].output_fields:
            return Chain(self, (call,))
        return Chain(self.chain.origin, (*self.chain.calls, call))
