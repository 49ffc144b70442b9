"""Carries bundles through a pipeline's steps: first with specs alone, then with lazy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

from tensorprep.engine.axis_names import reconcile_labels
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.runtime.reporting import Stage
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.streams import row_memory
from tensorprep.io.address import Address, parse_address
from tensorprep.io.reading import Reader, real_path
from tensorprep.io.writing import check_output
from tensorprep.model.bundle import Bundle, Part
from tensorprep.model.errors import UsageError
from tensorprep.model.spec import product
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.base.graph_op import note_detached_entries
from tensorprep.ops.base.op import Op
from tensorprep.pipeline import patterns
from tensorprep.pipeline.forecast import Forecast
from tensorprep.pipeline.operands import bind, operand_addresses
from tensorprep.pipeline.steps import Apply, Load, Pipeline, Save, Step


class PlannedStep(NamedTuple):
    """What one step came to."""

    step: Step
    stage: Stage
    parts: list[Part]
    """The data in hand after it."""
    ops: Sequence[tuple[Op, list[Part]]] = ()
    """For `Apply`: the op as bound to each part before it, and what it made of that part."""
    outputs: Sequence[tuple[Address, Bundle]] = ()
    """For `Save`."""
    memory: int = 0
    """The bytes that it must hold at once, beyond blocks that fit any budget."""


class Walk:
    """Nothing is written. With `planning`, no values are read either, and sizes that depend on them are None."""

    def __init__(self, pipeline: Pipeline, reader: Reader, *, planning: bool, forecast: Forecast | None = None) -> None:
        self._pipeline, self._planning = pipeline, planning
        self._files = reader
        self._reader = Reader(reader.known)
        """While planning, also sees the forecast of each file that a step reads."""
        self._forecast = forecast or Forecast()
        self._loaded: dict[str, set[str | None]] = {}
        self._saved: set[Address] = set()

    def visits(self, start: Bundle | None = None) -> list[PlannedStep]:
        """Visit the steps, up to the first that cannot go on until a saved file is really written."""
        return self._visit(self._pipeline.steps, [Part(start or Bundle())])

    def segments(self) -> Iterator[list[PlannedStep]]:
        """Visit all the steps. The caller must write each segment's outputs, which the next may then read."""
        steps, parts = self._pipeline.steps, [Part(Bundle())]
        while True:
            visits = self._visit(steps, parts)
            yield visits
            steps, parts = steps[len(visits) :], visits[-1].parts
            if not steps:
                return
            for path in self._forecast.files:
                self._reader.known.pop(path, None)
            self._forecast = Forecast()
            planner = Walk(self._pipeline, self._reader, planning=True)
            planner._loaded, planner._saved = deepcopy(self._loaded), set(self._saved)
            planner._visit(steps, parts)

    def _visit(self, steps: Sequence[Step], parts: list[Part]) -> list[PlannedStep]:
        visits: list[PlannedStep] = []
        for number, step in enumerate(steps):
            stage, later = Stage(step.label), steps[number + 1 :]
            with stage.active():
                if not self._provide_inputs(step):
                    break
                if isinstance(step, Load):
                    visits.append(PlannedStep(step, stage, self._load(step, parts)))
                elif isinstance(step, Apply):
                    visits.append(self._apply(step, stage, parts, later))
                else:
                    visits.append(self._save(step, stage, parts, later))
            parts = visits[-1].parts
        unwritten = self._forecast.files
        self._files.known |= {path: bundle for path, bundle in self._reader.known.items() if path not in unwritten}
        return visits

    def _provide_inputs(self, step: Step) -> bool:
        """Whether the step's files can be had. One that is not yet written can only be forecast, for planning."""
        if not self._forecast.files:
            return True
        for address in step_inputs(step, self._pipeline.folder, self._exists):
            path = real_path(address.path)
            if path in self._forecast.files:
                bundle = self._forecast.lookup(path, address.key)
                if bundle is None or not self._planning:
                    return False
                self._reader.known[path] = bundle.replace(origin=address.path)
        return True

    def _exists(self, path: str) -> bool:
        return self._reader.exists(path) or real_path(path) in self._forecast.files

    def _load(self, step: Load, parts: list[Part]) -> list[Part]:
        address = parse_address(step.address, self._pipeline.folder, self._reader.exists)
        bundle = self._reader.bundle(address)
        self._loaded.setdefault(real_path(address.path), set()).add(address.key)
        bundle = bundle if step.name is None else bundle.under(step.name)
        added = (reconcile_labels(part.bundle, bundle, compare_names=not self._planning) for part in parts)
        return [part._replace(bundle=part.bundle.merged(each)) for part, each in zip(parts, added, strict=True)]

    def _apply(self, step: Apply, stage: Stage, parts: list[Part], later: Sequence[Step]) -> PlannedStep:
        fields = {name for each in later if isinstance(each, Save) for name in patterns.fields(each.pattern)}
        has_outputs = any(isinstance(each, Save) for each in later)
        for address in operand_addresses(step, self._pipeline.folder, self._reader.exists):
            self._loaded.setdefault(real_path(address.path), set()).add(address.key)
        ops, memory = [], 0
        for part in parts:
            op = bind(step, part.bundle, self._reader, self._pipeline.folder)
            op = op.for_outputs(fields if has_outputs else op.labels)
            made = op.plan_parts(part.bundle) if self._planning else op.run_parts(part.bundle)
            if op.labels and not self._planning and (share := self._pipeline.only_parts) is not None:
                made = made[share.start : share.stop]
            ops.append((op, [each._replace(labels={**part.labels, **each.labels}) for each in made]))
            if self._planning:
                memory = max(memory, _memory_needed(op, part.bundle, made))
            elif made:
                note_detached_entries(part.bundle, made[0].bundle)
        return PlannedStep(step, stage, [each for _, made in ops for each in made], ops, memory=memory)

    def _save(self, step: Save, stage: Stage, parts: list[Part], later: Sequence[Step]) -> PlannedStep:
        if later and not self._planning:
            parts = [part._replace(bundle=_computed_once(part.bundle)) for part in parts]
        outputs = []
        for part in parts:
            address = patterns.locate_output(step.pattern, part.labels, self._pipeline.folder, self._exists)
            self._claim(address, step, parts)
            check_output(address, part.bundle, step.options)
            outputs.append((address, part.bundle))
            if later:
                self._forecast.add(address, part.bundle, step.options)
        return PlannedStep(step, stage, parts, outputs=outputs)

    def _claim(self, address: Address, step: Save, parts: list[Part]) -> None:
        """Refuse an output that would lose another output, or the rest of an input."""
        claim = Address(real_path(address.path), address.key)
        if claim in self._saved:
            varying = [name for name in parts[0].labels if len({part.labels[name] for part in parts}) > 1]
            unnamed = [name for name in varying if name not in patterns.fields(step.pattern)]
            remedy = f"Put {{{unnamed[0]}}} in its name." if unnamed else "Give each output its own name."
            raise UsageError(f"{address} would be written more than once.", hint=remedy)
        self._saved.add(claim)
        keys = self._loaded.get(claim.path, {None})
        if address.key is None and None not in keys and claim.path != "-":
            whole = self._reader.bundle(Address(address.path))
            read = {name for key in keys for name in whole.at(key or "").arrays}
            lost = [name for name in [*whole.arrays, *whole.opaque] if name not in read]
            if lost:
                key = min(key or "" for key in keys)
                raise UsageError(
                    f"replacing {address.path} would lose {format_list(lost, 6)}.",
                    hint=f"Read the whole file with --key {key}, or write to {address.path}:{key}.",
                )


