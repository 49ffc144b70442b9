"""`pad`."""

from __future__ import annotations

from collections.abc import Mapping

from tensorprep.backend.arrays import array_module
from tensorprep.engine.alignment import find_unlabelled_rows
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.elementwise import convert_dtype, map_elements
from tensorprep.engine.executors.entries import to_coo
from tensorprep.engine.executors.lists import pad_lists
from tensorprep.engine.joining import make_zeros, pad_with_zeros, to_lists
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import Mapped
from tensorprep.engine.sources.streams import has_long_rows
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    format_dtype,
    is_masked,
    is_narrow_float,
    is_str_or_bytes,
    is_temporal,
    nullable_dtype,
)
from tensorprep.model.errors import UsageError
from tensorprep.model.missing import missing_value
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import PartialShape, Spec
from tensorprep.model.tensors import Block, Dense
from tensorprep.model.variable import Dims, Effect
from tensorprep.model.wording import format_count, format_list, format_shape
from tensorprep.ops.base.array_op import ArrayOp, axis_of_label
from tensorprep.ops.base.kinds import AXIS, FLAG, NEW_SHAPE, choice, list_of
from tensorprep.ops.base.op import param
from tensorprep.ops.shared.list_arrays import holds_lists, list_keys
from tensorprep.ops.shared.lists import NUMBERS_BY_KEY, Numbers, require_known_keys, require_unused_id
from tensorprep.ops.shared.operands import make_scalar


