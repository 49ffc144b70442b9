"""`one-hot`."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator, Mapping
from functools import partial

import numpy as np

from tensorprep.backend.arrays import array_module, to_host
from tensorprep.backend.casting import to_index_array
from tensorprep.backend.masks import first_true
from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.executors.elementwise import find_values
from tensorprep.engine.executors.entries import DuplicateMerger, to_canonical
from tensorprep.engine.executors.factorize import factorize, look_up
from tensorprep.engine.executors.layouts import restore_layout, to_layout
from tensorprep.engine.executors.lists import elements_with_rows
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.joining import to_lists
from tensorprep.engine.matching import ABSENT, match, spell_name
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import Mapped, Streamed, from_array, host_blocks, load_values
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.parts import list_elements
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.engine.tables import to_table
from tensorprep.model.bundle import Bundle, find_default_dims
from tensorprep.model.dtypes import DType, format_dtype, index_dtype, is_real, is_str, is_str_or_bytes, value_dtype
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import fill_missing, missing_mask, with_missing
from tensorprep.model.source import Planned, Positions, Source, first_position
from tensorprep.model.spec import Layout, Spec
from tensorprep.model.tensors import Array, Block, Compressed, Coo, Ragged
from tensorprep.model.variable import Axis, Dims, Variable
from tensorprep.model.wording import format_count
from tensorprep.ops.base.array_op import ArrayOp, require_free
from tensorprep.ops.base.fitted_op import FittedOp, Learns, State
from tensorprep.ops.base.kinds import COUNT, DTYPE, FLAG
from tensorprep.ops.base.op import param
from tensorprep.ops.shared.list_arrays import holds_lists

_WHAT = "the list of classes"


class OneHot(FittedOp, ArrayOp):
    """Turn each class into a row of zeros with a single one, along a new last axis.

    Integers are the classes' numbers. The classes of text are its sorted distinct values, and those of a categorical
    are its categories, used or not. Their names are stored as KEY_classes. Ids that remap-ids has numbered have a class
    for each entry of their map. A missing value gives a row of zeros. After a split, every part has the same classes.

    A list gives one row, with a one for each class that it holds, however often. For a row for each element, use pad
    first.
    """

    name = "one-hot"
    group = "Values"
    example = "images.npz --key labels --classes 10 -o out/images.npz"
    takes_masked = True
    takes_lists = True

    classes: int | None = param(COUNT, "The number of classes. [default: the largest, plus 1]", None, main=True)
    dtype: DType = param(DTYPE, "The type of the result.", np.dtype(np.float32))
    sparse: bool = param(FLAG, "Give CSR for a vector or lists, and COO for any other shape.", False)

    class_axis: Axis | None = None
    """What the new axis runs over, for ids that refer to one."""
    multi_hot = False
    """Whether the array at hand holds lists, even if they have one length."""

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return self.select_keys(bundle)

    def for_array(self, bundle: Bundle, key: str) -> OneHot:
        op, label = self.replace(multi_hot=holds_lists(bundle[key])), bundle[key].refers_to
        if label is None or _has_class_names(bundle[key].spec):
            return op
        index = bundle.indexes.get(label)
        size = bundle[index].spec.shape[0] if index else bundle.sizes.get(label)
        if (index or label in bundle.sizes) and self.classes in (None, size):
            return op.replace(classes=size, class_axis=label)
        return op

    def learns(self, bundle: Bundle) -> Learns | None:
        if self._keys_with_names(bundle):
            return Learns.NAMES
        is_inferred = any(self.for_array(bundle, key).classes is None for key in self.select_keys(bundle))
        return Learns.SHAPE if is_inferred else None

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        state = {}
        for key in self.select_keys(train):
            source = train.arrays[key]
            if _has_class_names(source.spec):
                state[f"{key}_classes"] = cache_unless_rereadable(self._number_classes(source, key)[1])
            else:
                count = self.for_array(train, key).classes or self._infer_count(_to_vector(source))
                state[f"{key}_class_count"] = from_array(np.array(count))
        return state

    def for_values(self, bundle: Bundle, key: str) -> OneHot:
        if self.state is None or self.classes is not None or f"{key}_classes" in self.state.arrays:
            return self
        return self.replace(classes=int(self.load_learnt(f"{key}_class_count")))

    def plan(self, spec: Spec) -> Spec:
        if not _has_class_names(spec) and not is_real(value_dtype(spec.dtype)):
            raise UsageError(f"classes are whole numbers or text, not {format_dtype(spec.dtype)}.")
        layout: Layout = "dense"
        shape = spec.shape[:1] if self.multi_hot else spec.shape
        if self.sparse:
            layout = "csr" if len(shape) == 1 else "coo"
        return Spec(layout, (*shape, self.classes), self.dtype)

    def run(self, source: Source) -> Source:
        count = source.id_count if self.classes is None else self.classes
        if count is None:
            count = self._infer_count(_to_vector(source))
        if self.multi_hot:
            return to_layout(_encode_lists(to_lists(source), count, self.dtype), self.plan(source.spec).layout)
        codes = _to_vector(source)
        encode = partial(_encode_with_gaps if source.spec.nullable else _encode, count, self.dtype)
        nnz = None if source.spec.nullable else codes.shape[0]
        matrix = Mapped(codes, Spec("csr", (*codes.shape, count), self.dtype, nnz, canonical=True), encode)
        result = reshape(matrix if self.sparse else to_layout(matrix, "dense"), (*source.shape, count))
        return restore_layout(result, self.plan(source.spec).layout)

    def _infer_count(self, codes: Source) -> int:
        count = _count_classes(codes)
        if self.fit is None:
            classes = format_count(count, "class", "classes")
            note(
                f"{classes}, inferred from the largest. If there are more, set --classes. "
                "For only the values that occur, as with years, use remap-ids first."
            )
        return count

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        labels = labels[: result.rank - 1]
        return (*labels, self.class_axis) if self.class_axis else labels

    def store_results(self, bundle: Bundle, results: Mapping[str, Variable]) -> Bundle:
        return super().store_results(bundle, {key: each.replace(one_hot=True) for key, each in results.items()})

    def plan_bundle(self, bundle: Bundle) -> Bundle:
        bundle = self._as_table(bundle)
        result = super().plan_bundle(bundle)
        for key in self._keys_with_names(bundle):
            spec = bundle.arrays[key].spec
            dtype = spec.categories.values.dtype if spec.categories else spec.dtype
            if self.state is not None and self.state.has(f"{key}_classes"):
                dtype = self.state.find(f"{key}_classes").spec.dtype
            result = _store_class_names(result, self.as_ or key, Planned(Spec("dense", (self.classes,), dtype)))
        return result

    def run_bundle(self, bundle: Bundle) -> Bundle:
        bundle = self._as_table(bundle)
        numbered = {key: self._number_classes(bundle.arrays[key], key) for key in self._keys_with_names(bundle)}
        as_numbers = {key: bundle[key].replace(data=codes) for key, (codes, _) in numbered.items()}
        result = super().run_bundle(bundle.with_variables(as_numbers))
        for key, (_, names) in numbered.items():
            if self.as_ not in (None, key):
                result = result.with_variables({key: result[key].replace(data=bundle[key].data)})
            result = _store_class_names(result, self.as_ or key, names)
        return result

    def _as_table(self, bundle: Bundle) -> Bundle:
        """A first column that holds classes does not name the rows of a matrix, so the other columns stay apart."""
        are_row_names = all(bundle[key].index_of for key in self.select_keys(bundle))
        return to_table(bundle) if are_row_names else bundle

    def _keys_with_names(self, bundle: Bundle) -> list[str]:
        """Cells that all look like numbers, or are all empty, are still names if the fitted ones were."""
        learnt = self.state.arrays if self.state is not None else {}
        keys = self.select_keys(bundle)
        return [key for key in keys if _has_class_names(bundle.arrays[key].spec) or f"{key}_classes" in learnt]

    def _number_classes(self, source: Source, key: str) -> tuple[Source, Source]:
        """Return the number of each value's class, and the names of the classes."""
        (codes,), names = factorize([source])
        found = load_values(names, "the classes")
        gaps = missing_mask(found)  # only the last can be one
        classes, numbers = found[~gaps], np.arange(len(found), dtype=np.int32)
        if source.spec.dense and source.spec.rank == 1 and is_str(classes.dtype) and any("|" in x for x in classes):
            note(f"each whole cell of '{key}' is one class. To divide them, use from-table --lists '{key}=|'.")
        known = self._find_known_classes(source, key)
        if known is not None:
            classes, positions = known, match(names, from_array(known), "the classes")
            if (position := first_true((positions == ABSENT) & ~gaps)) is not None:
                raise DataError(
                    f"'{key}' has the class '{spell_name(names, position)}', which the data fitted on lacks.",
                    hint="To give new classes one column, number them first with remap-ids --unknown."
                    + self.suggest_all_parts(),
                )
            numbers[~gaps] = positions[~gaps]
        if known is not None or gaps.any():
            codes = look_up(codes, with_missing(numbers, gaps) if gaps.any() else numbers)
            names = from_array(classes)
        if self.classes not in (None, names.shape[0]):
            raise DataError(
                f"--classes is {self.classes}, but '{key}' names {names.shape[0]:,}.",
                hint="To give several files the same classes, use --save-fit and --fit.",
            )
        codes.id_count = names.shape[0]
        return codes, names.with_spec(nullable=False)

    def _find_known_classes(self, source: Source, key: str) -> Array | None:
        if self.state is not None:
            return self.load_learnt(f"{key}_classes")
        return source.spec.categories.values if source.spec.categories else None


