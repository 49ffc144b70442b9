"""`compute`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tensorprep.engine.axes import tie
from tensorprep.engine.axis_names import share_names
from tensorprep.engine.executors.elementwise import round_widened
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.widened import Widened
from tensorprep.engine.tables import to_table
from tensorprep.model.bundle import UNNAMED, AxisPlace, Bundle
from tensorprep.model.dtypes import (
    FLOAT32,
    format_dtype,
    is_float,
    is_integer_or_float,
    is_narrow_float,
    is_numeric,
    is_temporal,
)
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec, may_match
from tensorprep.model.table import ROWS
from tensorprep.model.variable import Axis, Dims, Effect, Variable
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import require_free, require_unmapped
from tensorprep.ops.base.fitted_op import EACH, FittedOp, Learns, State
from tensorprep.ops.base.kinds import NAME, NAMED_ARRAY, Kind
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.expressions.binding import Binder, make_constant
from tensorprep.ops.expressions.broadcasting import OTHER_ROWS, UntiedAxesError
from tensorprep.ops.expressions.evaluation import evaluate_term, plan_term
from tensorprep.ops.expressions.functions import GROUP_FUNCTIONS, TOTALS
from tensorprep.ops.expressions.group_functions import GroupFunctions, LearntTotals, mixes_rows
from tensorprep.ops.expressions.syntax import (
    Assignment,
    Name,
    Node,
    list_functions,
    list_keys,
    list_possible_keys,
    parse_assignment,
)
from tensorprep.ops.expressions.terms import Input, Term, list_arrays, list_inputs, make_input, zone_of
from tensorprep.ops.shared.list_arrays import holds_lists
from tensorprep.ops.shared.operands import Inline
from tensorprep.ops.shared.row_groups import GroupedOp, Grouping


def _parse_assignment(text: str) -> Assignment:
    assignment = parse_assignment(text)
    return assignment._replace(target=NAME.parse(assignment.target))


ASSIGNMENT = Kind("ASSIGNMENT", _parse_assignment)


class Compute(GroupedOp, FittedOp, BundleOp):
    """Compute arrays from others, with NumPy's arithmetic and broadcasting.

    Keys hold slashes, so / divides only with spaces around it. A vector with an axis label, such as obs/total, is
    broadcast along that axis. Sparse arrays stay sparse and integers never wrap, or else the expression is refused.
    A gap gives a gap, and ismissing(x) finds them. Functions include log, log1p, exp, sqrt, abs, where, minimum,
    maximum, dtypes such as float32, and the parts of dates: year, month, day, hour, minute, weekday and dayofyear.

    Lists are computed on element by element, with numbers, a value for each row, or lists of the same lengths. len,
    any and all give one value for each list.

    sum, mean, median, std, min, max and count give each row the total of its group, or without --per of the whole
    column, as pandas does. They are fitted: after a split, every part gets the training part's totals. rank, cumsum
    and lag(x, n) work within groups too, always on each part's own rows.
    """

    name = "compute"
    takes_masked = True
    takes_list_operands = True
    group = "Values"
    example = "images.npz 'images = float32(images) / 255 - mean' --with mean=0.5 -o out/images.npz"

    assignments: tuple[Assignment, ...] = param(
        ASSIGNMENT, "Assignments such as 'y = 2 * x', made in order.", main=True, positional=True, repeated=True
    )
    with_: tuple[tuple[str, Source], ...] = param(
        NAMED_ARRAY, "An array from elsewhere, and its name in the expressions. Repeatable.", (), repeated=True
    )

    def validate(self) -> None:
        if not self.assignments:
            raise UsageError("there is nothing to compute.", hint="Give an assignment, such as 'y = 2 * x'.")
        for name, count in Counter(name for name, _ in self.with_).items():
            if count > 1:
                raise UsageError(f"--with names two arrays '{name}'.")
        if self.per and not _calls_any(self.assignments, GROUP_FUNCTIONS):
            raise UsageError("--per changes nothing here.", hint=f"It is for {', '.join(GROUP_FUNCTIONS)}.")

    @classmethod
    def may_learn(cls, params: Mapping[str, Any]) -> bool:
        return any(mixes_rows(each.value) for each in params["assignments"])

    def learns(self, bundle: Bundle) -> Learns | None:
        return Learns.STATISTICS if any(mixes_rows(each.value) for each in self.assignments) else None

    def mixed_axes(self, bundle: Bundle) -> Mapping[str, Sequence[AxisPlace]]:
        if not self.learns(bundle):
            return {}
        _, calls = self._assign_all(bundle, self._find_grouping(bundle), planning=True)
        return {
            assignment.target: [AxisPlace(label, 0) for label in each.labels]
            for assignment, each in zip(self.assignments, calls, strict=True)
            if mixes_rows(assignment.value)
        }

    def whole_groups_key(self, bundle: Bundle) -> str | None:
        key = self.first_per_key(bundle)
        return None if key in self.named_keys() else key

    def held_bytes(self, bundle: Bundle) -> int:
        if not _calls_any(self.assignments, GROUP_FUNCTIONS):
            return 0
        _, calls = self._assign_all(bundle, self._find_grouping(bundle), planning=True)
        return max(each.held_bytes for each in calls)

    def signature(self) -> str:
        return f"{self.name} {'; '.join(''.join(each.text.split()) for each in self.assignments)}"

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        grouping = self._find_grouping(train)
        _, calls = self._assign_all(train, grouping, planning=False)
        state = {key: total.resolve() for each in calls for key, total in each.totals.items()}
        return state | grouping.to_state()

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        reads = Counter(key for each in self.assignments for key in set(list_keys(each.value)))
        reads.subtract({each.target for each in self.assignments})
        return [*super().extra_reads(bundle), *(key for key, count in reads.items() if count > 0)]

    def named_keys(self) -> list[str]:
        return [each.target for each in self.assignments]

    def plan(self, bundle: Bundle) -> Bundle:
        return self._assign_all(bundle, self._find_grouping(bundle), planning=True)[0]

    def run(self, bundle: Bundle) -> Bundle:
        return self._assign_all(bundle, self._find_grouping(bundle), planning=False)[0]

    def _find_grouping(self, bundle: Bundle) -> Grouping:
        return self.grouping(bundle, min(self.tested_labels(bundle, self.per), default=None))

    def _find_learnt(self, grouping: Grouping) -> LearntTotals | None:
        if self.state is None:
            return None
        has_totals = _calls_any(self.assignments, TOTALS)
        if self.fit != EACH and (has_totals or self.fit or self.save_fit) and _calls_any(self.assignments, ["rank"]):
            raise UsageError(
                "a rank is among a part's own rows, and cannot be learnt from others.",
                hint="Add fit: each, or rank in a step of its own, without fit.",
            )
        if self.state_file:
            grouping.check_state(self.state.arrays)
        return LearntTotals(self.state.arrays, grouping, needs_overlap=self.fit is None)

    def _assign_all(self, bundle: Bundle, grouping: Grouping, *, planning: bool) -> tuple[Bundle, list[GroupFunctions]]:
        """Return the result, and the functions of groups that each assignment has called."""
        operands, learnt = dict(self.with_), self._find_learnt(grouping)
        calls = [
            GroupFunctions(each.value, grouping, learnt, f"{number}_") for number, each in enumerate(self.assignments)
        ]
        if self._means_column_x(bundle):
            bundle = to_table(bundle)
        for number, assignment in enumerate(self.assignments):
            target = assignment.target
            with error_context(f"'{target}'"):
                _require_assignable(bundle, target)
                bundle, term = self._bind(bundle, assignment, operands, calls[number], planning)
                variable = _find_copy(bundle, assignment.value, operands)
                if variable is None:
                    source = _narrow_again(_make_source(term, target, planning), term, assignment.value, target)
                    if not planning and source.spec.rank and self._is_read_again(number):
                        source = cache_unless_rereadable(source)
                    variable = _make_variable(bundle, target, term, source)
                bundle = _with_edge_attributes(bundle, _store(bundle, target, variable), target)
            operands.pop(target, None)
        return bundle, calls

    def _means_column_x(self, bundle: Bundle) -> bool:
        """Return whether `x` is a bare table's own column, and so not the matrix of all its columns."""
        keys = [key for each in self.assignments for key in (each.target, *list_possible_keys(each.value))]
        return UNNAMED in keys and UNNAMED in bundle.variables and UNNAMED in bundle[UNNAMED].columns

    def _bind(
        self,
        bundle: Bundle,
        assignment: Assignment,
        operands: Mapping[str, Source],
        groups: GroupFunctions,
        planning: bool,
    ) -> tuple[Bundle, Term]:
        """Return the value's term, and the bundle in which axes that meet in it are matched by their names."""
        terms = {name: self._to_term(name, source, bundle) for name, source in operands.items()}
        try:
            term = Binder(bundle, terms, groups=groups).bind(assignment.value)
            dims = _find_dims(bundle, assignment.target, term)
        except UntiedAxesError as error:
            are_indexed = {error.label, error.other} <= bundle.indexes.keys()
            if not are_indexed and share_names(bundle, error.label, bundle, error.other) is False:
                raise
            return self._bind(tie(bundle, error.label, error.other), assignment, operands, groups, planning)
        if planning or not operands:
            return bundle, term
        for name, source in operands.items():
            for axis, label in _find_axes_met(term, name, dims).items():
                source = self.align_operand(source, bundle, label, axis)
            terms[name] = self._to_term(name, source, bundle)
        return bundle, Binder(bundle, terms, groups=groups).bind(assignment.value)

    def _is_read_again(self, number: int) -> bool:
        """Return whether a later assignment reads this one's result, other than to replace it."""
        target = self.assignments[number].target
        for later in self.assignments[number + 1 :]:
            if later.target == target:
                break
            if target in list_keys(later.value):
                return True
        return False

    def _to_term(self, name: str, source: Source, bundle: Bundle) -> Term:
        spec = source.spec
        if isinstance(source, Inline) and spec.shape == (1,):
            return make_constant(source.tensor.data.item())
        labels = [self.operand_label(source, axis) for axis in range(spec.rank)]
        if labels[:1] == [ROWS] and not _is_same_input(self.origins[source].bundle, bundle):
            labels[0] = OTHER_ROWS
        origin = self.origins.get(source)
        weak = isinstance(source, Inline) and is_integer_or_float(spec.dtype)
        return make_input(
            name, source, tuple(labels), weak=weak, zone=origin.bundle[origin.key].zone if origin else None
        )