class Pad(ArrayOp):
    """Make axes longer, filling the new positions with one value.

    One size is for the rows. Several are for all axes, or for those of --axis: --to 32,32 --axis 1,2 pads NHWC
    images. Values are added at the --side, or with --center on both sides, where the end gets the odd one.

    Lists become the rows of a matrix, and one that is too long is refused. Those of text or times are filled up with
    missing values. Among ids, --value must not be the number of a real one.
    """

    name = "pad"
    group = "Shape and type"
    example = "images.npz --key images --to 12,12 --axis 1,2 --center -o out/images.npz"
    takes_narrow_floats = True
    takes_masked = True
    takes_lists = True

    to: PartialShape = param(NEW_SHAPE, "The new sizes. keep or -1 is that axis's old size.", main=True)
    axis: tuple[int | str, ...] | None = param(
        list_of(AXIS.read, "AXIS,...", "Sequence[int | str] | int"),
        "The axis of each size, or the first of consecutive ones: numbers or labels. [default: 0]",
        None,
    )
    value: Numbers = param(NUMBERS_BY_KEY, "What to fill all arrays with, or each. A sparse one takes only 0.", 0)
    side: str | None = param(choice("start", "end"), "Where the new positions go. [default: end]", None)
    center: bool = param(FLAG, "Pad both sides equally.", False)

    as_lists = False
    """Whether the matrix at hand is lists of one length, and padding it as a matrix would give something else."""
    fill: float = 0
    """The --value for the array at hand."""

    def validate(self) -> None:
        if self.center and self.side:
            raise UsageError("give only one of --side, --center.")
        if self.axis is not None and len(self.axis) not in (1, len(self.to)):
            raise UsageError(f"--axis names {len(self.axis)} axes, and --to has {format_count(len(self.to), 'size')}.")

    def effect(self, bundle: Bundle, key: str) -> Effect:
        # Lists of ids stay tied to their map, as the filler is no id's number.
        return Effect.CONVERTS if holds_lists(bundle[key]) and bundle[key].refers_to else Effect.CHANGES

    def for_array(self, bundle: Bundle, key: str) -> Pad:
        spec = bundle[key].spec
        are_even_lists = holds_lists(bundle[key]) and spec.dense and len(self.to) == 1
        if are_even_lists and self.axis is None:
            raise UsageError(
                "these lists have one length, and so may be meant as a matrix.",
                hint="Add --axis 1 to pad each list, or --axis 0 to add rows.",
            )
        values = self.value if isinstance(self.value, Mapping) else {key: self.value}
        op = self.replace(fill=values.get(key, 0))
        if self.axis is None:
            return op
        axes = tuple(axis_of_label(bundle, key, axis) if isinstance(axis, str) else axis for axis in self.axis)
        may_differ = _is_padded_with_gaps(spec) or spec.nullable
        return op.replace(axis=axes, as_lists=are_even_lists and axes in ((1,), (-1,)) and may_differ)

    def for_values(self, bundle: Bundle, key: str) -> Pad:
        require_unused_id(bundle, key, self.fill, "--value")
        return self

    def select_keys(self, bundle: Bundle) -> list[str]:
        return (not self.key and list_keys(bundle)) or super().select_keys(bundle)

    @property
    def _share_before(self) -> float:
        return 0.5 if self.center else float(self.side == "start")

    def _plan_lists(self, spec: Spec) -> Spec:
        if len(self.to) > 1 or (self.to[0] or 0) < 1 or self.axis not in (None, (1,), (-1,)):
            raise UsageError("lists are padded to one length, along axis 1.", hint="Write --to 50 --axis 1.")
        result = spec.with_layout("dense", (spec.shape[0], *self.to))
        if _is_padded_with_gaps(spec):
            if self.fill != 0:
                raise UsageError(f"lists of {format_dtype(spec.dtype)} are padded with missing values, not --value.")
            return result.replace(dtype=nullable_dtype(spec.dtype), categories=spec.categories, nullable=True)
        make_scalar(self.fill, spec.dtype)
        return result.replace(categories=None)

    def plan(self, spec: Spec) -> Spec:
        if spec.ragged or self.as_lists:
            return self._plan_lists(spec)
        if not is_narrow_float(spec.dtype) and not is_masked(spec.dtype):
            spec.require_numbers()
        if spec.sparse and self.fill != 0:
            raise UsageError(
                f"a sparse array is padded with zeros, not {self.fill}.", hint="Use to-dense first, if that is meant."
            )
        make_scalar(self.fill, spec.dtype)
        if self.axis is None and 1 < len(self.to) < spec.rank:
            raise UsageError(
                f"--to has {len(self.to)} sizes, and nothing says for which axes of {spec}.",
                hint="Name them with --axis, or give every axis a size or keep.",
            )
        shape = list(spec.shape)
        for axis, size in self._new_sizes(spec).items():
            if size < (shape[axis] or 0):
                raise UsageError(
                    f"axis {axis} of {spec} is longer than {size}.",
                    hint="Say which axes the sizes are for with --axis. To shorten one, use slice.",
                )
            shape[axis] = size
        return Spec(spec.layout, tuple(shape), spec.dtype, nullable=spec.nullable)

    def run(self, source: Source) -> Source:
        result = self.plan(source.spec)
        if source.spec.ragged or self.as_lists:
            gaps = _is_padded_with_gaps(source.spec)
            fill = missing_value(result.dtype) if gaps else make_scalar(self.fill, result.dtype)
            lists = to_lists(source, were_lists=True)
            return pad_lists(convert_dtype(lists, result.dtype), result, fill, self._share_before)
        if self.axis is None and len(self.to) < result.rank:
            note(f"the rows are padded, which gives {format_shape(result.shape)}. --axis names another axis.")
        for axis in reversed(range(result.rank)):
            if added := result.sizes[axis] - source.shape[axis]:
                source = self._pad_axis(source, axis, int(added * self._share_before), result.sizes[axis])
        return source

    def place_entries(self, source: Source) -> Source:
        return self.run(to_coo(source))

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        return (*labels, None) if spec.ragged else labels

    def plan_bundle(self, bundle: Bundle) -> Bundle:
        if isinstance(self.value, Mapping):
            require_known_keys(self.value, self.select_keys(bundle), "padded")
        return self._keep_aligned(super().plan_bundle(bundle), bundle)

    def run_bundle(self, bundle: Bundle) -> Bundle:
        return self._keep_aligned(super().run_bundle(bundle), bundle)

    def _new_sizes(self, spec: Spec) -> dict[int, int]:
        """Return the size of each axis that is given one."""
        axes = [spec.axis(int(axis)) for axis in self.axis or (0,)]
        if len(axes) == 1:
            axes = list(range(axes[0], axes[0] + len(self.to)))
        if max(axes, default=0) >= spec.rank:
            raise UsageError(f"--to has {len(self.to)} sizes, too many for {spec} from axis {axes[0]} on.")
        if len(set(axes)) < len(axes):
            raise UsageError("--axis names an axis twice.")
        return {axis: size for axis, size in zip(axes, self.to, strict=True) if size is not None and size != -1}

    def _pad_axis(self, source: Source, axis: int, start: int, size: int) -> Source:
        spec = source.spec
        if spec.sparse:
            return pad_with_zeros(source, axis, start, size)
        value = make_scalar(self.fill, spec.dtype)

        def pad_block(block: Block, _: Positions) -> Block:
            values = array_module(block.data).empty((len(block.data), *result.sizes[1:]), spec.dtype)
            leading, stop = (slice(None),) * axis, start + block.shape[axis]
            values[*leading, :start] = values[*leading, stop:] = value
            values[*leading, start:stop] = block.data
            return Dense(values)

        result = spec.with_size(axis, size).replace(categories=None)
        if axis and spec.cells and not has_long_rows(result):
            return Mapped(source, result, pad_block, growth=size / source.shape[axis])

        def make_margin(width: int) -> Source:
            zeros = make_zeros(spec.with_size(axis, width))
            return map_elements(zeros, spec.dtype, lambda values: array_module(values).full(values.shape, value))

        pieces = [make_margin(start), source, make_margin(size - start - source.shape[axis])]
        return concat([piece for piece in pieces if piece.shape[axis]], axis).with_spec(categories=None)

    def _keep_aligned(self, padded: Bundle, before: Bundle) -> Bundle:
        """Refuse to pad only some of the arrays that run over one axis. A copy under --as is on its own."""
        for key in self.select_keys(before) if self.as_ is None else ():
            for axis in _padded_axes(before, padded, key, key):
                others = [each for each in _left_behind(padded, key, axis) if each in padded.arrays]
                remedy = "Pad those too, by repeating --key, or store the result beside them with --as."
                if not others and axis == 0 and self.axis is None:
                    others = [each for each in find_unlabelled_rows(padded, before[key].spec.shape[0]) if each != key]
                    remedy = "Say which axes to pad with --axis, or pad those too, by repeating --key."
                if others:
                    raise UsageError(
                        f"axis {axis} of '{key}' would no longer line up with {format_list(others, 6)}.", hint=remedy
                    )
        return self._without_broken_labels(padded, before)

    def _without_broken_labels(self, padded: Bundle, before: Bundle) -> Bundle:
        """Return the bundle without the label of each padded axis that others share and that they do not match."""
        broken = {}
        for key in self.select_keys(before):
            name = self.as_ or key
            if axes := [axis for axis in _padded_axes(before, padded, key, name) if _left_behind(padded, name, axis)]:
                dims = tuple(None if axis in axes else label for axis, label in enumerate(padded[name].dims))
                broken[name] = padded[name].with_data(padded[name].data, Effect.MOVES, dims if any(dims) else ())
        return padded.with_variables(broken)


def _is_padded_with_gaps(spec: Spec) -> bool:
    return is_temporal(spec.dtype) or is_str_or_bytes(spec.dtype)


def _padded_axes(before: Bundle, after: Bundle, key: str, name: str) -> list[int]:
    sizes = zip(before.arrays[key].spec.shape, after.arrays[name].spec.shape, strict=False)  # lists gain an axis
    return [axis for axis, (old, new) in enumerate(sizes) if old is not None and old != new]


def _left_behind(bundle: Bundle, name: str, axis: int) -> list[str]:
    """Return the arrays, listed or not, that have the label of this axis, and another length."""
    label, size = bundle.label(name, axis), bundle.arrays[name].spec.shape[axis]
    return [
        key
        for key, variable in bundle.variables.items()
        if label in variable.dims and label and isinstance(variable.data, Source)
        if variable.spec.shape[variable.dims.index(label)] != size
    ]
