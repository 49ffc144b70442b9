"""`remap-ids`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import numpy as np

from tensorprep.engine.alignment import Alignment, find_unlabelled_rows
from tensorprep.engine.axes import EDGES, free_label, tie_tables
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.elementwise import cast, convert_dtype, masked_to_float
from tensorprep.engine.executors.factorize import Factorized, factorize, look_up
from tensorprep.engine.executors.lists import filter_lists
from tensorprep.engine.executors.reorder import BYTES_PER_POSITION
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.joining import common_id_dtype, rows_as_lists
from tensorprep.engine.matching import ABSENT, match, spell_name
from tensorprep.engine.runtime.context import budget, detail, device_map, note
from tensorprep.engine.sources.basic import host_blocks, load_values
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.parts import list_elements
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import (
    FLOAT64,
    common_dtype,
    kind_of,
    value_dtype,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import missing_mask, with_missing
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import EdgeColumns, find_edge_columns
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Axis, Effect, Variable
from tensorprep.model.wording import format_count, format_list, format_shape
from tensorprep.ops.base.array_op import name_beside, require_free
from tensorprep.ops.base.fitted_op import FittedOp, Learns, State
from tensorprep.ops.base.kinds import ALL_NAMES, COUNT, FLAG, NAME, Kind, integer, read_integer
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import align
from tensorprep.ops.shared.edge_lists import ReadsEdgeLists
from tensorprep.ops.shared.graph_arrays import as_edge_list, require_ids_mapped
from tensorprep.ops.shared.list_arrays import holds_lists, list_keys
from tensorprep.ops.shared.operands import require_vector, without_gaps
from tensorprep.ops.shared.vocabulary import Vocabulary, has_gap

_INT64 = np.dtype(np.int64)
_Numbering = Callable[[str, Sequence[Source]], Factorized]
"""Numbers the arrays that share the map of this name."""
_MAX_RESERVED = 1 << 20
_DROPPED = -1
"""The number of an unknown id, until its row is dropped."""


_PLACEHOLDER = r"(?i)|[\W_]*(unk|unknown|oov)[\W_]*|[<\[](pad|other|rare)[>\]]"


def _read_unknown(value: object) -> str | int:
    if value in ("error", "drop"):
        return str(value)
    try:
        return read_integer(value)
    except UsageError:
        raise UsageError(f"'{value}' is not error, drop or a whole number.") from None


_UNKNOWN = Kind("error|drop|ID", _read_unknown, "int", convert=_read_unknown)


class RemapIds(FittedOp, ReadsEdgeLists, BundleOp):
    """Number raw ids or names from 0, in sorted order, and store the map.

    The map holds the raw id of each new number. Each array gets a map of its own, unless --shared. Without --key, the
    source and target columns of an edge list share a map, and its weights stay as they are. A missing id stays
    missing, unless --unknown drops or numbers it. After a split, every part gets the training part's maps.

    With --min-count or --max-ids, the ids that are left out are unknown too. --reserve 1 --unknown 0 gives them the
    number 0. In lists, each element is an id, and --unknown drop drops elements, not rows.
    """

    name = "remap-ids"
    group = "Construction"
    takes_masked = True
    example = "events.npz --key user --key item -o out/events.npz"

    map: str | None = param(NAME, "The name of the map. [default: KEY_ids, or for obs/NAME, uns/NAME_ids]", None)
    shared: bool = param(FLAG, "Number all the chosen arrays with one map.", False)
    using: Source | None = param(ALL_NAMES, "An existing map to apply. No new one is written.", None)
    unknown: str | int = param(
        _UNKNOWN,
        "For ids that the map lacks: refuse them, drop their rows, or give them this number.",
        "error",
    )
    min_count: int = param(COUNT, "Leave out of the map the ids that occur fewer times.", 1)
    max_ids: int | None = param(COUNT, "Keep only the most frequent ids. Ties go to those that sort first.", None)
    reserve: int = param(
        integer(0, _MAX_RESERVED), "Give the first N numbers to no id, as for padding. They are missing in the map.", 0
    )

    @property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.min_count, self.max_ids, self.reserve)

    def validate(self) -> None:
        super().validate()
        if self.using and self._vocabulary != Vocabulary():
            raise UsageError("--min-count, --max-ids and --reserve make a new map, and --using gives one.")

    def learns(self, bundle: Bundle) -> Learns | None:
        return None if self.using else Learns.NAMES

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        maps = {}

        def number(name: str, sources: Sequence[Source]) -> Factorized:
            found = _factorize(sources)
            maps[name] = cache_unless_rereadable(self._vocabulary.number(found)[1])
            return Factorized(found.codes, maps[name])

        self.replace(unknown="error")._remap(train, number)
        return dict(sorted(maps.items()))

    def plan(self, bundle: Bundle) -> Bundle:
        return self._remap(bundle, self._plan_group)

    def run(self, bundle: Bundle) -> Bundle:
        return self._remap(bundle, self._run_group)

    def _plan_group(self, name: str, sources: Sequence[Source]) -> Factorized:
        specs = [source.spec for source in sources]
        if any(spec.sparse or kind_of(value_dtype(spec.dtype)) not in "biufSU" for spec in specs):
            raise UsageError(f"ids are dense whole numbers, booleans or text, not {format_list(specs)}.")
        if self.using:
            require_vector(self.using.spec, "--using")
        ids = Spec("dense", (None,), value_dtype(common_id_dtype(specs)))
        distinct = self.using or Planned(self._vocabulary.map_spec(ids))
        return Factorized([Planned(spec.replace(dtype=_INT64)) for spec in specs], distinct)

    def _run_group(self, name: str, sources: Sequence[Source]) -> Factorized:
        known = self.using if self.state is None else self.find_learnt(name)
        if known is None:
            found = _factorize(sources)
            numbers, known = self._vocabulary.number(found)
            codes = self._apply_numbers(name, found, numbers, known)
            if len(codes) == 1 and self._vocabulary == Vocabulary() and ABSENT not in numbers:
                codes[0].id_count = len(numbers)
            return Factorized(codes, known)
        _require_reserved(known, self.reserve)
        codes, what = [], "--using" if self.using else "the map of --fit"
        for found in (factorize([source]) for source in sources):  # only the distinct ids are looked up
            codes += self._apply_numbers(name, found, match(found.distinct, known, what), known)
        return Factorized(codes, known)

    def _apply_numbers(self, name: str, found: Factorized, numbers: Array, known: Source) -> list[Source]:
        """Return the ids as their numbers. One whose number is `ABSENT` is dealt with as --unknown says."""
        absent = np.flatnonzero(numbers == ABSENT)
        if isinstance(self.unknown, int) and (len(absent) or not self.using):
            _require_no_real_id(known, self.unknown)
        if not len(absent):
            return found.codes if _is_identity(found, numbers) else [look_up(each, numbers) for each in found.codes]
        lacking = absent[:-1] if found.distinct.spec.nullable and has_gap(found.distinct) else absent
        if self.unknown != "error":
            detail(f"{name} lacks {format_count(len(lacking), 'id')}.")
            numbers = np.where(numbers == ABSENT, _DROPPED if self.unknown == "drop" else self.unknown, numbers)
        elif len(lacking):
            raise self._unknown_id_error(name, spell_name(found.distinct, lacking[0]), len(lacking))
        else:
            numbers = with_missing(numbers, numbers == ABSENT)
        return [look_up(each, numbers) for each in found.codes]

    def _unknown_id_error(self, name: str, example: str, count: int) -> DataError:
        hint = "Add --unknown drop, or --unknown with a number for them."
        if self.min_count > 1 or self.max_ids:
            hint = "Rare ids are left out of it. Add --unknown drop, or --reserve 1 --unknown 0."
        elif not self.using:
            hint += self.suggest_all_parts()
        which = "" if self.using else f" '{name}'"
        return DataError(f"the id '{example}' is not in the map{which} ({count:,} such in all).", hint=hint)

    def _is_in_map(self, name: str) -> bool:
        """Return whether the ids that are unknown get no number, or one that is a position in the map."""
        if not isinstance(self.unknown, int):
            return True
        given = self.using or (self.state_file and self.state_file.arrays.get(name))
        return self.unknown in range((given.spec.shape[0] or 0) if given else self.reserve)

    def _remap(self, bundle: Bundle, number: _Numbering) -> Bundle:
        if (not self.shared or self.adjacency_list) and (edges := self.find_bare_edges(bundle)):
            edges.require_known_third_column()
            if edges.other_keys:
                return self._remap(edges.table.replace(views={}), number)
            return self._remap_edge_list(*edges, number)
        groups = self._groups(bundle)
        require_ids_mapped(bundle, [key for keys in groups.values() for key in keys])
        numberings = device_map(
            lambda name: number(name, [self._find_ids(bundle, key) for key in groups[name]]), groups
        )
        numbered = dict(zip(groups, numberings, strict=True))
        results = {
            key: ids for name, keys in groups.items() for key, ids in zip(keys, numbered[name].codes, strict=True)
        }
        ids = {key: bundle[key].with_data(codes, Effect.RESCALES) for key, codes in results.items()}
        stored = self._store(bundle, groups, ids, {name: each.distinct for name, each in numbered.items()})
        return self._drop_unknown(stored, [self.as_ or key for key in results], list(results.values()))

    def _find_ids(self, bundle: Bundle, key: str) -> Source:
        """A missing list among those of one length has no gaps for --unknown to number."""
        ids = bundle.find(key)
        if self.unknown != "error" and ids.spec.nullable and holds_lists(bundle[key]):
            return rows_as_lists(bundle[key])
        return ids

    def _remap_edge_list(self, bundle: Bundle, columns: EdgeColumns, number: _Numbering) -> Bundle:
        """Return the edge list as E x 2, or with weights as E x 3, which is how `from-edges` reads a matrix."""
        name = self.map or f"{UNNAMED}_ids"
        (sources, targets, *_), distinct = number(name, [bundle.find(key) for key in columns.ids])
        parts = [without_gaps(sources, key=columns.source), without_gaps(targets, key=columns.target)]
        if columns.weight is not None:
            parts.append(masked_to_float(bundle.find(columns.weight)))
            parts[-1].spec.require_numbers()
        dtype = common_dtype(part.spec.dtype for part in parts) or FLOAT64
        edges: Source = Planned(Spec("dense", (sources.spec.shape[0], len(parts)), dtype))
        if not isinstance(sources, Planned):
            edges = concat([reshape(cast(part, dtype), (*part.shape, 1)) for part in parts], 1)
        edge_list = as_edge_list(Variable(edges), 0, EDGES, None)
        stored = self._store(bundle.replace(items={}), {name: [UNNAMED]}, {UNNAMED: edge_list}, {name: distinct})
        return self._drop_unknown(stored, [self.as_ or UNNAMED], [sources, targets])

    def _drop_unknown(self, bundle: Bundle, keys: Sequence[str], numbered: Sequence[Source]) -> Bundle:
        """With --unknown drop, return the bundle without the rows in which any of `numbered` has an unknown id."""
        if self.unknown != "drop":
            return bundle
        if lists := [key for key in keys if holds_lists(bundle[key])]:
            for key in lists:
                bundle = _drop_unknown_elements(bundle, key)
            numbered = [ids for key, ids in zip(keys, numbered, strict=True) if key not in lists]
            if not (keys := [key for key in keys if key not in lists]):
                return bundle
        rows = _align_rows_of_ids(bundle, keys)
        if isinstance(numbered[0], Planned):
            return rows.with_planned(None)
        length = rows.length or 0
        budget().require(BYTES_PER_POSITION * length, f"selecting from {length:,} rows")
        known = np.ones(length, bool)
        for ids in numbered:
            for start, block in with_offsets(host_blocks(ids)):
                is_known = (block.data != _DROPPED).all(axis=tuple(range(1, ids.spec.rank)))
                known[start : start + len(is_known)] &= is_known
        if known.all():
            return bundle
        note(f"dropped {length - np.count_nonzero(known):,} of {length:,} rows, whose ids are not in the map.")
        return rows.select(np.flatnonzero(known))

    def _groups(self, bundle: Bundle) -> dict[str, list[str]]:
        """Return the keys that each map numbers, by the map's name."""
        if not self.key and (edges := find_edge_columns(bundle.data_keys())):
            return {self.map or "node_ids": edges.ids}
        keys = self.select_keys(bundle)
        if self.shared or self.using or len(keys) == 1:
            return {self.map or name_beside(bundle, keys[0], "ids"): keys}
        if self.map:
            raise UsageError(
                "--map names one map, and each array gets its own.", hint="Add --shared, or leave --map out."
            )
        return {name_beside(bundle, key, "ids"): [key] for key in keys}

    def _store(
        self, bundle: Bundle, groups: Mapping[str, list[str]], ids: dict[str, Variable], maps: dict[str, Source]
    ) -> Bundle:
        """Each map runs over an axis of its own, which has the map's name, and the ids refer to that."""
        indexes = {}
        labels: list[Axis] = []
        for name, keys in groups.items():
            if self.using:
                bundle, label = self._label_given_map(bundle, name)
            else:
                require_free(bundle, name)
                if name == self.as_:
                    raise UsageError(
                        f"the result and its map would both be called '{name}'.", hint="Choose another --map."
                    )
                label = free_label(name, bundle)
                indexes[name] = Variable(maps[name], (label,), index_of=label)
                label = label if self._is_in_map(name) else None
            ids = ids | {key: ids[key].replace(refers_to=label, index_of=None) for key in keys}
            labels += filter(None, [label])
        return reduce(tie_tables, labels, self.store_results(bundle, ids).with_variables(indexes))

    def _label_given_map(self, bundle: Bundle, name: str) -> tuple[Bundle, Axis | None]:
        """Return the axis that the ids will refer to. A map from elsewhere accompanies them unlisted, as `name`."""
        assert self.using
        if not self._is_in_map(name):
            return bundle, None
        origin = self.origins.get(self.using)
        if origin is None or origin.bundle is not bundle:
            if name in bundle.variables:
                return bundle, None
            label = free_label(name, bundle)
            return bundle.with_variables({name: Variable(self.using, (label,), index_of=label, listed=False)}), label
        id_map = bundle[origin.key]
        if origin.key not in bundle.arrays or id_map.dim() in bundle.indexes:
            return bundle, id_map.dim()
        label = id_map.dim() or free_label(origin.key, bundle)
        return bundle.with_variables({origin.key: id_map.replace(dims=(label,), index_of=label)}), label


