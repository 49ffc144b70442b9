"""Joins arrays that may differ in layout, in dtype, and in the order of their named axes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np

from tensorprep.backend.blocks import empty
from tensorprep.engine.axis_names import load_names
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.layouts import restore_layout
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import InMemory, Mapped, from_array, on_device
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import (
    TEXT,
    DType,
    format_dtype,
    index_dtype,
    is_inexact,
    is_integer,
    is_integer_or_float,
    kind_of,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Positions, Source
from tensorprep.model.spec import Categories, Layout, Spec, may_match
from tensorprep.model.tensors import Array, Compressed, Dense
from tensorprep.model.text import to_text
from tensorprep.model.wording import format_list, format_shape
from tensorprep.ops.shared.alignment import renumber_ids


def joined_spec(specs: Sequence[Spec], axes: Sequence[int], loose: Collection[int] = ()) -> Spec:
    """The join along `axes`. The sizes of the `loose` axes are decided by names, and so not yet known."""
    free = {*axes, *loose}
    shapes = [tuple(None if axis in free else size for axis, size in enumerate(spec.shape)) for spec in specs]
    if not all(may_match(shape, shapes[0]) for shape in shapes):
        described = format_list(format_shape(spec.shape) for spec in specs)
        raise UsageError(f"shapes {described} cannot be joined on axis {axes[0]}.")
    layout: Layout = next((spec.layout for spec in specs if spec.sparse), "dense")
    result = Spec(layout, shapes[0], _common_dtype([spec.dtype for spec in specs]))
    result = result.replace(categories=_join_categories(specs), nullable=any(spec.nullable for spec in specs))
    for axis in axes:
        result = result.with_size(axis, sum_sizes([spec.shape[axis] for spec in specs]))
    return result


def sum_sizes(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def join(sources: Sequence[Source], axes: Sequence[int], key: str) -> Source:
    """Along one axis; or along two, as the blocks of a diagonal."""
    spec = joined_spec([source.spec for source in sources], axes)
    if len({(source.spec.layout, source.spec.dtype) for source in sources}) > 1 and spec.numeric:
        note(f"the inputs of '{key}' differ in layout or dtype, and are joined as {spec.layout} {spec.dtype}.")
    alike = [restore_layout(convert_dtype(on_device(source), spec.dtype), spec.layout) for source in sources]
    for axis in axes[1:]:
        starts = accumulate((source.shape[axis] for source in alike), initial=0)
        alike = [
            pad_with_zeros(source, axis, start, spec.sizes[axis]) for source, start in zip(alike, starts, strict=False)
        ]
    if spec.categories and not spec.categories.ordered and any(_is_ordered(source.spec) for source in sources):
        note(f"the inputs order the categories of '{key}' differently, so it is no longer ordered.")
    return concat(alike, axes[0]).with_spec(categories=spec.categories, nullable=spec.nullable)


def _join_categories(specs: Sequence[Spec]) -> Categories | None:
    """Return those of each input in turn. They stay ordered only if all inputs have the same."""
    found = [spec.categories for spec in specs if spec.categories]
    if not found:
        return None
    ordered = all(each.ordered and np.array_equal(each.values, found[0].values) for each in found)
    values = np.concatenate([each.values for each in found])
    return Categories(values[np.sort(np.unique(values, return_index=True)[1])], ordered)


def _is_ordered(spec: Spec) -> bool:
    return spec.categories is not None and spec.categories.ordered


def pad_with_zeros(source: Source, axis: int, start: int, size: int) -> Source:
    """`source` from `start` of an axis of `size`, with zeros around it."""
    if source.spec.layout not in ("csr", "csc") or axis == source.spec.major:
        after = size - start - source.shape[axis]
        return concat([_zeros(source, axis, start), source, _zeros(source, axis, after)], axis)

    def shifted(block: Compressed, _: Positions) -> Compressed:
        shape = (block.shape[0], size) if axis else (size, block.shape[1])
        return Compressed(block.data, block.indices.astype(index_dtype(size)) + start, block.indptr, shape, block.major)

    return Mapped(source, source.spec.with_size(axis, size), shifted)


def _zeros(like: Source, axis: int, size: int) -> Source:
    spec = like.spec.with_size(axis, size)
    if spec.sparse:
        return on_device(InMemory(empty(spec.layout, spec.sizes, spec.dtype)))
    zeros = from_array(
        np.broadcast_to(np.full((), "", TEXT) if spec.dtype == TEXT else np.zeros((), spec.dtype), spec.sizes)
    )
    return on_device(Mapped(zeros, spec, lambda block, _: Dense(block.data.copy()), elementwise=True))


def _common_dtype(dtypes: Sequence[DType]) -> DType:
    kinds = {kind_of(dtype) for dtype in dtypes}
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if kinds <= set("SU"):
        return np.result_type(*dtypes) if kinds == {"S"} else TEXT
    if kinds <= set("biufc"):
        common = np.result_type(*dtypes)
        has_long_integers = any(is_integer(dtype) and dtype.itemsize == 8 for dtype in dtypes)
        if not is_inexact(common) or not has_long_integers:
            return common
    names = " and ".join(dict.fromkeys(map(format_dtype, dtypes)))
    raise UsageError(f"no type holds both {names} exactly.", hint="Cast them first.")


def convert_dtype(source: Source, dtype: DType) -> Source:
    if source.spec.numeric or source.spec.dtype == dtype:
        return cast(source, dtype)
    widen = to_text if dtype == TEXT else lambda values: values.astype(dtype)
    return Mapped(source, source.spec.replace(dtype=dtype), lambda block, _: Dense(widen(block.data)), elementwise=True)


class NameMatcher:
    def __init__(self, bundles: Sequence[Bundle], joined_label: str | None, how: str | None) -> None:
        """Every axis that all the bundles name is matched, but for the one that they are joined on."""
        self._bundles, self._how = bundles, how
        shared = (label for label in bundles[0].names if all(label in bundle.names for bundle in bundles))
        self._labels = [label for label in shared if label != joined_label]
        self._known_places: dict[str, list[Array]] = {}

    def axes(self, key: str) -> dict[int, str]:
        """The matched axes of an array, with their labels."""
        labels = self._bundles[0].axes.get(key, ())
        return {axis: label for axis, label in enumerate(labels) if label and label in self._labels}

    def matched(self, key: str, number: int) -> Source:
        """The array of one input in the result's order, with zeros for the names that it lacks."""
        source = on_device(self._bundles[number].arrays[key])
        for axis, label in self.axes(key).items():
            places, size = self._places(label)[number], source.shape[axis]
            source = pad_with_zeros(source, axis, 0, size + 1) if (places < 0).any() else source
            source = select(source, np.where(places < 0, size, places), axis)
        if (counted := self._bundles[number].id_axes.get(key, "")) in self._labels:
            source = self._renumbered(source, key, counted, number)
        return source

    def _renumbered(self, ids: Source, key: str, label: str, number: int) -> Source:
        """Return the ids of one input as positions in the joined map."""
        bundle, places = self._bundles[number], self._places(label)[number]
        numbers = np.full(bundle.find(bundle.names[label]).shape[0], -1)
        numbers[places[places >= 0]] = np.flatnonzero(places >= 0)
        if (numbers < 0).any():
            raise DataError(f"--join inner would leave ids in '{key}' without their {label}.", hint="Use --join outer.")
        return ids if (numbers == np.arange(len(numbers))).all() else renumber_ids(ids, numbers, key)

    def merged(self, key: str) -> Source:
        """An array of genes alone. Each gene's row comes from the first input that has the gene."""
        (axis, label), *more = self.axes(key).items()
        if all((self._places(each)[0] >= 0).all() for each in self.axes(key).values()):
            return self.matched(key, 0)
        if more or not all(key in bundle.arrays for bundle in self._bundles):
            note(f"'{key}' is zero or empty for the {label} that the first input lacks.")
            return self.matched(key, 0)
        return self.merged_names([bundle.arrays[key] for bundle in self._bundles], label, axis)

    def merged_names(self, sources: Sequence[Source], label: str, axis: int = 0) -> Source:
        """Return one array out of those that describe each input's positions on a matched axis."""
        chosen, start = np.full(len(self._places(label)[0]), -1), 0
        for source, places in zip(sources, self._places(label), strict=True):
            chosen = np.where((chosen < 0) & (places >= 0), places + start, chosen)
            start += source.shape[axis]
        return select(join(sources, [axis], label), chosen, axis)

    def _places(self, label: str) -> list[Array]:
        """For each input, where it has each of the result's names. -1 is where it does not."""
        if label not in self._known_places:
            names = load_names(list(self._bundles), label)
            places = _places_of_shared([each.tolist() for each in names], self._how, label)
            has_coordinates = is_integer_or_float(names[0].dtype) and self._bundles[0].conventions.details.get(
                "dialect"
            )
            if has_coordinates and any((each < 0).any() for each in places):
                raise DataError(
                    f"--join outer would fill with zeros where an input lacks some {label}.", hint="Use inner."
                )
            self._known_places[label] = places
        return self._known_places[label]