def _calls_any(assignments: Iterable[Assignment], functions: Collection[str]) -> bool:
    return any(function in functions for each in assignments for function in list_functions(each.value))


def _is_same_input(first: Bundle, second: Bundle) -> bool:
    return first is second or (bool(first.origin) and first.origin == second.origin)


def _find_dims(bundle: Bundle, target: str, term: Term) -> Dims:
    """Return the input's axes that the result runs over. Its place, such as `obs/`, may say what they are."""
    labels = list(term.labels)
    if labels[:1] == [OTHER_ROWS] and may_match(term.shape[:1], (bundle.sizes.get(ROWS, -1),)):
        labels[0] = ROWS
    dims = [label if label in bundle.sizes else None for label in labels]
    planned = Variable(Planned(Spec("dense", term.shape, term.dtype)), tuple(dims))
    placed = bundle.replace(items={target: planned}).with_default_dims([target])[target].dims
    for own, label in zip(dims, placed, strict=False):
        if own and label and own != label and own in bundle.indexes and label in bundle.indexes:
            raise UntiedAxesError(f"it would run over {label}, and not {own}.", bundle, (own, label))
    dims = list(placed)
    while dims and dims[-1] is None:
        dims.pop()
    return tuple(dims)


def _find_axes_met(term: Term, name: str, dims: Dims) -> dict[int, Axis]:
    """Return, for each labelled axis of an operand, the axis of the result that it lies along."""
    met: dict[int, Axis] = {}
    for operand in (each for each in list_arrays(term) if each.key == name):
        for axis, position in enumerate(operand.positions):
            label = dims[position] if position < len(dims) else None
            if label and operand.labels[position] and met.setdefault(axis, label) != label:
                raise UsageError(f"'{name}' is used along {met[axis]} and {label}.", hint="Give it twice, with --with.")
    return met


