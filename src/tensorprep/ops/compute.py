"""`compute`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from tensorprep.engine.executors.elementwise import round_widened
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.widened import Widened
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import FLOAT32, format_dtype, is_float, is_integer_or_float, is_narrow_float, is_numeric
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.variable import Effect, Variable
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import require_free
from tensorprep.ops.base.kinds import NAME, NAMED_ARRAY, Kind
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.expressions.binding import Binder, make_constant
from tensorprep.ops.expressions.evaluation import evaluate_term, plan_term
from tensorprep.ops.expressions.syntax import Assignment, Name, Node, list_functions, list_keys, parse_assignment
from tensorprep.ops.expressions.terms import Input, Term, list_inputs
from tensorprep.ops.shared.operands import Inline


def _parse_assignment(text: str) -> Assignment:
    assignment = parse_assignment(text)
    return assignment._replace(target=NAME.parse(assignment.target))


ASSIGNMENT = Kind("ASSIGNMENT", _parse_assignment)


class Compute(BundleOp):
    """Compute arrays from others, with NumPy's arithmetic and broadcasting.

    Keys hold slashes, so / divides only with spaces around it. A vector with an axis label, such as obs/total, is
    broadcast along that axis. Sparse arrays stay sparse and integers never wrap, or else the expression is refused.
    Functions include log, log1p, exp, sqrt, abs, where, minimum, maximum and dtypes such as float32.
    """

    name = "compute"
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

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        reads = Counter(key for each in self.assignments for key in set(list_keys(each.value)))
        reads.subtract({each.target for each in self.assignments})
        return [*super().extra_reads(bundle), *(key for key, count in reads.items() if count > 0)]

    def named_keys(self) -> list[str]:
        return [each.target for each in self.assignments]

    def plan(self, bundle: Bundle) -> Bundle:
        return self._assign_all(bundle, planning=True)

    def run(self, bundle: Bundle) -> Bundle:
        return self._assign_all(bundle, planning=False)

    def _assign_all(self, bundle: Bundle, *, planning: bool) -> Bundle:
        operands = {name: self._to_term(name, source, bundle, planning) for name, source in self.with_}
        for number, (target, value) in enumerate(self.assignments):
            with error_context(f"'{target}'"):
                _require_assignable(bundle, target)
                term = Binder(bundle, operands).bind(value)
                if isinstance(value, Name) and value.key not in operands:
                    variable = bundle[value.key].replace(data=bundle.find(value.key))
                else:
                    source = _narrow_again(_make_source(term, target, planning), term, value, target)
                    if not planning and source.spec.rank and self._is_read_again(number):
                        source = cache_unless_rereadable(source)
                    variable = _make_variable(bundle, target, term, source)
                result = _store(bundle, target, variable)
                _require_aligned(bundle, result, target)
            bundle = result
            operands.pop(target, None)
        return bundle

    def _is_read_again(self, number: int) -> bool:
        """Return whether a later assignment reads this one's result, other than to replace it."""
        target = self.assignments[number].target
        for later in self.assignments[number + 1 :]:
            if later.target == target:
                break
            if target in list_keys(later.value):
                return True
        return False

    def _to_term(self, name: str, source: Source, bundle: Bundle, planning: bool) -> Term:
        """Return an operand of --with, in the order of the input's names."""
        spec = source.spec
        if isinstance(source, Inline) and spec.shape == (1,):
            return make_constant(source.tensor.data.item())
        weak = isinstance(source, Inline) and is_integer_or_float(spec.dtype)
        labels = tuple(self.operand_label(source, axis) for axis in range(spec.rank))
        if not planning:
            for axis, label in enumerate(labels):
                source = self.align_operand(source, bundle, label, axis)
        return Input(dtype=spec.dtype, shape=spec.shape, labels=labels, weak=weak, key=name, source=source)


def _make_source(term: Term, target: str, planning: bool) -> Source:
    if isinstance(term, Input) and term.shape == term.source.spec.shape:
        return Planned(term.source.spec) if planning else term.source.resolve()
    if not is_numeric(term.dtype):
        raise UsageError(
            "text and dates can only be copied or compared.", hint="Put a key in backticks, not in quotes."
        )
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
    dims = [label if label in bundle.sizes else None for label in term.labels]
    while dims and dims[-1] is None:
        dims.pop()
    if target not in bundle.arrays:
        return Variable(source, tuple(dims))
    require_unmapped(bundle, target)
    if any(each.key == target for each in list_inputs(term)):
        return bundle[target].with_data(source, Effect.RESCALES, tuple(dims))
    return Variable(source, tuple(dims))


def _store(bundle: Bundle, target: str, variable: Variable) -> Bundle:
    """Return the bundle with the variable under `target`. It names an axis only if the one that it replaces did."""
    replaced = bundle.variables.get(target)
    index_of = replaced.index_of if replaced and replaced.index_of == variable.dim() else None
    stored = variable.replace(listed=True, computed=True, index_of=index_of)
    return bundle.with_variables({target: stored}).with_default_dims([target])