def _drop_unknown_elements(bundle: Bundle, key: str) -> Bundle:
    ids = bundle[key]
    if others := [other for other in list_keys(bundle) if other != key and bundle.label(other) == ids.dim()]:
        raise UsageError(
            f"--unknown drop would shorten the lists of '{key}', which may line up with those of '{others[0]}'.",
            hint="Number the ids before collect or after explode, or keep their places with --reserve 1 --unknown 0.",
        )
    known = lists = rows_as_lists(ids)
    if not isinstance(lists, Planned):
        known = filter_lists(lists, lambda numbers: numbers != _DROPPED)
        before, after = (list_elements(each).shape[0] for each in (lists, known))
        if after < before:
            note(f"dropped {before - after:,} of the {before:,} elements of '{key}', which are not in the map.")
    return bundle.with_variables({key: ids.with_data(known, Effect.CONVERTS, ids.dims[:1])})


def _align_rows_of_ids(bundle: Bundle, keys: Sequence[str]) -> Alignment:
    """Return the arrays that have a row for each row of these ids."""
    for key in keys:
        shape = bundle.arrays[key].spec.shape
        may_be_two_long_rows = len(shape) == 2 and shape[0] == 2 and shape[1] != 2 and not bundle.label(key)
        if not shape or may_be_two_long_rows:
            raise UsageError(
                f"--unknown drop drops rows, and '{key}' has shape {format_shape(shape)}.",
                hint="Transpose a 2 x E edge list first, or give unknown ids a number.",
            )
    followers = find_unlabelled_rows(bundle, bundle.arrays[keys[0]].spec.shape[0])
    return align(bundle, [*keys, *followers], 0)


