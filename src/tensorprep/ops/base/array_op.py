"""Ops that work on each chosen array by itself."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import ClassVar, Self

from tensorprep.engine.axes import EDGES, ENDS, free_label
from tensorprep.engine.runtime.context import detail, note_each
from tensorprep.engine.sources.basic import on_device, unwrap_upload
from tensorprep.engine.sources.widened import widen
from tensorprep.model.attributes import MEANING
from tensorprep.model.bundle import AxisPlace, Bundle, Part, find_default_dims
from tensorprep.model.dtypes import FLOAT32, format_dtype, is_narrow_float, nullable_dtype
from tensorprep.model.errors import UsageError, error_context
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import ROWS
from tensorprep.model.variable import Axis, Dims, Effect, Variable
from tensorprep.model.wording import format_list
from tensorprep.ops.base.kinds import AXIS, KEY, NAME
from tensorprep.ops.base.op import Op, param


class Keyed(Op):
    """The parameters that say which arrays an op touches."""

    key: tuple[str, ...] = param(KEY, "The array to work on. Repeatable; globs and groups work.", (), repeated=True)
    as_: str | None = param(NAME, "Keep the original, and store the result under this name.", None)

    def select_keys(self, bundle: Bundle) -> list[str]:
        """Return the keys of the arrays to work on."""
        return bundle.matching(self.key) if self.key else [bundle.default_key()]

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        if self.as_ is None:
            return super().extra_reads(bundle)
        return [*super().extra_reads(bundle), *(bundle.matching(self.key) or bundle.arrays)]

    def prepare(self, bundle: Bundle) -> Bundle:
        """Return the input as the op needs it arranged."""
        return bundle

    def store_results(self, bundle: Bundle, results: Mapping[str, Variable]) -> Bundle:
        """Return the bundle with the results in place of their keys, or with the one result added under --as."""
        if self.as_ is None:
            return bundle.with_variables({key: each.replace(computed=True) for key, each in results.items()})
        if len(results) != 1:
            raise UsageError(
                f"--as names one result, but there are several: {bundle.describe(results)}.", hint="Pick with --key."
            )
        ((key, result),) = results.items()
        require_free(bundle, self.as_, key)
        if self.as_ != key:
            attrs = {name: value for name, value in result.attrs.items() if name in MEANING}
            result = result.replace(attrs=attrs, index_of=None, standalone=False, encoding=None, columns={})
        return bundle.with_variables({self.as_: result.replace(computed=True)}).with_default_dims([self.as_])


class ArrayOp(Keyed):
    """An op that turns each chosen array into another. Labels, attributes and --as are handled for it.

    No other array follows it, and a result of the same shape is taken to have every position where it was. So an op
    that moves positions along an axis, as a flip or a roll does, must be a `SelectionOp`: as an `ArrayOp`, it would
    part a matrix's rows from their names. The `run` of a flip is `[Selection(range(length)[::-1])]`.
    """

    uses_device: ClassVar[bool] = True
    """False for an op that only selects. Like a `SelectionOp`, it then works where the arrays are, and uploads none."""
    keeps_narrow_floats: ClassVar[bool] = True
    """Whether a dense result from bfloat16 or FP8 is rounded to that type. If not, it stays float32."""
    adds_reverse_edges: ClassVar[bool] = False
    """Whether an entry that the op adds has the attributes of its reverse. If not, they are missing."""
    takes_lists: ClassVar[bool] = False
    """Whether the op handles lists of unequal length. If not, they are refused."""
    elementwise: ClassVar[bool] = False
    """Whether `run` only maps each value by itself. It then takes lists too, whose elements `plan` sees as a vector."""

    def effect(self, bundle: Bundle, key: str) -> Effect:
        """Return what the op does to the values of this array."""
        return Effect.RESCALES

    @abstractmethod
    def plan(self, spec: Spec) -> Spec:
        """Return the spec of what `run` will give, or refuse the array. Sizes may be unknown."""

    @abstractmethod
    def run(self, source: Source) -> Source:
        """Return the result as a lazy array."""

    def result_spec(self, spec: Spec) -> Spec:
        """As `plan`, also for the lists that an elementwise op is given."""
        if not (spec.ragged and self.elementwise):
            return self.plan(spec)
        return self.plan(spec.of_elements()).with_layout("list", spec.shape, spec.nnz)

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        """Return what the result's axes run over, given a label or None for each axis of the input."""
        return labels if result.shape == spec.shape else ()

    def place_entries(self, source: Source) -> Source:
        """Return a sparse input with its entries where the result has them, so that edge attributes can follow."""
        return source

    def gives_lists(self) -> bool:
        """Return whether lists stay lists. Those that were read as a matrix, having one length, then still count so."""
        return self.elementwise

    def for_array(self, bundle: Bundle, key: str) -> Self:
        """Return the op as it should act on this array, given what the bundle knows of it."""
        return self

    def for_values(self, bundle: Bundle, key: str) -> Self:
        """As `for_array`, and after it, but only for a run. So it may read values, such as those of a fitted state."""
        return self

    def plan_parts(self, bundle: Bundle) -> list[Part]:
        return [Part(self.plan_bundle(self.prepare(bundle)))]

    def run_parts(self, bundle: Bundle) -> list[Part]:
        bundle = self.prepare(bundle)
        self.plan_bundle(bundle)
        return [Part(self.run_bundle(bundle))]

    def plan_bundle(self, bundle: Bundle) -> Bundle:
        return self._map_arrays(bundle, lambda op, source: Planned(op.result_spec(source.spec)), planning=True)

    def run_bundle(self, bundle: Bundle) -> Bundle:
        if not self.uses_device:
            return self._map_arrays(bundle, lambda op, source: op.run(source))
        return self._map_arrays(bundle, lambda op, source: unwrap_upload(op.run(on_device(source))))

    def _map_arrays(self, bundle: Bundle, make: Callable[[Self, Source], Source], *, planning: bool = False) -> Bundle:
        before, results, ops = {}, {}, {}
        for key in self.select_keys(bundle):
            with key_context(bundle, key):
                op = self.for_array(bundle, key)
                op = ops[key] = op if planning else op.for_values(bundle, key)
                variable, effect = bundle.variables[key], self.effect(bundle, key)
                data = op._make_data(variable.source, effect, make)
            if self.as_ not in (None, key):
                variable = before[key] = op._label_axes(bundle, key, data.spec)
            elif effect is Effect.RESCALES and data.spec.shape == variable.spec.shape:
                require_unmapped(bundle, key)
            dims = op.result_labels(variable.all_dims, variable.spec, data.spec)
            results[key] = variable.with_data(data, effect, dims if any(dims) else ())
            if variable.inferred_width and variable.spec.dense:
                results[key] = results[key].replace(inferred_width=op.gives_lists() and data.spec.rank == 2)
            if effect is Effect.MOVES and variable.packed and not variable.packed.spec.ragged:
                results[key] = results[key].replace(packed=variable.packed.moved(partial(make, op)))
            note_outdated_attributes(key, variable, results[key])
        stored = self.store_results(bundle.with_variables(before) if before else bundle, results)
        for key in (key for key, result in results.items() if result.entry_dim):
            stored = ops[key]._follow_entries(stored, bundle, key)
        return _without_unused_row_names(stored)

    def _make_data(self, source: Source, effect: Effect, make: Callable[[Self, Source], Source]) -> Source:
        """Return the result for one array. An op that computes is given numbers that NumPy can compute on."""
        spec = source.spec
        if not (self.takes_lists or self.elementwise):
            spec.refuse_lists(f"given to {self.name}")
        if effect is Effect.MOVES:
            return make(self, source)
        if is_narrow_float(spec.dtype) and not self.takes_narrow_floats:
            return self._narrow_again(make(self, widen(source)), spec)
        if not spec.nullable or self.takes_masked:
            return make(self, source)
        from tensorprep.engine.executors.elementwise import masked_to_float

        result = make(self, masked_to_float(source))
        return result.with_spec(nullable=True) if nullable_dtype(result.spec.dtype) == result.spec.dtype else result

    def _label_axes(self, bundle: Bundle, key: str, result: Spec) -> Variable:
        """Return the input with a label on every axis, if a result beside it has only some of them or another order.

        By length alone, the column totals of a square matrix could pass for its rows.
        """
        variable = bundle.variables[key]
        if variable.spec.rank < 2 or variable.standalone:
            return variable
        dims = tuple(label or make_label(bundle, key, axis) for axis, label in enumerate(variable.all_dims))
        kept = self.result_labels(dims, variable.spec, result)
        return variable.replace(dims=dims) if any(kept) and kept != dims else variable

    def _follow_entries(self, stored: Bundle, bundle: Bundle, key: str) -> Bundle:
        """Return the result with the attributes of a sparse array's entries in the new order of those entries."""
        from tensorprep.engine import edge_attributes

        name = self.as_ or key
        before, after = bundle.variables[key], stored.variables[name]
        if after.data is before.data or _has_same_entries(before.spec, after.spec):
            return stored
        if name != key or not edge_attributes.has_edge_attributes(bundle, before):
            return stored.with_fields(entry_dim={name: None})
        if isinstance(after.data, Planned):
            return edge_attributes.follow_entries(stored, key, None)
        if self.effect(bundle, key) is Effect.MOVES:
            return edge_attributes.follow_entries(stored, key, edge_attributes.trace_entries(before.source, self.run))
        placed = self.place_entries(before.source)
        if placed.shape != after.spec.shape:
            return stored.with_fields(entry_dim={name: None})
        return edge_attributes.follow_by_coordinates(
            stored, key, placed, duplicates=getattr(self, "duplicates", None), reverses=self.adds_reverse_edges
        )

    def _narrow_again(self, result: Source, before: Spec) -> Source:
        """Return what was computed in float32 in the narrow float that it came from, where that suits it."""
        if self.keeps_narrow_floats and result.spec.dtype == FLOAT32 and not result.spec.sparse:
            if isinstance(result, Planned):
                return Planned(result.spec.replace(dtype=before.dtype))
            from tensorprep.engine.executors.elementwise import round_widened

            return round_widened(result, before.dtype)
        if not isinstance(result, Planned):
            note_dtype(before, result.spec)
        return result


