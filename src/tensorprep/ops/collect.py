"""`collect` and `explode`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tensorprep.backend.segments import offsets_from_counts
from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.lists import list_lengths, make_lists, repeat_rows
from tensorprep.engine.executors.ordering import BYTES_PER_SORTED_POSITION, make_sort_key, order_by_codes
from tensorprep.engine.executors.select import select
from tensorprep.engine.joining import rows_as_lists
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.cache import Cached, cache_unless_rereadable
from tensorprep.engine.sources.parts import list_elements
from tensorprep.model.bundle import Bundle
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.source import Planned, Source
from tensorprep.model.table import PANDAS_INDEX
from tensorprep.model.tensors import Array
from tensorprep.model.variable import Effect
from tensorprep.model.wording import format_count, quote_key
from tensorprep.ops.base.kinds import GROUP_KEYS, KEY
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import align
from tensorprep.ops.shared.lists import align_lists, count_elements, replace_rows
from tensorprep.ops.shared.operands import require_sortable
from tensorprep.ops.shared.row_groups import GroupedOp
from tensorprep.ops.shared.text_order import require_quantities

_Change = Callable[[Source], Source]


class Collect(GroupedOp, BundleOp):
    """Give one row for each group, with its values of the other columns as lists.

    The groups come in sorted order. Within a list, the values keep the order of the input, or take that of --order.
    Rows that tie in --order keep their order too.
    """

    name = "collect"
    group = "Rows"
    example = "ratings.csv --per user --order time -o out/histories.parquet"
    takes_masked = True

    order: tuple[Source, ...] = param(
        GROUP_KEYS, "What orders each list, such as a time. Further arrays break ties.", (), repeated=True
    )
    key: tuple[str, ...] = param(
        KEY, "An array to collect; the others on these rows are left out. [default: all]", (), repeated=True
    )

    def validate(self) -> None:
        if not self.per:
            raise UsageError("--per is missing.", hint="Name the column whose equal values make a group.")

    def named_keys(self) -> list[str]:
        return [*self.per_keys, *(self.key or ["*"])]

    def held_bytes(self, bundle: Bundle) -> int:
        return (BYTES_PER_SORTED_POSITION + 16 * len(self.order)) * (self._align(bundle).length or 0)

    def reorders(self) -> bool:
        return True

    def plan(self, bundle: Bundle) -> Bundle:
        rows = self._align(bundle)
        for operand in self.order:
            require_sortable(operand.spec, "--order", rows.length)
        names = [Planned(each.spec.with_size(0, None)) for each in self.per]
        return self._store(rows, names, lambda source: Planned(source.spec.with_layout("list", (None,))))

    def run(self, bundle: Bundle) -> Bundle:
        rows = self._align(bundle)
        grouping = self.grouping(bundle, rows.label)
        groups = grouping.groups_of(rows.length or 0)
        order = order_by_codes([groups.codes, *(self._order_codes(rows, each) for each in self.order)])
        indptr = offsets_from_counts(groups.counts())
        return self._store(rows, grouping.names, lambda source: make_lists(select(source, order), indptr))

    def _align(self, bundle: Bundle) -> Alignment:
        self.require_per_from(bundle)
        label = bundle.label(self.per_keys[0])
        rows = align(bundle, [*self.key, *self.per_keys] if self.key else (), label or 0)
        self.check_per(rows.length)
        return rows

    def _order_codes(self, rows: Alignment, operand: Source) -> Array:
        values = self.align_operand(operand, rows.bundle, rows.label)
        codes, missing = make_sort_key(values, "--order", check_text=require_quantities)
        if len(missing):
            key = quote_key(self.origins[operand].key) if operand in self.origins else "KEY"
            raise DataError(
                f"--order is missing in row {missing[0]}, which then has no place in its list.",
                hint=f"Drop such rows first, with take --where 'not ismissing({key})'.",
            )
        return codes

    def _store(self, rows: Alignment, names: Sequence[Source], collect: _Change) -> Bundle:
        bundle = rows.bundle
        results = {
            key: bundle[key].with_data(each, Effect.MOVES) for key, each in zip(self.per_keys, names, strict=True)
        }
        for key in bundle.matching(self.key) or [key for key in rows.axes if key != PANDAS_INDEX]:
            spec = bundle[key].spec
            if not spec.dense or spec.rank != 1:
                raise UsageError(
                    f"'{key}' is {spec}, and only a vector can be collected into lists.",
                    hint="Pick the columns with --key.",
                )
            if key not in results:
                results[key] = bundle[key].with_data(collect(bundle[key].source), Effect.CONVERTS)
        return replace_rows(rows, results, "groups", first=self.per_keys)


class Explode(BundleOp):
    """Give one row for each element of the lists, and repeat the other columns.

    Several columns of lists are taken together, and must have equal lengths in each row. An empty or missing list
    gives no row. --key may name a matrix, whose rows are then the lists.
    """

    name = "explode"
    group = "Rows"
    example = "tokens.parquet -o out/tokens.csv"
    takes_masked = True
    takes_narrow_floats = True

    key: tuple[str, ...] = param(
        KEY, "An array of lists; any others are repeated whole. [default: all]", (), repeated=True, main=True
    )

    def plan(self, bundle: Bundle) -> Bundle:
        rows, keys = align_lists(bundle, self.key)
        elements = {key: Planned(bundle[key].spec.with_layout("dense", (None,))) for key in keys}
        return self._store(rows, elements, lambda source: Planned(source.spec.with_size(0, None)))

    def run(self, bundle: Bundle) -> Bundle:
        rows, keys = align_lists(bundle, self.key)
        lists = {key: cache_unless_rereadable(rows_as_lists(bundle[key])) for key in keys}
        lengths = {key: Cached(list_lengths(each)) for key, each in lists.items()}
        total, empty = count_elements(lengths)
        if empty:
            note(f"{format_count(empty, 'list')} without elements gave no row.")
        elements = {key: list_elements(each, total) for key, each in lists.items()}
        return self._store(rows, elements, partial(repeat_rows, counts=lengths[keys[0]], total=total))

    def _store(self, rows: Alignment, elements: Mapping[str, Source], repeat: _Change) -> Bundle:
        results = {}
        for key, axes in rows.followers.items():
            variable = rows.bundle.variables[key]
            if key in elements:
                results[key] = variable.with_data(elements[key], Effect.CONVERTS, variable.dims[:1])
            elif axes != (0,):
                raise UsageError(f"'{key}' has these rows on another axis than its first.", hint="Drop it first.")
            else:
                results[key] = variable.moved(repeat, whole_rows=True).replace(entry_dim=None)
        return replace_rows(rows, results, "elements")
