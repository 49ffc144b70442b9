"""`compute`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import numpy as np

from tensorprep.engine.executors.elementwise import round_widened
from tensorprep.engine.packing import has_missing_values, unpack_arrays
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.widened import Widened
from tensorprep.model.attributes import FILL_VALUES, Attributes, without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import FLOAT32, format_dtype, is_float, is_integer_or_float, is_narrow_float, is_numeric
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.variable import Dims
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import Effect, require_free, update_attributes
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
                    result = _copy_array(bundle, value.key, target)
                else:
                    source = _narrow_again(_make_source(term, target, planning), term, value, target)
                    if not planning and source.spec.rank and self._is_read_again(number):
                        source = cache_unless_rereadable(source)
                    result = _store_result(bundle, target, term, source)
                _require_aligned(bundle, result, target)
            bundle = result.replace(computed=bundle.computed | {target})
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
    for label, size in zip(after.axes.get(target, ()), after.arrays[target].spec.shape, strict=False):
        if label and None not in (size, lengths.get(label)) and size != lengths[label]:
            raise UsageError(f"it would have {size} {label}, where the other arrays have {lengths[label]}.")


def _copy_array(bundle: Bundle, key: str, target: str) -> Bundle:
    """Return the bundle with the same stored values under `target` too, and all that is known of them."""
    if key == target and key in bundle.arrays:
        return bundle
    source = bundle.find(key)
    labels = tuple(bundle.label(key, axis) for axis in range(source.spec.rank))
    result = _replace_array(bundle, target, source, labels, bundle.attrs.get(key, {}))
    id_axes, entry_axes = dict(result.id_axes), without_keys(result.entry_axes, [target])
    if key in bundle.id_axes:
        id_axes[target] = bundle.id_axes[key]
    if key in bundle.entry_axes:
        entry_axes[target] = bundle.entry_axes[key]
    return result.replace(id_axes=id_axes, entry_axes=entry_axes)


def _store_result(bundle: Bundle, target: str, term: Term, source: Source) -> Bundle:
    """Return the bundle with a computed array. One that is updated keeps the attributes that are still true."""
    keys = {each.key for each in list_inputs(term)}
    attrs: Attributes = {}
    if target in keys and target in bundle.arrays and bundle.arrays[target].spec.numeric:
        unpacked = unpack_arrays(bundle, [target])
        before = unpacked.arrays[target].spec
        attrs = update_attributes(Effect.RESCALES, target, unpacked.attrs.get(target, {}), before, source.spec)
        attrs = without_keys(attrs, FILL_VALUES)
    if is_float(term.dtype) and any(has_missing_values(bundle, key) for key in keys):
        attrs = {**attrs, "_FillValue": np.full(1, np.nan, term.dtype)}
    known = bundle.sizes
    labels = tuple(label if label in known else None for label in term.labels)
    return _replace_array(bundle, target, source, labels, attrs)


def _replace_array(bundle: Bundle, key: str, source: Source, labels: Dims, attrs: Attributes) -> Bundle:
    same_rows = key in bundle.arrays and bundle.arrays[key].spec.shape[:1] == source.spec.shape[:1]
    result = bundle.with_results({key: source}, same_rows=same_rows).with_labels({key: labels})
    all_attrs = without_keys(bundle.attrs, [key])
    if attrs:
        all_attrs[key] = attrs
    names = {label: name for label, name in result.names.items() if name != key or result.label(key) == label}
    return result.replace(attrs=all_attrs, names=names)
