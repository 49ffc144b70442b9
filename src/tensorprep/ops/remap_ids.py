"""`remap-ids`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tensorprep.backend.casting import to_index_array
from tensorprep.backend.ids import IdTable, to_ids
from tensorprep.backend.masks import first_true
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.factorize import Factorized, factorize, look_up
from tensorprep.engine.executors.reorder import BYTES_PER_POSITION
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.packing import read_unpacked
from tensorprep.engine.runtime.context import budget, device_map, note
from tensorprep.engine.sources.basic import host_blocks, load_values
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.model.attributes import MEANING, without_keys
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import (
    is_float,
    is_integer,
    is_numeric,
    kind_of,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import spell_missing
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import EdgeColumns, find_edge_columns
from tensorprep.model.tensors import Array
from tensorprep.model.text import MISSING, to_text
from tensorprep.model.wording import format_count, format_list, format_shape
from tensorprep.ops.base.array_op import require_free
from tensorprep.ops.base.kinds import ALL_NAMES, FLAG, NAME, Kind, read_integer
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import EDGES, Alignment, align, find_unlabelled_rows
from tensorprep.ops.shared.edge_lists import ReadsEdgeLists, note_third_column, with_columns_shown, without_matrix
from tensorprep.ops.shared.joining import common_id_dtype, convert_dtype
from tensorprep.ops.shared.operands import require_vector

_INT64 = np.dtype(np.int64)
_Numbering = Callable[[Sequence[Source]], Factorized]
_DROPPED = -1
"""The number of an unknown id, until its row is dropped."""


def _read_unknown(value: object) -> str | int:
    if value in ("error", "drop"):
        return str(value)
    try:
        return read_integer(value)
    except UsageError:
        raise UsageError(f"'{value}' is not error, drop or a whole number.") from None


_UNKNOWN = Kind("error|drop|ID", _read_unknown, "int", convert=_read_unknown)


class RemapIds(ReadsEdgeLists, BundleOp):
    """Number raw ids or names from 0, in sorted order, and store the map.

    The map holds the raw id of each new number. Each array gets a map of its own, unless --shared. Without --key, the
    source and target columns of an edge list share a map, and its weights stay as they are.
    """

    name = "remap-ids"
    group = "Construction"
    example = "events.npz --key user --key item -o out/events.npz"

    map: str | None = param(NAME, "The name of the map. [default: KEY_ids]", None)
    shared: bool = param(FLAG, "Number all the chosen arrays with one map.", False)
    using: Source | None = param(ALL_NAMES, "An existing map to apply. No new one is stored.", None)
    unknown: str | int = param(
        _UNKNOWN, "For ids that --using lacks: refuse them, drop their rows, or give them this number.", "error"
    )

    def validate(self) -> None:
        if self.unknown != "error" and self.using is None:
            raise UsageError("--unknown goes with --using, as a new map has every id.")

    def plan(self, bundle: Bundle) -> Bundle:
        return self._remap(bundle, self._plan_group)

    def run(self, bundle: Bundle) -> Bundle:
        if self.part_count > 1 and not self.using:
            note("each part is numbered by itself, so a number means another id in each. For one map, do this first.")
        return self._remap(bundle, self._run_group)

    def _plan_group(self, sources: Sequence[Source]) -> Factorized:
        specs = [source.spec for source in sources]
        if any(spec.sparse or kind_of(spec.dtype) not in "iufSU" for spec in specs):
            raise UsageError(f"ids are dense whole numbers or text, not {format_list(specs)}.")
        if self.using:
            require_vector(self.using.spec, "--using")
        distinct = self.using or Planned(Spec("dense", (None,), common_id_dtype(specs)))
        return Factorized([Planned(spec.replace(dtype=_INT64)) for spec in specs], distinct)

    def _run_group(self, sources: Sequence[Source]) -> Factorized:
        if self.using:
            known = load_values(self.using, "--using")
            return Factorized([_number_by_map(source, known, self.unknown) for source in sources], self.using)
        dtype = common_id_dtype([source.spec for source in sources])
        numbered = factorize([convert_dtype(source, dtype) for source in sources], _INT64)
        _check_for_missing(numbered.distinct)
        return numbered

    def _remap(self, bundle: Bundle, number: _Numbering) -> Bundle:
        bundle = with_columns_shown(bundle, self.key)
        columns = self.text_file_columns(bundle) if not self.shared or self.adjacency_list else None
        if columns:
            return self._remap_edge_list(bundle, columns, number)
        groups = self._groups(bundle)
        sources = ([read_unpacked(bundle, key) for key in keys] for keys in groups.values())
        numbered = dict(zip(groups, device_map(number, sources), strict=True))
        results = {
            key: ids for name, keys in groups.items() for key, ids in zip(keys, numbered[name].codes, strict=True)
        }
        stored = self._store(bundle, groups, results, {name: each.distinct for name, each in numbered.items()})
        return self._drop_unknown(stored, [self.as_ or key for key in results], list(results.values()))

    def _remap_edge_list(self, bundle: Bundle, columns: EdgeColumns, number: _Numbering) -> Bundle:
        """Return the edge list as E x 2, or with weights as E x 3, which is how `from-edges` reads a matrix."""
        (sources, targets, *_), distinct = number([bundle.find(key) for key in columns.ids])
        parts = [sources, targets]
        if columns.weight is not None:
            note_third_column(columns)
            parts.append(bundle.find(columns.weight))
            parts[-1].spec.require_numbers()
        dtype = np.result_type(*(part.spec.dtype for part in parts))
        edges: Source = Planned(Spec("dense", (sources.spec.shape[0], len(parts)), dtype))
        if not isinstance(sources, Planned):
            edges = concat([reshape(cast(part, dtype), (*part.shape, 1)) for part in parts], 1)
        name = self.map or f"{UNNAMED}_ids"
        stored = self._store(without_matrix(bundle), {name: [UNNAMED]}, {UNNAMED: edges}, {name: distinct})
        stored = stored.with_labels({self.as_ or UNNAMED: (EDGES,)})  # or two edges would read as 2 x E
        if columns.weight is not None:
            stored = stored.replace(id_axes=bundle.id_axes)
        return self._drop_unknown(stored, [self.as_ or UNNAMED], [sources, targets])

    def _drop_unknown(self, bundle: Bundle, keys: Sequence[str], numbered: Sequence[Source]) -> Bundle:
        """With --unknown drop, return the bundle without the rows in which any of `numbered` has an unknown id."""
        if self.unknown != "drop":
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
            return {self.map or f"{keys[0]}_ids": keys}
        if self.map:
            raise UsageError(
                "--map names one map, and each array gets its own.", hint="Add --shared, or leave --map out."
            )
        return {f"{key}_ids": [key] for key in keys}

    def _store(
        self, bundle: Bundle, groups: Mapping[str, list[str]], results: dict[str, Source], maps: dict[str, Source]
    ) -> Bundle:
        """Each map runs over an axis of its own, which has the map's name, and the ids refer to that."""
        maps = {} if self.using else maps
        for name in maps:
            require_free(bundle, name)
            if name == self.as_:
                raise UsageError(f"the result and its map would both be called '{name}'.", hint="Choose another --map.")
        id_axes: dict[str, str] = {}
        for name, keys in groups.items():
            if label := self._label_of_given_map(bundle) if self.using else name:
                id_axes |= dict.fromkeys(keys, label)
        changed = bundle.with_results(results, same_rows=True)
        attrs = {key: without_keys(bundle.attrs[key], MEANING) for key in results if key in bundle.attrs}
        changed = changed.replace(attrs={**changed.attrs, **attrs}, id_axes={**changed.id_axes, **id_axes})
        stored = self.store_results(bundle, changed, results).with_arrays(maps)
        return stored.replace(
            axes={**stored.axes, **{name: (name,) for name in maps}},
            names={**stored.names, **{name: name for name in maps}},
        )

    def _label_of_given_map(self, bundle: Bundle) -> str | None:
        """Return what the ids refer to: the map's axis, or its key if that has no label. The bundle must hold it."""
        origin = self.origins.get(self.using) if self.using else None
        if origin is None or origin.bundle is not bundle:
            return None
        length = bundle.find(origin.key).spec.shape[0]
        if isinstance(self.unknown, int) and self.unknown not in range(length or 0):
            return None  # that number is no position in the map
        return bundle.label(origin.key) or (origin.key if origin.key in bundle.arrays else None)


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