def _without_unused_row_names(bundle: Bundle) -> Bundle:
    """Return the bundle without the names of a table's rows, if an op such as a sum has left nothing else on them."""
    key = bundle.indexes.get(ROWS)
    if key and all(ROWS not in bundle[each].related_axes for each in bundle.data_keys()):
        return bundle.only(lambda name: name != key)
    return bundle


def _has_same_entries(old: Spec, new: Spec) -> bool:
    """Return whether a COO array's entries are in their old order. A step that sorts or filters them drops `nnz`."""
    return old.layout == new.layout == "coo" and new.nnz is not None and new.nnz == old.nnz and not new.canonical


def make_label(bundle: Bundle, key: str, axis: int) -> Axis:
    """Return a label for an axis that has none: that of an axis which it is aligned with by length, or a new one."""
    ending = ("_rows", "_columns", f"_axis{axis}")[min(axis, 2)]
    size = bundle.arrays[key].spec.shape[axis]
    labels = {bundle.label(other, axis) for other in bundle.data_keys()} - {EDGES, ENDS}
    fitting = [each for each in labels if each and bundle.sizes[each] == size and (not axis or each.endswith(ending))]
    return fitting[0] if len(fitting) == 1 else free_label(key + ending, bundle)


def note_outdated_attributes(key: str, before: Variable, after: Variable) -> None:
    if dropped := [name for name in before.attrs if name not in after.attrs]:
        note_each(f"the {format_list(dropped)} of {{}} would no longer hold, and so the result has none.", f"'{key}'")


