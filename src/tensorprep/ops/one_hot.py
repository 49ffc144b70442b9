"""`one-hot`."""

from __future__ import annotations

import posixpath
from collections.abc import Collection

import numpy as np

from tensorprep.backend.arrays import array_module
from tensorprep.backend.casting import to_index_array
from tensorprep.engine.executors.factorize import factorize, look_up
from tensorprep.engine.executors.layouts import restore_layout, to_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import Mapped, from_array, host_blocks, load_values
from tensorprep.engine.sources.long_rows import flatten
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.model.bundle import Bundle, find_default_dims
from tensorprep.model.dtypes import DType, format_dtype, is_real, is_str_or_bytes
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Positions, Source, first_position
from tensorprep.model.spec import Layout, Spec
from tensorprep.model.tensors import Block, Compressed
from tensorprep.model.text import MISSING
from tensorprep.model.variable import Dims
from tensorprep.model.wording import format_count
from tensorprep.ops.base.array_op import ArrayOp, require_free
from tensorprep.ops.base.kinds import COUNT, DTYPE, FLAG
from tensorprep.ops.base.op import param


class OneHot(ArrayOp):
    """Turn each class into a row of zeros with a single one, along a new last axis.

    Integers are the classes' numbers. The classes of text are its sorted distinct values, and those of a categorical
    are its categories, used or not. Their names are stored as KEY_classes.
    """

    name = "one-hot"
    group = "Values"
    example = "images.npz --key labels --classes 10 -o out/images.npz"

    classes: int | None = param(COUNT, "The number of classes. [default: the largest, plus 1]", None, main=True)
    dtype: DType = param(DTYPE, "The type of the result.", np.dtype(np.float32))
    sparse: bool = param(FLAG, "Give CSR for a vector, and COO for any other shape.", False)

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return self.select_keys(bundle)

    def plan(self, spec: Spec) -> Spec:
        if not _has_class_names(spec) and not is_real(spec.dtype):
            raise UsageError(f"classes are whole numbers or text, not {format_dtype(spec.dtype)}.")
        layout: Layout = "dense"
        if self.sparse:
            layout = "csr" if spec.rank == 1 else "coo"
        return Spec(layout, (*spec.shape, self.classes), self.dtype)

    def run(self, source: Source) -> Source:
        codes = flatten(to_layout(source, "dense"))
        count = self.classes or source.id_count or _count_classes(codes)

        def encode(block: Block, places: Positions) -> Block:
            xp, rows = array_module(block.data), len(block.data)
            indices = validation.validate_indices(block.data, count, "the list of classes", first_position(places))
            return Compressed(xp.ones(rows, self.dtype), indices, xp.arange(rows + 1, dtype=np.int64), (rows, count))

        matrix = Mapped(codes, Spec("csr", (*codes.shape, count), self.dtype, codes.shape[0], canonical=True), encode)
        result = reshape(matrix if self.sparse else to_layout(matrix, "dense"), (*source.shape, count))
        return restore_layout(result, self.plan(source.spec).layout)

    def result_labels(self, labels: Dims, spec: Spec, result: Spec) -> Dims:
        return labels

    def plan_bundle(self, bundle: Bundle) -> Bundle:
        result = super().plan_bundle(bundle)
        for key in self._keys_with_names(bundle):
            spec = bundle.arrays[key].spec
            dtype = spec.categories.values.dtype if spec.categories else spec.dtype
            result = _store_class_names(result, self.as_ or key, Planned(Spec("dense", (self.classes,), dtype)))
        return result

    def run_bundle(self, bundle: Bundle) -> Bundle:
        numbered = {key: self._number_classes(bundle.arrays[key], key) for key in self._keys_with_names(bundle)}
        result = super().run_bundle(bundle.with_arrays({key: codes for key, (codes, _) in numbered.items()}))
        for key, (_, names) in numbered.items():
            if self.as_ not in (None, key):
                result = result.with_arrays({key: bundle.arrays[key]})
            result = _store_class_names(result, self.as_ or key, names)
        return result

    def _keys_with_names(self, bundle: Bundle) -> list[str]:
        return [key for key in self.select_keys(bundle) if _has_class_names(bundle.arrays[key].spec)]

    def _number_classes(self, source: Source, key: str) -> tuple[Source, Source]:
        """Return the number of each value's class, and the names of the classes."""
        if self.part_count > 1 and not source.spec.categories:
            note(f"each part has its own classes of '{key}', so the columns may differ. To share them, do this first.")
        (codes,), names = factorize([source])
        found = load_values(names, "the classes").tolist()
        if any(name is MISSING or name != name for name in found):
            raise DataError(f"'{key}' has missing values, which are of no class.", hint="Leave them out with take.")
        if categories := source.spec.categories:
            number_of = {name: number for number, name in enumerate(categories.values.tolist())}
            codes = look_up(codes, np.array([number_of[name] for name in found], np.int32))
            names = from_array(categories.values)
        if self.classes not in (None, names.shape[0]):
            raise DataError(
                f"--classes is {self.classes}, but '{key}' names {names.shape[0]:,}.",
                hint="To give several files the same classes, number them with remap-ids --using first.",
            )
        codes.id_count = names.shape[0]
        return codes, names


def _has_class_names(spec: Spec) -> bool:
    return spec.categories is not None or is_str_or_bytes(spec.dtype)


def _count_classes(codes: Source) -> int:
    count = 0
    for start, block in with_offsets(host_blocks(codes)):
        numbers = to_index_array(block.data, "the list of classes", start)
        count = max(count, int(numbers.max(initial=-1)) + 1)
    note(f"{format_count(count, 'class', 'classes')}, inferred from the largest. If there are more, set --classes.")
    return count


def _store_class_names(bundle: Bundle, key: str, names: Source) -> Bundle:
    """Return the bundle with the names of the classes, on an axis that is the last of `key`."""
    label = name = f"{key}_classes"
    if find_default_dims(name, bundle.places):  # the format keeps only arrays over cells or genes there
        label = posixpath.basename(name)
        name = posixpath.join(next((path for path, each in bundle.places.items() if each == UNALIGNED), ""), label)
    require_free(bundle, name)
    leading = [bundle.label(key, axis) for axis in range(bundle.arrays[key].spec.rank - 1)]
    result = bundle.with_arrays({name: names}).with_labels({key: (*leading, label), name: (label,)}, use_places=False)
    return result.replace(names={**result.names, label: name})