def _has_class_names(spec: Spec) -> bool:
    return spec.categories is not None or is_str_or_bytes(spec.dtype)


def _to_vector(source: Source) -> Source:
    return list_elements(source) if source.spec.ragged else flatten(to_layout(source, "dense"))


def _encode_lists(lists: Source, count: int, dtype: DType) -> Source:
    """Return a sparse matrix with a one for each distinct element of each list."""
    spec = Spec("csr", (lists.shape[0], count), dtype)

    def is_no_class(values: Array) -> Array:
        numbers = fill_missing(values) if lists.spec.nullable else values
        is_wrong = (numbers < 0) | (numbers >= count) | (np.floor(numbers) != numbers)
        return is_wrong & ~missing_mask(values) if lists.spec.nullable else is_wrong

    def find_classes(values: Array) -> tuple[Array, Array]:
        if is_no_class(values).any():
            _, value, place = find_values(lists, is_no_class)
            raise DataError(
                f"{value}, {place}, is not the number of one of {format_count(count, 'class', 'classes')}.",
                hint="Raise --classes, or number the values first with remap-ids.",
            )
        present = ~missing_mask(values)
        return fill_missing(values)[present].astype(index_dtype(*spec.sizes)), present

    def encode(block: Ragged, _: Positions) -> Block:
        indices, present = find_classes(block.data)
        indptr = offsets_from_counts(present)[block.indptr]
        return Compressed(np.ones(len(indices), dtype), indices, indptr, (*block.shape, count))

    def encode_pieces() -> Iterator[Block]:
        for rows, values in elements_with_rows(lists):
            indices, present = find_classes(values)
            yield Coo(np.ones(len(indices), dtype), (rows[present].astype(indices.dtype), indices), spec.sizes)

    matrix = Streamed(spec.replace(layout="coo"), encode_pieces) if lists.long_lists() else Mapped(lists, spec, encode)
    return to_canonical(matrix, DuplicateMerger("first", announce=False))


