"""`join`."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from tensorprep.backend.arrays import to_host
from tensorprep.backend.masks import first_true
from tensorprep.engine.alignment import Alignment, find_unlabelled_rows
from tensorprep.engine.axes import free_label
from tensorprep.engine.executors.reorder import BYTES_PER_POSITION
from tensorprep.engine.executors.select import select
from tensorprep.engine.matching import ABSENT, match_rows, spell_key
from tensorprep.engine.runtime.context import budget, note
from tensorprep.engine.sources import validation
from tensorprep.engine.sources.basic import Mapped, from_array, load_values
from tensorprep.engine.sources.cache import Cached
from tensorprep.engine.sources.streams import with_offsets
from tensorprep.engine.tables import to_table
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import field_names, is_str
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Spec, may_match
from tensorprep.model.table import ALL_COLUMNS, PANDAS_INDEX, ROWS
from tensorprep.model.tensors import Block, Dense
from tensorprep.model.variable import Axis, Effect, Opaque, Variable, unnumbered
from tensorprep.model.wording import format_list
from tensorprep.ops.base.kinds import FILE, STRING, WORDS, Kind, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import align
from tensorprep.ops.shared.side_table import RowTaker

_PICK = "Choose the others with --columns."


def _read_key(given: object) -> tuple[str, str]:
    """Return our key and theirs, from `KEY[=THEIRS]` or from a pair. Theirs is empty if it is not given."""
    if isinstance(given, tuple) and len(given) == 2:
        return str(given[0]), str(given[1])
    ours, _, theirs = str(given).partition("=")
    return ours, theirs


class Join(BundleOp):
    """Give each row the columns of the one row of a table that has its key.

    The table is held in memory, with its matrices and lists. The input streams, and keeps its order. On an
    id map or another index, as in user_ids=id, the new arrays run over that axis. Ids that remap-ids has numbered
    are matched by what they stand for. A missing key matches nothing, and a key that two rows of the table have is
    refused.
    """

    name = "join"
    group = "Construction"
    example = "ratings.csv users.csv --on user=id --unknown missing -o out/joined.parquet"

    table: Bundle = param(FILE, "The table with one row for each key.", main=True, positional=True)
    on: tuple[tuple[str, str], ...] = param(
        Kind("KEY[=THEIRS]", _read_key, "Mapping[str, str]", convert=_read_key),
        "The key, and its name in the table if that differs. Repeat it for a key of several columns.",
        repeated=True,
    )
    unknown: str = param(
        choice("error", "drop", "missing"),
        "For keys that the table lacks: refuse them, drop their rows, or give them missing values.",
        "error",
    )
    columns: tuple[str, ...] | None = param(WORDS, "The columns to add. Globs work. [default: all but the key]", None)
    prefix: str = param(STRING, "Text to put before the name of each added column.", "")

    def validate(self) -> None:
        if not self.on:
            raise UsageError("--on names no key.")

    def named_keys(self) -> list[str]:
        return [ours for ours, _ in self.on]

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return [key for key in self.named_keys() if key in bundle.arrays]

    def held_bytes(self, bundle: Bundle) -> int:
        table = self._read_table()
        specs = [table[key].spec for key in self._choose_columns(table) if key in table.arrays]
        held = sum(spec.nbytes or 0 for spec in specs if not is_str(spec.dtype))
        budget().require(held, "the table to join")
        return held

    def plan(self, bundle: Bundle) -> Bundle:
        table, rows = self._read_table(), self._align_rows(bundle)
        length = rows.length
        if self.unknown == "drop":
            _require_ids_can_follow(bundle, self.named_keys()[0])
            bundle, length = rows.with_planned(None), None
        return self._add_columns(bundle, table, Planned(Spec("dense", (length,), np.dtype(np.int64))))

    def run(self, bundle: Bundle) -> Bundle:
        table, rows = self._read_table(), self._align_rows(bundle)
        wanted = [_read_raw_ids(rows.bundle, key) for key in self.named_keys()]
        known = [_read_raw_ids(table, key) for key in self._find_their_keys(table)]
        matches: Source = Cached(match_rows(wanted, known, self._table_name))
        if self.unknown == "missing":
            return self._add_columns(bundle, table, matches)
        unknown = _mark_unknown(matches, wanted[0] if self._has_reserved_keys(bundle) else None)
        if self.unknown == "error":
            self._refuse_unknown(unknown, wanted)
        else:
            bundle, matches = self._drop_unknown(rows, matches, unknown)
        return self._add_columns(bundle, table, matches)

    def _read_table(self) -> Bundle:
        with error_context(self._table_name):
            table = self.table.views[ALL_COLUMNS]() if ALL_COLUMNS in self.table.views else self.table
        if self.columns is None:
            table.require_intact()
        return to_table(table)

    @property
    def _table_name(self) -> str:
        return self.table.origin or "the table"

    def _has_reserved_keys(self, bundle: Bundle) -> bool:
        """Return whether the key is an id map that may have gaps, which stand for no id and so are not unknown."""
        key = bundle[self.named_keys()[0]]
        return key.spec.nullable and key.index_of is not None and unnumbered(key.index_of) != ROWS

    def _align_rows(self, bundle: Bundle) -> Alignment:
        """Return the arrays that have a row for each key."""
        keys = self.named_keys()
        _require_key_columns(bundle, keys)
        label, length = bundle.label(keys[0]), bundle[keys[0]].spec.shape[0]
        if self.unknown != "drop":
            return Alignment(bundle, {}, length, label)
        if label and unnumbered(label) != ROWS:
            return align(bundle, (), label)
        return align(bundle, [*filter(bundle.arrays.__contains__, keys), *find_unlabelled_rows(bundle, length)], 0)

    def _find_their_keys(self, table: Bundle) -> list[str]:
        keys = [theirs or (ours if table.has(ours) else posixpath.basename(ours)) for ours, theirs in self.on]
        with error_context(self._table_name):
            _require_key_columns(table, keys)
        return keys

    def _choose_columns(self, table: Bundle) -> list[str]:
        keys = self._find_their_keys(table)
        label, length = table.label(keys[0]), table[keys[0]].spec.shape[0]
        members = [*table.arrays, *table.opaque] if label else find_unlabelled_rows(table, length)
        aligned = {key for key in members if table.variables[key].dim() == label}
        if label and not table.defines_axes:
            aligned.update(find_unlabelled_rows(table, length))
        if self.columns is None:
            return [key for key in table.variables if key in aligned and key not in (*keys, PANDAS_INDEX)]
        with error_context(self._table_name):
            chosen = [key for key in table.members_matching(self.columns) if key in table.variables]
        if others := [key for key in chosen if key not in aligned]:
            raise UsageError(f"'{others[0]}' of {self._table_name} does not have a row for each '{keys[0]}'.")
        return chosen

    def _add_columns(self, bundle: Bundle, table: Bundle, matches: Source) -> Bundle:
        ours, theirs = self.named_keys()[0], self._find_their_keys(table)[0]
        keys = self._choose_columns(table)
        if not keys and self.unknown == "missing":
            raise UsageError(f"{self._table_name} has no columns but its key.")
        labels = _label_other_axes(bundle, table, keys, table.label(theirs))
        is_lookup = self._has_reserved_keys(bundle)
        has_gaps = self.unknown == "missing" or is_lookup
        taker, added = RowTaker(matches, has_gaps=has_gaps), []
        for key in keys:
            with error_context(f"'{key}' of {self._table_name}"):
                column = _take_rows(
                    table.variables[key].relabelled(labels), taker, has_gaps=has_gaps, is_lookup=is_lookup
                )
            column = column.replace(dims=(bundle.label(ours), *column.dims[1:]), index_of=None, entry_dim=None)
            added.append((self._name_column(bundle, key, column, theirs), column))
        for label, key in table.indexes.items():
            if label in labels:
                added.append((self.prefix + key, table[key].relabelled(labels)))
        _require_new_names(bundle, [name for name, _ in added])
        return bundle.with_variables(dict(added))

    def _name_column(self, bundle: Bundle, key: str, column: Variable, their_key: str) -> str:
        """In a format with a table for each axis, such as AnnData, a column goes beside our key."""
        if self.table.default_dims and posixpath.dirname(key) == posixpath.dirname(their_key):
            key = posixpath.basename(key)
        group = posixpath.dirname(self.named_keys()[0])
        if group not in bundle.default_dims:
            return self.prefix + key
        is_matrix = isinstance(column.data, Source) and column.spec.rank > 1
        if is_matrix and f"{group}m" in bundle.default_dims:
            group += "m"
        return posixpath.join(group, self.prefix + (posixpath.basename(key) if self.table.default_dims else key))

    def _refuse_unknown(self, unknown: Source, wanted: Sequence[Source]) -> None:
        for start, block in with_offsets(unknown.blocks()):
            if (place := first_true(block.data)) is not None:
                raise DataError(
                    f"{self._table_name} has no row for {format_list(self.named_keys())} "
                    f"{spell_key(wanted, start + place)}, at position {start + place:,}.",
                    hint="Add --unknown drop, or --unknown missing.",
                )

    def _drop_unknown(self, rows: Alignment, matches: Source, unknown: Source) -> tuple[Bundle, Source]:
        (length,) = matches.shape
        budget().require(BYTES_PER_POSITION * length, f"selecting from {length:,} rows")
        kept = np.flatnonzero(~load_values(unknown))
        if len(kept) == length:
            return rows.bundle, matches
        note(f"dropped {length - len(kept):,} of {length:,} {rows.label or ROWS}, which {self._table_name} lacks.")
        return rows.select(kept), Cached(select(matches, kept))


def _require_key_columns(bundle: Bundle, keys: Sequence[str]) -> None:
    first = bundle[keys[0]]
    for key in keys:
        spec = bundle.find(key).spec
        if not spec.dense or spec.rank != 1 or field_names(spec.dtype):
            raise UsageError(f"a key is a vector of names, numbers or times, and '{key}' is {spec}.")
        if bundle.label(key) != first.dim() or not may_match(spec.shape, first.spec.shape):
            raise UsageError(f"the keys '{keys[0]}' and '{key}' do not have the same rows.")


def _require_ids_can_follow(bundle: Bundle, key: str) -> None:
    """Refuse to drop entries of an id map whose ids are elsewhere, or no longer refer to it."""
    label = bundle[key].index_of
    if label is None or bundle.defines_axes or unnumbered(label) != unnumbered(key):
        return
    if not any(each.refers_to == label or label in each.dims[1:] for each in bundle.variables.values()):
        raise UsageError(
            f"dropping entries of '{key}' changes the numbers of the others, and no ids here would follow.",
            hint="Join before the ids are stacked or computed on, or use --unknown missing.",
        )


def _read_raw_ids(bundle: Bundle, key: str) -> Source:
    """Return a key column, or for ids that have a map, what they stand for."""
    ids, index = bundle.find(key), bundle.indexes.get(bundle[key].refers_to or "")
    if index is None:
        return ids
    id_map = bundle.find(index)

    def to_rows(block: Block, _: Positions) -> Block:
        values = to_host(block.data)
        rows = validation.validate_indices(fill_missing(values), max(1, id_map.shape[0]), f"'{key}'")
        return Dense(np.where(missing_mask(values), ABSENT, rows.astype(np.int64)))

    rows = Mapped(ids, Spec("dense", ids.shape, np.dtype(np.int64)), to_rows)
    return RowTaker(rows, has_gaps=ids.spec.nullable).take(id_map)


def _mark_unknown(matches: Source, id_map: Source | None) -> Source:
    """Return where no row was found, but for the gaps of an id map."""
    spec = Spec("dense", matches.shape, np.dtype(bool))
    if id_map is None:
        return Mapped(matches, spec, lambda block, _: Dense(to_host(block.data) == ABSENT))
    return from_array((load_values(matches) == ABSENT) & ~missing_mask(load_values(id_map)))


def _label_other_axes(bundle: Bundle, table: Bundle, keys: Sequence[str], rows: Axis | None) -> dict[Axis, Axis]:
    """Return a label that `bundle` does not have for each axis that these columns bring, such as that of classes."""
    labels: dict[Axis, Axis] = {}
    for key in keys:
        column = table.variables[key]
        for label in filter(None, (*column.dims[1:], column.refers_to)):
            if label == rows:
                raise UsageError(f"'{key}' relates the table's rows to each other, and cannot be joined.", hint=_PICK)
            if label not in labels:
                labels[label] = free_label(label, bundle, taken=labels.values())
    return labels


def _take_rows(column: Variable, taker: RowTaker, *, has_gaps: bool, is_lookup: bool) -> Variable:
    if isinstance(column.data, Source) and has_gaps:
        # Padding looks up a row of zeros, as if one-hot came afterwards. A file tells such a matrix by its axis.
        is_one_hot = column.one_hot or unnumbered(column.dim(1) or "").endswith("_classes")
        return column.with_data(taker.take(column.data, zeros=is_lookup and is_one_hot), Effect.CONVERTS)
    if isinstance(column.data, Opaque) and (has_gaps or not column.packed):
        problem = "given missing values" if column.packed else "joined"
        raise UsageError(f"it is {column.data.reason}, and cannot be {problem}.", hint=_PICK)
    return column.moved(taker.take, whole_rows=True)


def _require_new_names(bundle: Bundle, names: Sequence[str]) -> None:
    counts = Counter(names)
    if taken := [name for name in counts if counts[name] > 1 or name in bundle.variables or bundle.has(name)]:
        raise UsageError(
            f"these names are taken: {format_list(taken, 6)}.",
            hint="Give the table's columns a --prefix, or choose among them with --columns.",
        )
