"""What a lazy dataset is: the addresses of some files, and the calls of ops on them. It holds nothing that is open."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from tensorprep.api.arguments import read_arguments
from tensorprep.api.versions import Versions
from tensorprep.engine.tables import merge_tables, to_table
from tensorprep.io.address import Address, parse_address
from tensorprep.io.reading import Reader
from tensorprep.io.storage.paths import real_path
from tensorprep.io.storage.tracking import per_run
from tensorprep.model.bundle import UNNAMED, Bundle, Part
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.variable import Axis
from tensorprep.ops.base.fitted_op import EACH, FittedOp
from tensorprep.ops.base.op import Op
from tensorprep.ops.base.output_fields import SPLIT
from tensorprep.ops.registry import find_op
from tensorprep.ops.shared.alignment import align
from tensorprep.pipeline.builder import KeysRead, StepBuilder, StepResult, require_whole_file_read
from tensorprep.pipeline.fitting import LeakGuard, learns_across_parts
from tensorprep.pipeline.globs import expand_globs_on_disk
from tensorprep.pipeline.steps import Apply, Pipeline, Step, with_saved_fit

Call = tuple[type[Op], Mapping[str, Any]]
"""An op, with its arguments as Python gave them."""
CELLS = "cells"
_reader = per_run(Reader)
_keys_read: Callable[[], KeysRead] = per_run(dict)
_joined: Callable[[], dict[Files, Bundle]] = per_run(dict)
_left_out: Callable[[], dict[Files, set[str]]] = per_run(dict)
_built: Callable[[], WeakKeyDictionary[Chain, Built]] = per_run(WeakKeyDictionary)


def require_nothing_lost(target: Address) -> None:
    """Refuse to replace a file of which the current run's datasets have only some arrays."""
    try:
        require_whole_file_read(target, _keys_read(), _reader())
    except UsageError as error:
        error.hint = "Open all of it, or write to another file."
        raise