def _encode(count: int, dtype: DType, block: Block, places: Positions) -> Compressed:
    xp, rows = array_module(block.data), len(block.data)
    indices = validation.validate_indices(block.data, count, _WHAT, first_position(places))
    return Compressed(xp.ones(rows, dtype), indices, xp.arange(rows + 1, dtype=np.int64), (rows, count))


def _encode_with_gaps(count: int, dtype: DType, block: Block, places: Positions) -> Compressed:
    values = to_host(block.data)
    present = ~missing_mask(values)
    indices = np.zeros(0, np.int32)
    if present.any():  # or there may be no class for a gap to be filled with
        indices = validation.validate_indices(fill_missing(values), count, _WHAT, first_position(places))[present]
    return Compressed(np.ones(len(indices), dtype), indices, offsets_from_counts(present), (len(values), count))


def _count_classes(codes: Source) -> int:
    count = 0
    for start, block in with_offsets(host_blocks(codes)):
        values, present = block.data, True
        if codes.spec.nullable:
            values, present = fill_missing(values), ~missing_mask(values)
        count = max(count, int(to_index_array(values, _WHAT, start).max(initial=-1, where=present)) + 1)
    return count


def _store_class_names(bundle: Bundle, key: str, names: Source) -> Bundle:
    """Return the bundle with the names of the classes, on an axis that is the last of `key`."""
    label = name = f"{key}_classes"
    if find_default_dims(name, bundle.default_dims):  # the format keeps only arrays over cells or genes there
        label = posixpath.basename(name)
        name = posixpath.join(next((path for path, dims in bundle.default_dims.items() if not dims), ""), label)
    require_free(bundle, name)
    encoded = bundle[key].replace(dims=(*bundle[key].all_dims[:-1], label))
    return bundle.with_variables({key: encoded, name: Variable(names, (label,), index_of=label)})