def _places_of_shared(all_names: list[list[str]], how: str | None, label: str) -> list[Array]:
    """The order is anndata's: the first input's, or sorted for an outer join of lists that differ."""
    if all(names == all_names[0] for names in all_names):
        return [np.arange(len(all_names[0]))] * len(all_names)
    lookups = [_lookup(names, number, label) for number, names in enumerate(all_names, 1)]
    union = set().union(*lookups)
    common = [name for name in all_names[0] if all(name in lookup for lookup in lookups)]
    if how is None and len(common) < len(union):
        raise DataError(
            f"only {len(common):,} of {len(union):,} {label} are in every input.", hint="Choose --join inner or outer."
        )
    if how == "inner" and not common:
        note(f"the inputs share none of their {len(union):,} {label}. Check that they name them alike.")
    chosen = sorted(union) if how == "outer" else common
    return [np.array([lookup.get(name, -1) for name in chosen], np.int64) for lookup in lookups]


def _lookup(names: list[str], number: int, label: str) -> dict[str, int]:
    lookup = {name: place for place, name in enumerate(names)}
    if len(lookup) < len(names):
        repeated = next(name for place, name in enumerate(names) if lookup[name] != place)
        raise DataError(
            f"the inputs' {label} differ, and input {number} has '{repeated}' more than once, so they cannot be "
            "matched.",
            hint="Give them unique names first.",
        )
    return lookup