@dataclass(frozen=True, eq=False)
class Files:
    """Some arrays of one file, or of several that are joined as `concat` does with the options of `joining`."""

    inputs: Mapping[str | None, Sequence[str]]
    """The addresses to join, under None or under each of the names that they are to have side by side."""
    keys: Sequence[str]
    axis: Axis | None
    joining: Mapping[str, Any]
    table: Mapping[str, Any]
    """Options of `from-table`. With any, it reads the files."""
    folder: str
    versions: Versions = field(default_factory=Versions)

    @property
    def addresses(self) -> list[str]:
        return [address for each in self.inputs.values() for address in each]

    def bundle(self) -> Bundle:
        if self not in _joined():
            _joined()[self] = self._join(self.inputs[None]) if None in self.inputs else self._merge()
        return _joined()[self]

    def _merge(self) -> Bundle:
        named = {name: self._join(addresses).under(name) for name, addresses in self.inputs.items() if name}
        bundle = reduce(merge_tables, named.values())
        aligned: Collection[str] = ()
        with suppress(UsageError):
            aligned = align(bundle, (), self.row_axis(bundle) or 0, rows_only=True).axes
        if not all(any(f"{key}/".startswith(f"{name}/") for key in aligned) for name in named):
            raise UsageError(
                f"the files do not have the same rows: {bundle.describe()}.",
                hint="They must be equally long. Pick one array as FILE:KEY, or match rows by their ids with join.",
            )
        return bundle

    def _join(self, addresses: Sequence[str]) -> Bundle:
        first, *others = map(self._read, addresses)
        if not (others or self.joining):
            return first
        options = {**self.joining, "with": tuple(others), "axis": self.row_axis(first)}
        try:
            return self._run(Apply(find_op("concat"), options), first)
        except (UsageError, DataError) as error:
            if len({frozenset((key, each.spec.rank) for key, each in b.arrays.items()) for b in (first, *others)}) > 1:
                hint = 'For arrays side by side, name each file: open({"x": FILE, "y": FILE}).'
                error.hint = f"{error.hint} {hint}".strip()
            raise

    def _run(self, step: Apply, start: Bundle) -> Bundle:
        (result,) = StepBuilder(Pipeline((step,), self.folder), _reader(), planning=False).build(start)
        return result.parts[0].bundle

    @contextmanager
    def naming_left_out(self) -> Iterator[None]:
        """Say so if an error is about an array that the file has, and `keys` did not pick."""
        try:
            yield
        except UsageError as error:
            for key in _left_out().get(self, ()):
                if f"'{key}'" in error.message:
                    error.hint = f"The `keys` of open left '{key}' out."
            raise

    def row_axis(self, bundle: Bundle) -> Axis | None:
        """Return the label of the rows, if they are not simply the first axis. Of genes x cells, they are the cells."""
        return self.axis or (CELLS if bundle.axis_required and CELLS in bundle.sizes else None)

    def _read(self, text: str) -> Bundle:
        address = parse_address(text, self.folder)
        if self.table:
            op = find_op("from-table")
            bundle = self._run(Apply(op, read_arguments(op, {"path": text, **self.table})), Bundle())
        else:
            bundle = _reader().bundle(address)
        keys_read = _keys_read().setdefault(real_path(address.path), set())
        if not self.keys:
            bundle.require_intact()
            keys_read.add(address.key)
            return bundle
        with error_context(address.path):
            bundle = bundle if UNNAMED in self.keys else to_table(bundle)
            named = bundle.matching(self.keys)
        _left_out()[self] = bundle.arrays.keys() - named
        keys_read.update(named if address.key or len(named) < len({**bundle.arrays, **bundle.opaque}) else [None])
        # Files and operands are matched by the names of axes and the maps of ids. Joining would hold those of rows.
        axes = {axis for key in named for axis in (*bundle[key].dims, bundle[key].refers_to)}
        if len(self.addresses) > 1:
            axes -= {self.row_axis(bundle) or bundle.label(named[0])} - {bundle[key].refers_to for key in named}
        names = {key: False for axis, key in bundle.indexes.items() if axis in axes and key not in named}
        return bundle.with_fields(listed=names).only({*named, *names}.__contains__)


class Built(NamedTuple):
    """What the calls of a chain have made."""

    results: list[StepResult]
    parts: Sequence[Part]
    leaks: LeakGuard


@dataclass(frozen=True, eq=False)
class Chain:
    """Calls that run as the steps of a pipeline do: after a split, each works on all parts, and is fitted on train."""

    origin: Files | Branch
    calls: tuple[Call, ...] = ()

    @property
    def files(self) -> Files:
        return self.origin if isinstance(self.origin, Files) else self.origin.chain.files

    def build(self, *, planning: bool = False, saves: bool = False) -> Built:
        """Return the result, which a run makes once. With `saves`, one more step has the last one's --save-fit."""
        with self.files.versions.watching():
            if planning or saves:
                return self._build(planning, saves)
            if self not in _built():
                _built()[self] = self._build(planning, saves)
            return _built()[self]

    def _build(self, planning: bool, saves: bool) -> Built:
        leaks = None
        if isinstance(self.origin, Files):
            start = self.origin.bundle()
        else:
            before, number = self.origin.build(planning=planning)
            start = before.parts[number].bundle
            if _is_training(before.parts, number):  # nothing was learnt from the others
                leaks = copy.copy(before.leaks)
        steps: list[Step] = [Apply(op, read_arguments(op, given), op.name) for op, given in self.calls]
        if saves and isinstance(last := steps[-1], Apply):
            steps[-1:] = with_saved_fit(last)
        pipeline = expand_globs_on_disk(Pipeline(tuple(steps), self.files.folder))
        builder = StepBuilder(pipeline, _reader(), planning=planning, leaks=leaks, keys_read=_keys_read())
        results = builder.build(start)
        return Built(results, results[-1].parts if results else [Part(start)], builder.leaks)