def require_unmapped(bundle: Bundle, key: str) -> None:
    """Refuse to replace ids by other numbers while their map is there, which would then seem to decode those."""
    id_map = bundle.indexes.get(bundle[key].refers_to or "")
    if id_map in bundle.arrays:
        raise UsageError(
            f"'{id_map}' would no longer decode the ids in '{key}'.",
            hint=f"Store the result under another name, or save '{id_map}' and drop it first.",
        )


class AxisOp(ArrayOp):
    """An array op along an axis, which may be given by its label. To move positions, write a `SelectionOp`."""

    axis: int | str | None = param(AXIS, "The axis: a number, or a label such as cells. [default: 0]", None)

    def default_axis(self) -> int:
        return 0

    def along(self, spec: Spec) -> int:
        """Return the number of the axis to work along, counted from the front."""
        return spec.axis(self.axis if isinstance(self.axis, int) else self.default_axis())

    def for_array(self, bundle: Bundle, key: str) -> Self:
        require_axis(bundle, self.axis, key)
        if isinstance(self.axis, str):
            return self.replace(axis=axis_of_label(bundle, key, self.axis))
        return self


class AxesOp(ArrayOp):
    """An array op along one axis or several, which may be given by their labels."""

    axis: tuple[int | str, ...] | None

    def default_axis(self) -> int:
        return 0

    def along(self, spec: Spec) -> list[int]:
        """Return the numbers of the axes to work along, counted from the front."""
        axes = [spec.axis(axis) for axis in self.axis or [self.default_axis()] if isinstance(axis, int)]
        if len(set(axes)) < len(axes):
            raise UsageError("--axis names an axis twice.")
        return axes

    def place_axes(self, bundle: Bundle, key: str) -> list[AxisPlace]:
        """Return the axes to work along, for an op that `for_array` has given their numbers."""
        return [AxisPlace(bundle.label(key, axis), axis) for axis in self.along(bundle[key].spec)]

    def for_array(self, bundle: Bundle, key: str) -> Self:
        require_axis(bundle, self.axis[0] if self.axis else None, key)
        axes = (axis_of_label(bundle, key, axis) if isinstance(axis, str) else axis for axis in self.axis or ())
        return self.replace(axis=tuple(axes))


