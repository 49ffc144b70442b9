"""Applies a pipeline's steps to bundles: first to specs alone, which checks them, and then to lazy arrays."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple

from tensorprep.engine.runtime.reporting import Stage
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.io.address import Address, parse_address
from tensorprep.io.reading import Reader
from tensorprep.io.storage.paths import is_folder, real_path
from tensorprep.io.writing import check_output, check_output_name
from tensorprep.model.bundle import UNNAMED, AxisPlace, Bundle, Part
from tensorprep.model.errors import UsageError
from tensorprep.model.lazy import map_sequence
from tensorprep.model.wording import format_list
from tensorprep.ops.base.fitted_op import FittedOp
from tensorprep.ops.base.kinds import NAMED_ARRAY, OPERAND_KINDS, SIZES
from tensorprep.ops.base.op import Op
from tensorprep.pipeline import patterns
from tensorprep.pipeline.fitting import LeakGuard, fit_parts, match_states
from tensorprep.pipeline.memory import require_held_bytes, require_memory, require_room_for_parts
from tensorprep.pipeline.operands import bind, operand_addresses
from tensorprep.pipeline.pending_files import PendingFiles
from tensorprep.pipeline.steps import Apply, Load, Pipeline, Save, Step

_ARRAY_KINDS = (*OPERAND_KINDS, NAMED_ARRAY, SIZES)
KeysRead = dict[str, set[str | None]]
"""By real path. None stands for the whole file."""


class StepResult(NamedTuple):
    """The arrays after one step, and what is left to do for it: values to verify, or outputs to write."""

    step: Step
    stage: Stage
    parts: Sequence[Part]
    """Left empty for a `Load` that another follows. Thousands of inputs would each keep all those before."""
    loaded: Bundle = Bundle()
    """For `Load`."""
    ops: Sequence[tuple[Op, Sequence[Part]]] = ()
    """For `Apply`: the op as bound to each part before it, and what it made of that part."""
    outputs: Sequence[tuple[Address, Bundle]] = ()
    addresses: Sequence[Address] = ()
    labels: Sequence[patterns.Labels] = ()
    """For `Save`. Very many outputs are made anew whenever they are read, so their names are also listed apart."""
    states: Sequence[Part] = ()
    """For `Apply`: what its op has learnt."""
    held_bytes: int = 0
    """While planning, the memory that the step needs in one piece, beyond blocks that fit any budget."""


class StepBuilder:
    """Builds the result of each step, and writes nothing.

    With `planning`, no values are read either, and sizes that depend on them are None.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        reader: Reader,
        *,
        planning: bool,
        pending: PendingFiles | None = None,
        leaks: LeakGuard | None = None,
        keys_read: KeysRead | None = None,
    ) -> None:
        """`leaks` and `keys_read` are those of earlier steps, if the pipeline goes on from their result."""
        self._pipeline, self._planning = pipeline, planning
        self._shared_reader = reader
        self._reader = Reader(reader.known)
        """While planning, it also holds the predicted specs of files that are yet to be written."""
        self._pending = pending or PendingFiles()
        self._keys_read = {} if keys_read is None else keys_read
        self._outputs: set[Address] = set()
        self.leaks = leaks or LeakGuard()
        self._is_chain = bool(leaks) or sum(isinstance(step, Apply) for step in pipeline.steps) > 1
        """Whether there are several ops. Only then can one step read an array again that another has read."""

    def build(self, start: Bundle | None = None) -> list[StepResult]:
        """Return the steps' results, up to the first step that must wait for an earlier one's file."""
        if self._planning:
            self._check_without_data()
        return self._build(self._pipeline.steps, [Part(start or Bundle())])

    def _check_without_data(self) -> None:
        """Refuse bad options and file names at once, as planning may first have to parse a large text file."""
        folder, labels, has_saved = self._pipeline.folder, dict[str, int](), False
        for step in self._pipeline.steps:
            with Stage(step.label).active():
                for path, _ in () if has_saved else step_inputs(step, folder, self._exists):
                    if path != "-" and not self._exists(path) and not is_folder(path):
                        self._reader.whole(Address(path))
                if isinstance(step, Apply):
                    labels |= dict.fromkeys(step.op.output_fields, 0)
                    if not any(step.op.params()[name].kind in _ARRAY_KINDS for name in step.params):
                        step.op(step.params)  # validates them
                elif isinstance(step, Save):
                    has_saved = True
                    address = parse_address(patterns.fill_pattern(step.pattern, labels), folder, self._exists)
                    if not patterns.fields(os.path.splitext(step.pattern)[1]):
                        check_output_name(address, step.options)

    def build_segments(self) -> Iterator[list[StepResult]]:
        """Yield the results of all steps, in segments. The caller writes each one's outputs, for the next to read."""
        steps = self._pipeline.steps
        parts: Sequence[Part] = [Part(Bundle())]
        while True:
            results = self._build(steps, parts)
            yield results
            steps, parts = steps[len(results) :], results[-1].parts
            if not steps:
                return
            for path in self._pending.writes:
                self._reader.known.pop(path, None)
            self._pending = PendingFiles()
            planner = StepBuilder(self._pipeline, self._reader, planning=True)
            planner._keys_read, planner._outputs = deepcopy(self._keys_read), set(self._outputs)
            planner._build(steps, parts)

    def _build(self, steps: Sequence[Step], parts: Sequence[Part]) -> list[StepResult]:
        results: list[StepResult] = []
        for number, step in enumerate(steps):
            with (stage := Stage(step.label)).active():
                if not self._prepare_inputs(step):
                    break
                if not isinstance(step, Save) or number < len(steps) - 1:
                    require_room_for_parts(parts)
                if isinstance(step, Load):
                    if results and isinstance(results[-1].step, Load):
                        results[-1] = results[-1]._replace(parts=[])
                    results.append(self._load(step, stage, parts))
                elif isinstance(step, Apply):
                    results.append(self._apply(step, stage, parts, steps[number + 1 :]))
                elif step.of_fit:
                    saved = self._save(step, stage, list(results[-1].states), is_last=number == len(steps) - 1)
                    results.append(saved._replace(parts=parts))
                else:
                    results.append(self._save(step, stage, parts, is_last=number == len(steps) - 1))
            parts = results[-1].parts
        for path, bundle in self._reader.known.items():
            if path not in self._pending.writes:
                self._shared_reader.known[path] = bundle
        return results

    def _prepare_inputs(self, step: Step) -> bool:
        """Return whether the step's files can be read. A pending one can only be predicted, for planning."""
        if not self._pending.writes:
            return True
        for address in step_inputs(step, self._pipeline.folder, self._exists):
            path = real_path(address.path)
            if path in self._pending.writes:
                bundle = self._pending.predict(path, address.key) if self._planning else None
                if bundle is None:
                    return False
                self._reader.known[path] = bundle.replace(origin=address.path)
        return True

    def _exists(self, path: str) -> bool:
        return self._reader.exists(path) or real_path(path) in self._pending.writes

    def _record_read(self, address: Address) -> None:
        self._keys_read.setdefault(real_path(address.path), set()).add(address.key)

    def _load(self, step: Load, stage: Stage, parts: Sequence[Part]) -> StepResult:
        address = parse_address(step.address, self._pipeline.folder, self._reader.exists)
        loaded = self._reader.bundle(address)
        self._record_read(address)
        if step.name is not None:
            loaded = loaded.under(step.name)

        def add_to(bundle: Bundle) -> Bundle:
            if not bundle.variables:
                return bundle.merged(loaded)
            from tensorprep.engine.tables import merge_tables

            return merge_tables(bundle, loaded)

        return StepResult(step, stage, [part._replace(bundle=add_to(part.bundle)) for part in parts], loaded)

    def _apply(self, step: Apply, stage: Stage, parts: Sequence[Part], later: Sequence[Step]) -> StepResult:
        for address in operand_addresses(step, self._pipeline.folder, self._reader.exists):
            self._record_read(address)
        saves = [each for each in later if isinstance(each, Save) and not each.of_fit]
        fields = {name for save in saves for name in patterns.fields(save.pattern)} if saves else step.op.output_fields
        next_options = later[0].params if later and isinstance(later[0], Apply) else {}
        ops, states, own_states, held_bytes = [], [], [], 0
        for number, part in enumerate(parts):
            op, bundle = self.bind(step, part.bundle, parts)
            op = op.for_outputs(fields).for_next_step(next_options).for_part(part, parts)
            if isinstance(op, FittedOp):
                if number == 0:
                    binder = partial(self.bind, step, parts=parts)
                    states = fit_parts(op, bundle, parts, binder, planning=self._planning)
                    own_states = match_states(states, parts)
                if states:
                    op = op.replace(state=own_states[number])
            if self._planning:
                made: Sequence[Part] = op.plan_parts(bundle)
                held_bytes = max(held_bytes, require_memory(op, bundle, made))
            else:
                made = self._run_op(op, bundle)
            if number == 0 and self._is_chain:
                self.leaks.add_step(step.label, op, bundle, made)
            cuts = tuple(op.move_axis(bundle, cut) for cut in part.cuts)
            ops.append((op, map_sequence(partial(_nest, labels=part.labels, cuts=cuts), made)))
        results = ops[0][1] if len(ops) == 1 else [each for _, made in ops for each in made]
        return StepResult(step, stage, results, ops=ops, states=states, held_bytes=held_bytes)

    def bind(self, step: Apply, bundle: Bundle, parts: Sequence[Part]) -> tuple[Op, Bundle]:
        """Return the step's op and its input, in which arrays that will be read again are cached."""
        op = bind(step, bundle, self._reader, self._pipeline.folder, parts)
        if _names_a_column(op, bundle):
            from tensorprep.engine.tables import to_table

            bundle = to_table(bundle)
            op = bind(step, bundle, self._reader, self._pipeline.folder, parts)
        if self._planning or not self._is_chain:
            return op, bundle
        cached = _cache_arrays(bundle, op.extra_reads(bundle))
        if cached is not bundle:
            op = bind(step, cached, self._reader, self._pipeline.folder, parts)
        return op, cached

    def _run_op(self, op: Op, bundle: Bundle) -> Sequence[Part]:
        require_held_bytes(op, bundle)
        made, only_parts = op.run_parts(bundle), self._pipeline.only_parts
        if op.output_fields and only_parts is not None:
            made = made[only_parts.start : only_parts.stop]
        return made

    def _save(self, step: Save, stage: Stage, parts: Sequence[Part], *, is_last: bool) -> StepResult:
        if not is_last and not self._planning:
            parts = [part._replace(bundle=_cache_arrays(part.bundle, part.bundle.arrays)) for part in parts]
        addresses, labels = [], []
        for part in parts:
            address = patterns.locate_output(step.pattern, part.labels, self._pipeline.folder, self._exists)
            self._require_unique(address, step, parts)
            require_whole_file_read(address, self._keys_read, self._reader)
            if step.of_fit or patterns.has_value_names(step.pattern, part.labels):
                self._require_not_read(address, "--save-fit" if step.of_fit else "a group's part")
            check_output(address, part.bundle, step.options)
            addresses.append(address)
            labels.append(part.labels)
            if not is_last:
                self._pending.add(address, part.bundle, step.options)
        patterns.check_value_names(step.pattern, labels)
        outputs = map_sequence(lambda number: (addresses[number], parts[number].bundle), range(len(parts)))
        return StepResult(step, stage, parts, outputs=outputs, addresses=addresses, labels=labels)

    def _require_unique(self, address: Address, step: Save, parts: Sequence[Part]) -> None:
        output = Address(real_path(address.path), address.key)
        if output in self._outputs:
            varying = [name for name in parts[0].labels if len({part.labels[name] for part in parts}) > 1]
            unnamed = [name for name in varying if name not in patterns.fields(step.pattern)]
            hint = f"Put {{{unnamed[0]}}} in its name." if unnamed else "Give each output its own name."
            if unnamed and address.path == "-":
                hint = "A pipe carries one part. To go on with all of them, put the steps in a YAML pipeline."
            raise UsageError(f"{address} would be written more than once.", hint=hint)
        self._outputs.add(output)

    def _require_not_read(self, address: Address, what: str) -> None:
        """Refuse an output that is named after an input, and cannot be meant to update it."""
        keys = self._keys_read.get(real_path(address.path), set())
        if None in keys and address.key is not None:
            keys = {*keys, *self._reader.bundle(Address(address.path)).arrays}
        if keys and address.key in {None, *keys}:
            raise UsageError(f"{what} would replace the input {address}.", hint="Give it a folder or a prefix.")