def _factorize(sources: Sequence[Source]) -> Factorized:
    dtype = common_id_dtype([source.spec for source in sources])
    return factorize([convert_dtype(source, dtype) for source in sources], _INT64)


def _is_identity(found: Factorized, numbers: Array) -> bool:
    return found.codes[0].spec.dtype == _INT64 and np.array_equal(numbers, np.arange(len(numbers)))


def _require_reserved(known: Source, count: int) -> None:
    """Refuse a saved map that gives an id one of the numbers which --reserve keeps free."""
    if count and (known.shape[0] < count or not missing_mask(load_values(select(known, range(count)))).all()):
        raise DataError(f"the map of --fit was not made with --reserve {count}.", hint="Fit again, with that option.")


def _require_no_real_id(known: Source, number: int) -> None:
    """Refuse a number for unknown ids at which the map has an id, and not a gap or a placeholder such as <unk>."""
    if number not in range(known.shape[0]):
        return
    entry = select(known, range(number, number + 1))
    name = spell_name(entry, 0)
    if not missing_mask(load_values(entry))[0] and not re.fullmatch(_PLACEHOLDER, name):
        raise DataError(
            f"--unknown {number} is the number of the id '{name}'.",
            hint=f"Give one that the map leaves free, such as {known.shape[0]}, or make the map with --reserve.",
        )