def _find_copy(bundle: Bundle, value: Node, operands: Collection[str]) -> Variable | None:
    """Return the variable that an assignment such as `y = x` copies."""
    if not isinstance(value, Name) or value.key in operands:
        return None
    return bundle[value.key].replace(data=bundle.find(value.key))


def _make_source(term: Term, target: str, planning: bool) -> Source:
    if isinstance(term, Input) and term.shape == term.source.spec.shape:
        return Planned(term.source.spec) if planning else term.source.resolve()
    if not (is_numeric(term.dtype) or is_temporal(term.dtype)):
        raise UsageError("text can only be copied or compared.", hint="Put a key in backticks, not in quotes.")
    return Planned(plan_term(term)) if planning else evaluate_term(term, f"'{target}'")


def _narrow_again(result: Source, term: Term, value: Node, target: str) -> Source:
    """Return float32 in the narrow float that it was computed from, unless another array or a cast asks for more."""
    floats = [each.source for each in list_inputs(term) if is_float(each.dtype) and not each.weak]
    dtypes = {each.narrow_dtype if isinstance(each, Widened) else each.spec.dtype for each in floats}
    if result.spec.dtype != FLOAT32 or not any(map(is_narrow_float, dtypes)) or "float32" in list_functions(value):
        return result
    if len(dtypes) > 1 or result.spec.sparse:
        note(f"'{target}' is float32, as it is computed from {format_list(sorted(map(format_dtype, dtypes)))}.")
        return result
    (dtype,) = dtypes
    return Planned(result.spec.replace(dtype=dtype)) if isinstance(result, Planned) else round_widened(result, dtype)