def require_whole_file_read(address: Address, keys_read: KeysRead, reader: Reader) -> None:
    """Refuse to replace a whole file of which only some keys were read."""
    if address.key is not None or address.path == "-":
        return
    keys = keys_read.get(real_path(address.path), {None})
    if None in keys:
        return
    whole = reader.bundle(Address(address.path))
    read = {name for key in keys for name in reader.bundle(Address(address.path, key)).arrays}
    if lost := [name for name in [*whole.arrays, *whole.opaque] if name not in read]:
        key = min(key or "" for key in keys)
        raise UsageError(
            f"replacing {address.path} would lose {format_list(lost, 6)}.",
            hint=f"Read the whole file with --key {key}, or write to {address.path}:{key}.",
        )


def step_inputs(step: Step, folder: str, exists: Callable[[str], bool]) -> Iterator[Address]:
    """Yield the addresses that a step reads."""
    if isinstance(step, Load):
        yield parse_address(step.address, folder, exists)
    elif isinstance(step, Apply):
        yield from operand_addresses(step, folder, exists)


def _names_a_column(op: Op, bundle: Bundle) -> bool:
    """Return whether the op asks for a column of the table that the matrix `x` is derived from."""
    columns = bundle[UNNAMED].columns if UNNAMED in bundle.variables else {}
    patterns = [pattern for pattern in op.named_keys() if pattern != UNNAMED] if columns else []
    return any(pattern in columns or fnmatch.filter(columns, pattern) for pattern in patterns)


