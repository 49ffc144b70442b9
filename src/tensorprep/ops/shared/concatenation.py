"""Joining aligned bundles, variable by variable."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tensorprep.engine.alignment import Alignment, AxisNumbers, find_labelled_axes
from tensorprep.engine.axes import EDGES
from tensorprep.engine.executors.elementwise import cast, convert_dtype, map_elements
from tensorprep.engine.joining import join, joined_spec
from tensorprep.engine.matching import have_same_names
from tensorprep.engine.runtime.context import note
from tensorprep.model.attributes import without_keys
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import TEXT, is_str_or_bytes, value_dtype
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.variable import Axis, Effect, Opaque, Variable
from tensorprep.model.wording import format_list
from tensorprep.model.zones import common_zone
from tensorprep.ops.base.array_op import key_context
from tensorprep.ops.shared.compatibility import check_unmatched_axes, check_unmatched_ids, require_same_meaning
from tensorprep.ops.shared.name_matching import SharedAxes
from tensorprep.ops.shared.operands import without_gaps

_INT64 = np.dtype(np.int64)


class JoinRules(NamedTuple):
    """The options of `concat` that say what to do where the inputs differ."""

    how: str | None
    """Inner or outer, for names that differ."""
    others: str | None
    """First or drop, for arrays that cannot be joined."""
    by_position: bool
    joins_graphs: bool
    """Whether edge lists are joined and shifted too."""


class Concatenation:
    """The inputs of a join, and what becomes of each of their variables."""

    def __init__(self, rows: list[Alignment], rules: JoinRules) -> None:
        self.rows, self.bundles, self._rules = rows, [each.bundle for each in rows], rules
        self.shared = SharedAxes(self.bundles, rows[0].labels, rules.how)
        aligned = _common_axes([each.followers for each in rows])
        self._require_counterparts(aligned)
        self._entry_keys = {key for key, axes in aligned.items() if self._keeps_entries(key, axes)}
        """The sparse arrays whose entries still line up with their edge attributes."""
        edges = [self._align_edges(each, with_ids=rules.joins_graphs) for each in rows]
        first = self.bundles[0]
        found = _common_axes(edges) | aligned
        self.joined = {key: axes for key, axes in found.items() if first[key].listed or first[key].index_of}
        """The keys that every input has, with the axes to join them on: none, while planning cannot tell."""
        self._on_axis = {key for each in rows for key in each.followers} | {key for each in edges for key in each}
        for key in [*rows[0].followers, *edges[0]]:
            if all(key in bundle.variables for bundle in self.bundles):
                require_same_meaning(key, self.bundles)

    def build(self, *, planning: bool) -> Bundle:
        """Return the first input with the joined variables in place, and with what only later ones have."""
        if not planning:
            self._check_unmatched()
        holders: dict[str, list[int]] = {}
        for number, bundle in enumerate(self.bundles):
            for key in bundle.variables:
                holders.setdefault(key, []).append(number)
        variables, differing = {}, []
        for key, numbers in holders.items():
            with key_context(self.bundles[numbers[0]], key):
                if key in self.joined:
                    variables[key] = self._join_variable(key, planning)
                elif self._can_carry(key, numbers[0]):
                    variables[key] = self._carry_variable(key, numbers, planning)
                    if not planning and not self._is_alike(key, numbers, variables[key]):
                        differing.append(key)
        for key in self._settle_differing(differing):
            del variables[key]
        result = self._adopt_id_maps(self.bundles[0].replace(items=variables))
        if not planning:
            self._settle_left_out(result)
        return result

    def _can_carry(self, key: str, number: int) -> bool:
        """Return whether an array that is not joined has a place in the result. This input is the first with it."""
        if key in self._on_axis:
            return False
        if number == 0:
            return True
        bundle = self.bundles[number]
        is_free = key in bundle.arrays and not self.bundles[0].has(key)
        return is_free and bundle[key].related_axes <= self.shared.labels

    def _carry_variable(self, key: str, holders: list[int], planning: bool) -> Variable:
        variable = self.bundles[holders[0]].variables[key]
        matched_axes = [] if variable.link else list(self.shared.matched_axes(key))
        if not matched_axes:
            return variable
        if planning:
            return variable.moved(partial(_with_unknown_sizes, matched_axes))
        return self.shared.merge_annotation(key, holders)

    def _is_alike(self, key: str, holders: list[int], carried: Variable) -> bool:
        """Return whether an array that is not joined is true of every input that has it."""
        if self._rules.others == "first" or not carried.listed or carried.index_of in self.shared.labels:
            return True
        later = [number for number in holders[1:] if key in self.bundles[number].arrays]
        if not later or isinstance(carried.data, Opaque):
            return True
        if carried.refers_to in self.rows[0].labels:
            return False  # equal numbers mean other rows in each input
        return all(self.shared.agrees(key, number, carried.source) for number in later)

    def _settle_differing(self, keys: list[str]) -> list[str]:
        """Return the keys of the arrays that differ between the inputs, if they may be dropped."""
        if keys and self._rules.others != "drop":
            raise DataError(
                f"the inputs differ in what is not being joined: {format_list(keys, 6)}.",
                hint="Take those from the first input with --others first, or leave them out with --others drop.",
            )
        return keys

    def _settle_left_out(self, result: Bundle) -> None:
        """Refuse to lose an array, unless an option asks for that."""
        absent = [(each, key) for each in self.rows for key in (*each.bundle.arrays, *each.bundle.opaque)]
        absent = [(each, key) for each, key in absent if key not in result.variables]
        lost = list(dict.fromkeys(key for each, key in absent if not _repeats_index(each, key)))
        arrays = [key for key in lost if any(_holds_values(each, key) for each in self.bundles)]
        if arrays and self._rules.how != "inner" and self._rules.others != "drop":
            filling = "" if self._rules.how else " --join outer fills a column with gaps."
            raise UsageError(
                f"not in every input: {format_list(arrays, 6)}.", hint=f"Leave those out with --others drop.{filling}"
            )
        if lost:
            note(f"left out, as the inputs do not all have them alike: {format_list(lost)}.")

    def _require_counterparts(self, aligned: AxisNumbers) -> None:
        """Refuse an array that some input lacks. Where the format says what is aligned, only the main one is needed."""
        label = self.rows[0].label
        only_main = bool(label) and (
            self.bundles[0].defines_axes or self._rules.how == "inner" or self._rules.others == "drop"
        )
        for number, rows in enumerate(self.rows, 1):
            needed = [key for key, axes in rows.followers.items() if axes and rows.bundle[key].listed]
            unmatched = [key for key in needed if key not in aligned and (key == rows.bundle.main or not only_main)]
            if not unmatched and only_main and rows.label not in (label, None):
                raise UsageError(
                    f"input 1 runs over the {label}, and input {number} over the {rows.label}.",
                    hint=f"If they are of one kind, rename {rows.label}={label} in input {number} first.",
                )
            if unmatched or aligned.keys().isdisjoint(needed or rows.axes):
                raise UsageError(
                    f"'{(unmatched or list(rows.followers))[0]}' of input {number} has no match in every other input.",
                    hint="Choose --join inner or outer for a table's columns, pick what to join with --key, "
                    "or convert the inputs to one format.",
                )

    def _keeps_entries(self, key: str, axes: tuple[int, ...]) -> bool:
        """Return whether joining leaves the entries of each input in their order, one input after another."""
        first = self.bundles[0][key]
        if not first.entry_dim or first.spec.major not in (None, *axes) or self.shared.matched_axes(key):
            return False
        return len({(each[key].entry_dim, each[key].spec.layout) for each in self.bundles}) == 1

    def _align_edges(self, rows: Alignment, *, with_ids: bool) -> AxisNumbers:
        """Return what is joined along with the matrices: their edge attributes, and `with_ids` the lists of nodes."""
        bundle = rows.bundle
        labels, axes = {bundle[key].entry_dim for key in self._entry_keys}, {}
        if with_ids:
            from tensorprep.engine.references import item_axis, require_only_ids

            labels.add(EDGES)
            for key in bundle.arrays:
                if bundle[key].refers_to == rows.label and key not in rows.axes:
                    require_only_ids(bundle, key)
                    axes[key] = (item_axis(bundle[key]) or 0,)
                    labels.add(bundle.label(key, axes[key][0]))
        return axes | find_labelled_axes(bundle, {label for label in labels if label})

    def _is_shifted(self, key: str) -> bool:
        """Return whether an array holds positions on the joined axis, as an edge list does."""
        return any(rows.label and rows.bundle[key].refers_to == rows.label for rows in self.rows)

    def _check_unmatched(self) -> None:
        """Check the ids and the labelled axes that are joined without being matched by name."""
        unmatched: set[Axis] = set()
        for key, axes in self.joined.items():
            if not self._is_shifted(key):
                check_unmatched_ids(key, self.bundles, self.shared.labels, by_position=self._rules.by_position)
            handled = {*axes, *self.shared.matched_axes(key)}
            for bundle in self.bundles:
                unmatched.update(label for axis, label in enumerate(bundle[key].dims) if label and axis not in handled)
        check_unmatched_axes(sorted(unmatched), self.bundles, by_position=self._rules.by_position)

    def _join_variable(self, key: str, planning: bool) -> Variable:
        variables = [bundle.variables[key] for bundle in self.bundles]
        first, join_sources = variables[0], self._plan_sources if planning else self._join_sources
        packed = None
        if forms := self._find_packed_forms(key, variables):
            packed = forms[0].replace(data=join_sources(key, [each.source for each in forms]))
        unreadable = _find_unreadable(variables)
        if unreadable and not packed:
            raise UsageError(
                f"it is {unreadable.reason}, and is not stored alike in every input.", hint="Drop it first."
            )
        sources = [] if unreadable else [each.source for each in variables]
        if packed and _mix_text_and_integers(sources):
            # Whole decimals of one stored type are text only in the inputs where they overflow int64.
            sources = [convert_dtype(source, TEXT) for source in sources]
        data = unreadable or join_sources(key, sources)
        is_one_axis = isinstance(data, Opaque) or data.spec.ragged  # also where the first input was a matrix
        result = first.with_data(data, Effect.CONVERTS, first.dims[:1] if is_one_axis else None)
        return result.replace(
            attrs=without_keys(result.attrs, ["actual_range"]),
            refers_to=next(filter(None, (each.refers_to for each in variables)), None),
            entry_dim=first.entry_dim if key in self._entry_keys else None,
            inferred_unit=any(each.inferred_unit for each in variables),
            zone=common_zone(each.zone for each in variables),
            packed=packed,
            encoding=first.encoding,
        )

    def _find_packed_forms(self, key: str, variables: list[Variable]) -> list[Variable]:
        """Return the packed form of each input, if all are alike and can be joined as the values are."""
        forms = [each.packed for each in variables if each.packed]
        if len(forms) < len(variables) or variables[0].refers_to:
            return []
        if any((each.encoding, each.spec.dtype) != (forms[0].encoding, forms[0].spec.dtype) for each in forms):
            return []
        is_reordered = bool(self.shared.matched_axes(key))
        if forms[0].spec.ragged:
            return forms if self.joined[key] == (0,) and not is_reordered else []
        return [] if is_reordered and self._rules.how == "outer" else forms

    def _plan_sources(self, key: str, sources: list[Source]) -> Source:
        if not self.joined[key]:
            return _with_unknown_sizes(range(sources[0].spec.rank), sources[0])
        is_shifted = self._is_shifted(key)
        specs = [each.spec.replace(dtype=_INT64) if is_shifted else each.spec for each in sources]
        return Planned(joined_spec(specs, self.joined[key], self.shared.matched_axes(key)))

    def _join_sources(self, key: str, sources: list[Source]) -> Source:
        sources = [self.shared.reindex(key, number, source) for number, source in enumerate(sources)]
        if self._is_shifted(key):
            offsets = accumulate((rows.length or 0 for rows in self.rows), initial=0)
            sources = list(map(_shift_ids, sources, offsets))
        return join(sources, self.joined[key], key)

    def _adopt_id_maps(self, result: Bundle) -> Bundle:
        """Return the result with the maps of joined ids that only a later input has."""
        wanted = {result[key].refers_to for key in self.joined} - result.indexes.keys()
        maps = {
            key: bundle[key]
            for bundle in reversed(self.bundles)
            for label, key in bundle.indexes.items()
            if label in wanted and key not in result.variables
        }
        return result.with_variables(maps)


def _holds_values(bundle: Bundle, key: str) -> bool:
    return key in bundle.arrays or (key in bundle.opaque and bundle.opaque[key].holds_values)


def _repeats_index(rows: Alignment, key: str) -> bool:
    """Return whether an array is only a copy of the names of the rows, as the index of a frame in `obsm` is."""
    index_key = rows.bundle.indexes.get(rows.label or "")
    if index_key is None or index_key == key or key not in rows.axes:
        return False
    spec = rows.bundle[key].spec
    is_text = spec.dense and spec.rank == 1 and is_str_or_bytes(spec.dtype)
    return is_text and have_same_names(rows.bundle.find(key), rows.bundle.find(index_key))


def _common_axes(all_axes: list[AxisNumbers]) -> AxisNumbers:
    """Return the keys that have the same axes in every input, and with no axes, those that are undecided in any."""
    common = {}
    for key, axes in all_axes[0].items():
        found = {each.get(key) for each in all_axes}
        if found == {axes}:
            common[key] = axes
        elif () in found and None not in found:
            common[key] = ()
    return common


def _mix_text_and_integers(sources: list[Source]) -> bool:
    return {value_dtype(source.spec.dtype) for source in sources} == {TEXT, _INT64}


def _find_unreadable(variables: list[Variable]) -> Opaque | None:
    """Return why the values cannot be joined, if one input is unreadable or they are nested lists that differ."""
    if opaque := [each.data for each in variables if isinstance(each.data, Opaque)]:
        return opaque[0]
    shapes = {each.spec.shape[1:] for each in variables}
    if len(shapes) > 1 and max(map(len, shapes)) > 1 and any(each.inferred_width for each in variables):
        return Opaque("nested lists of different lengths")
    return None


def _with_unknown_sizes(axes: Iterable[int], source: Source) -> Source:
    spec = source.spec
    for axis in axes:
        spec = spec.with_size(axis, None)
    return Planned(spec)


def _shift_ids(ids: Source, offset: int) -> Source:
    ids = without_gaps(ids)
    ids.spec.require_numbers()
    return map_elements(cast(ids, _INT64, remedy="Ids are whole numbers."), _INT64, lambda values: values + offset)