def _require_assignable(bundle: Bundle, target: str) -> None:
    if target not in bundle.arrays:
        require_free(bundle, target)
    for key in bundle.arrays:
        if key.startswith(f"{target}/") or target.startswith(f"{key}/"):
            raise UsageError(f"it cannot be stored beside '{key}'.", hint="Choose another name, or drop that first.")


def _require_aligned(before: Bundle, after: Bundle, target: str) -> None:
    """Refuse a result whose place, such as `obs/`, gives it an axis of another length."""
    lengths = before.without(target).sizes
    for label, size in zip(after[target].dims, after.arrays[target].spec.shape, strict=False):
        if label and None not in (size, lengths.get(label)) and size != lengths[label]:
            raise UsageError(f"it would have {size} {label}, where the other arrays have {lengths[label]}.")


def _make_variable(bundle: Bundle, target: str, term: Term, source: Source) -> Variable:
    """Return a computed array. One that is updated keeps what is still true of it."""
    dims = _find_dims(bundle, target, term)
    if target in bundle.arrays and any(each.key == target for each in list_inputs(term)):
        variable = bundle[target].with_data(source, Effect.RESCALES, dims)
    else:
        variable = Variable(source, dims)
    inputs = [bundle[each.key] for each in list_inputs(term) if each.key in bundle.arrays]
    if source.spec.dense and source.spec.rank == 2 and any(map(holds_lists, inputs)):
        variable = variable.replace(inferred_width=True)
    return variable.replace(zone=zone_of([term]))


def _store(bundle: Bundle, target: str, variable: Variable) -> Bundle:
    """Return the bundle with the variable under `target`. It names an axis only if the one that it replaces did."""
    replaced = bundle.variables.get(target)
    if replaced and replaced.refers_to != variable.refers_to:
        require_unmapped(bundle, target)
    index_of = replaced.index_of if replaced and replaced.index_of == variable.dim() else None
    stored = variable.replace(listed=True, computed=True, index_of=index_of)
    result = bundle.with_variables({target: stored}).with_default_dims([target])
    _require_aligned(bundle, result, target)
    return result


def _with_edge_attributes(before: Bundle, after: Bundle, key: str) -> Bundle:
    """Return the result with the attributes of a sparse matrix that was replaced in the order of its new entries."""
    old, new = before.variables.get(key), after[key]
    if old is None or old.entry_dim not in before.sizes or new.data is old.data:
        return after
    if new.spec.ragged or not may_match(new.spec.shape, old.spec.shape):
        return after
    from tensorprep.engine.edge_attributes import follow_by_coordinates

    return follow_by_coordinates(after.with_fields(entry_dim={key: old.entry_dim}), key, old.source)