@dataclass(frozen=True, eq=False)
class Branch:
    """The result of a chain, or if that has several parts, one of them."""

    chain: Chain
    part: int | None = None

    def then(self, call: Call) -> Branch:
        """Return the branch with one more call. A part that is cut again starts a chain of its own."""
        if self.part is not None and call[0].output_fields:
            return Branch(Chain(self, (call,)))
        return Branch(Chain(self.chain.origin, (*self.chain.calls, call)), self.part)

    def before(self, count: int) -> Branch:
        """Return the branch after only so many calls of its chain. It shares nothing that a run keeps for this one."""
        calls = self.chain.calls[:count]
        return Branch(Chain(self.chain.origin, calls), self.part if any(op.output_fields for op, _ in calls) else None)

    def history(self) -> list[tuple[Branch, Call]]:
        """Return each call since `open`, with the branch that it was made on."""
        origin = self.chain.origin
        own = [(self.before(count), call) for count, call in enumerate(self.chain.calls)]
        return own if isinstance(origin, Files) else origin.history() + own

    def learns(self, call: Call) -> bool:
        """Return whether a call would learn something from the rows that other parts should share."""
        op, given = call
        if not issubclass(op, FittedOp):
            return False
        built, number = self.build(planning=True)
        part, fit = built.parts[number], None if given.get("fit") is None else EACH
        step = Apply(op, read_arguments(op, {**given, "fit": fit}))
        builder = StepBuilder(Pipeline((), self.chain.files.folder), _reader(), planning=True)
        bound, bundle = builder.bind(step, part.bundle, built.parts)
        assert isinstance(bound, FittedOp)
        return learns_across_parts(bound, bundle, part) if part.cuts else bound.learns(bundle) is not None

    def bundle(self) -> Bundle:
        built, number = self.build()
        return built.parts[number].bundle

    def build(self, *, planning: bool = False, saves: bool = False) -> tuple[Built, int]:
        """Return the chain's result, and the number of this part in it.

        Calls that do not suit the other parts, as a mask of this one's rows does not, work on it alone.
        """
        try:
            return self.chain.build(planning=planning, saves=saves), self.part or 0
        except (UsageError, DataError) as error:
            calls = self.chain.calls
            if self.part is None or calls[-1][0].output_fields:
                raise
            shared, parts = self._find_shared_calls(planning)
            alone = Chain(shared, calls[len(shared.chain.calls) :]).build(planning=planning, saves=saves)
            if name := _find_step_needing_others(alone, parts, self.part):
                error.context.insert(0, "in another part")
                error.hint = f"{name} needs that part too. Call it earlier, or give it `fit` if it takes that."
                raise
            return alone._replace(parts=[alone.parts[0]._replace(cuts=parts[self.part].cuts)]), 0

    def _find_shared_calls(self, planning: bool) -> tuple[Branch, Sequence[Part]]:
        """Return the branch up to the last call that suits all parts, and those parts."""
        shared = self.before(len(self.chain.calls) - 1)
        if shared.chain.calls[-1][0].output_fields:
            return shared, shared.chain.build(planning=planning).parts
        with suppress(UsageError, DataError):
            return shared, shared.chain.build(planning=planning).parts
        return shared._find_shared_calls(planning)


def _is_training(parts: Sequence[Part], number: int) -> bool:
    return SPLIT in parts[0].labels and parts[number].labels[SPLIT] == parts[0].labels[SPLIT]


def _find_step_needing_others(alone: Built, parts: Sequence[Part], number: int) -> str | None:
    """Return the name of an op that has seen one part alone, and would have drawn on the others."""
    bundle = parts[number].bundle
    for result in alone.results:
        for op, made in result.ops:
            is_fitted_here = isinstance(op, FittedOp) and not isinstance(op.fit, Bundle) and op.fit != EACH
            learns = isinstance(op, FittedOp) and is_fitted_here and op.learns(bundle) is not None
            if (learns and not _is_training(parts, number)) or type(op).for_part is not Op.for_part:
                return op.name
            bundle = made[0].bundle
    return None