def _nest(part: Part, labels: Mapping[str, str | int], cuts: tuple[AxisPlace, ...]) -> Part:
    """Return what an op has made of an earlier part, which had these labels and cuts."""
    return Part(
        _tidied(part.bundle), {**labels, **part.labels} if labels else part.labels, part.report, (*cuts, *part.cuts)
    )


def _tidied(bundle: Bundle) -> Bundle:
    """Return a step's result without the file's other readings, or what accompanied an axis that is now gone."""
    orphans = {
        key
        for key, each in bundle.variables.items()
        if not each.listed and any(each.dims) and each.dim() not in bundle.sizes
    }
    if not orphans and not bundle.views:
        return bundle
    return bundle.only(lambda key: key not in orphans).replace(views={})


def _cache_arrays(bundle: Bundle, keys: Iterable[str]) -> Bundle:
    """Return the bundle with these arrays computed at most once, or the same bundle if none needs a cache.

    A plain chain reads each result once, as the input of the step that replaces it. Any other read comes here first.
    """
    caches = {}
    for key in keys:
        source = bundle.arrays.get(key)
        if source and source.spec.rank:
            cache = cache_unless_rereadable(source)
            if cache is not source:
                caches[key] = cache
    return bundle.with_fields(data=caches) if caches else bundle