def _check_for_missing(distinct: Source) -> None:
    """NaN and missing text sort last."""
    if distinct.shape[0] and (is_float(distinct.spec.dtype) or distinct.spec.nullable):
        (last,) = load_values(select(distinct, range(distinct.shape[0] - 1, distinct.shape[0])))
        if last is MISSING:
            note("some ids are missing. They get the last number, as if they were one id.")
        elif last != last:
            raise DataError("NaN is not an id.", hint="Replace it first, with map replace-nan or from-table --missing.")


def _number_by_map(source: Source, known: Array, unknown: str | int) -> Source:
    """Return each id's position in `known`. Only the distinct ids are looked up."""
    (codes,), distinct = factorize([source])
    ids, known = _to_comparable(spell_missing(load_values(distinct), distinct.spec), known)
    table = IdTable(known.dtype)
    positions = table.encode(to_ids(known))
    if (duplicate := first_true(positions != np.arange(len(known)))) is not None:
        raise DataError(f"--using holds '{known[duplicate]}' more than once.")
    positions = table.encode(to_ids(ids)).astype(_INT64)
    absent = np.flatnonzero(positions >= len(known))
    if len(absent) and unknown == "error":
        raise DataError(
            f"the id '{ids[absent[0]]}' is not in the map ({len(absent):,} such in all).",
            hint="Add --unknown drop, or --unknown with a number for them.",
        )
    if len(absent) and unknown != "drop":
        note(f"the number {unknown} stands for {format_count(len(absent), 'id')} that the map lacks.")
    positions[absent] = unknown if isinstance(unknown, int) else _DROPPED
    return look_up(codes, positions)


def _to_comparable(ids: Array, known: Array) -> tuple[Array, Array]:
    """Return both in one dtype. Text and numbers are compared as text, as are integers that no one type holds."""
    kinds = {kind_of(ids.dtype), kind_of(known.dtype)}
    if kinds in ({"f", "i"}, {"f", "u"}):
        ids, known = (
            to_index_array(each, "the list of ids") if is_float(each.dtype) else each for each in (ids, known)
        )
    both_numbers = is_numeric(ids.dtype) and is_numeric(known.dtype)
    if both_numbers and (kinds == {"f"} or is_integer(np.result_type(ids.dtype, known.dtype))):
        common = np.result_type(ids.dtype, known.dtype)
        return ids.astype(common), known.astype(common)
    return to_text(ids), to_text(known)