def step_inputs(step: Step, folder: str, exists: Callable[[str], bool]) -> Iterator[Address]:
    """The addresses that a step reads."""
    if isinstance(step, Load):
        yield parse_address(step.address, folder, exists)
    elif isinstance(step, Apply):
        yield from operand_addresses(step, folder, exists)


def _computed_once(bundle: Bundle) -> Bundle:
    """What is saved and then used again should not be sorted twice."""
    return bundle.with_arrays(
        {key: cache_unless_rereadable(source) for key, source in bundle.arrays.items() if source.spec.rank}
    )


def _memory_needed(op: Op, before: Bundle, made: Sequence[Part]) -> int:
    """Return what the op must hold beyond blocks, or refuse it if that is more than the budget."""
    held = op.held_bytes(before)
    budget().require(held, "its index")
    changed = {
        key: new for part in made for key, new in part.bundle.arrays.items() if new is not before.arrays.get(key)
    }
    whole = [source.spec for source in changed.values() if source.spec.layout == "row_sparse"]
    if op.needs_whole_rows:
        specs = [source.spec for source in (*changed.values(), *map(before.arrays.get, changed)) if source]
        whole += [spec for spec in specs if not spec.sparse]
    rows = {row_memory(product(spec.shape[1:]) or 0, spec.dtype): spec for spec in whole}
    widest = max(rows, default=0)
    if widest:
        budget().require(held + widest, f"a row of {format_shape(rows[widest].shape[1:])} values")
    return held + widest