def key_context(bundle: Bundle, key: str) -> AbstractContextManager[None]:
    """Return a context in which errors name the array, if there is more than one."""
    return error_context(f"'{key}'") if len(bundle.arrays) > 1 else nullcontext()


def axis_of_label(bundle: Bundle, key: str, label: str) -> int:
    labels = bundle[key].dims
    if label not in labels:
        known = f"Its axes are {format_list(filter(None, labels))}." if any(labels) else "Give the axis as a number."
        raise UsageError(f"there is no axis called '{label}'.", hint=known)
    return labels.index(label)


def require_axis(bundle: Bundle, axis: int | str | None, key: str) -> None:
    """Refuse to guess the axis in a format whose rows are not what people expect, such as 10x."""
    labels = bundle[key].dims
    if axis is None and bundle.axis_required and len(labels) > 1:
        raise UsageError(
            f"the rows of this file are {labels[0]}.", hint=f"Say --axis {labels[1]} or --axis {labels[0]}."
        )


def name_beside(bundle: Bundle, key: str, suffix: str) -> str:
    """Return the key for names that belong to an array. A group such as `obs` has room only for a value a cell."""
    name = f"{key}_{suffix}"
    if not find_default_dims(name, bundle.default_dims):
        return name
    flat = name.removeprefix("obs/").replace("/", "_")
    return f"uns/{flat}" if "obs" in bundle.default_dims else flat


def require_free(bundle: Bundle, name: str, replacing: str | None = None) -> None:
    """Refuse a name that another array has."""
    if name != replacing and (name in bundle.arrays or name in bundle.opaque):
        raise UsageError(f"there is already an array '{name}'.", hint="Choose another name, or drop it first.")


def note_dtype(before: Spec, after: Spec) -> None:
    if before.dtype != after.dtype:
        detail(f"{format_dtype(before.dtype)} values give a {format_dtype(after.dtype)} result.")
