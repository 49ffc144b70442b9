"""`pack`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

import numpy as np

from tensorprep.engine.alignment import Alignment
from tensorprep.engine.executors.lists import list_lengths, refuse_missing_lists
from tensorprep.engine.executors.packing import POSITION, BestFit, Packing, Wrap, join_documents, window_tokens
from tensorprep.engine.joining import rows_as_lists, to_lists
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import Mapped
from tensorprep.engine.sources.cache import Cached, cache_unless_random_access
from tensorprep.engine.sources.long_rows import Reshaped
from tensorprep.model.bundle import Bundle
from tensorprep.model.dtypes import format_dtype, is_numeric, value_dtype
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.source import Planned, Positions, Source
from tensorprep.model.spec import Spec
from tensorprep.model.table import PANDAS_INDEX
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.variable import Effect, Variable
from tensorprep.model.wording import format_count, format_list
from tensorprep.ops.base.array_op import key_context
from tensorprep.ops.base.kinds import KEY, NAME, choice, integer
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared.alignment import align, list_outdated
from tensorprep.ops.shared.lists import (
    NUMBERS_BY_KEY,
    Numbers,
    align_lists,
    count_elements,
    replace_rows,
    require_known_keys,
    require_unused_id,
)
from tensorprep.ops.shared.operands import make_scalar, without_gaps


class Pack(BundleOp):
    """Put lists of tokens into rows of one size, without losing a token.

    wrap lays the documents end to end, and cuts wherever a row is full. best-fit cuts only documents that are longer
    than a row, and pads the rows that others do not fill.

    Several columns of lists are packed alike, and each takes its own numbers: --value input_ids=0,labels=-100. A
    matrix has a document in each row, and a lone vector is one document.
    """

    name = "pack"
    group = "Rows"
    example = "tokens.parquet wrap --key input_ids --size 32 --end 0 -o out/packed.npy"
    takes_masked = True

    method: str = param(choice("wrap", "best-fit"), "How documents are put into rows.", main=True, positional=True)
    size: int = param(integer(1, np.iinfo(POSITION).max), "The tokens in each row.")
    end: Numbers | None = param(NUMBERS_BY_KEY, "A token to put after each document.", None)
    value: Numbers | None = param(NUMBERS_BY_KEY, "What to pad rows with. [default: --end, for one array]", None)
    positions: str | None = param(NAME, "Also store each token's position in its piece of a document, here.", None)
    key: tuple[str, ...] = param(
        KEY, "An array of lists; the others on these rows are left out. [default: all]", (), repeated=True
    )

    def held_bytes(self, bundle: Bundle) -> int:
        if self.method == "wrap":
            return 0
        specs = [bundle[key].spec for key in self._align(bundle)[1]]
        count, held = specs[0].stored_count, window_tokens(self.size)
        if count is not None:
            held = min(held, count + (specs[0].shape[0] or 0))
        return (held + self.size) * sum(spec.itemsize for spec in specs)

    def plan(self, bundle: Bundle) -> Bundle:
        rows, keys = self._align(bundle)
        for key in keys:
            with key_context(bundle, key):
                if not is_numeric(value_dtype(dtype := bundle[key].spec.dtype)):
                    raise UsageError(f"tokens are numbers, not {format_dtype(dtype)}.", hint="Try remap-ids first.")
        self._resolve_numbers(bundle, keys)
        lost = list_outdated(rows, keys)
        if not self.key and (listed := [key for key in lost if bundle.variables[key].listed and key != PANDAS_INDEX]):
            raise UsageError(
                f"packed rows are no longer documents, so these cannot follow: {format_list(listed, 6)}.",
                hint=f"To leave them out, say what to pack: {' '.join(f'--key {key}' for key in keys)}.",
            )
        if self.positions and self.positions in bundle.variables.keys() - lost:
            raise UsageError(f"there is already an array '{self.positions}'.", hint="Give --positions another name.")
        shape = (None, self.size)
        specs = {key: without_gaps(Planned(bundle[key].spec)).spec for key in keys}
        packed = {
            key: Planned(spec.with_layout("dense", shape).replace(categories=None)) for key, spec in specs.items()
        }
        return self._store(rows, packed, Planned(Spec("dense", shape, POSITION)))

    def run(self, bundle: Bundle) -> Bundle:
        rows, keys = self._align(bundle)
        ends, fills = self._resolve_numbers(bundle, keys)
        for flag, numbers in (("--end", ends), ("--value", fills)):
            for key, number in numbers.items():
                require_unused_id(bundle, key, number.item(), flag)
        lists, lengths, count = self._measure({key: _to_documents(bundle, key) for key in keys})
        documents = lengths.shape[0]
        if ends:
            lengths, tokens = Mapped(lengths, lengths.spec, _add_one), count + documents
        else:
            tokens = count
        packing = (Wrap if self.method == "wrap" else BestFit)(lengths, tokens, self.size)
        if packing.padding and not fills:
            raise DataError(
                f"the rows need {format_count(packing.padding, 'token')} of padding, and nothing says which.",
                hint=f"Give --value {_spell_example(keys)}.",
            )
        packed, report = {}, partial(_report, packing, count, documents)
        for key, each in lists.items():
            vector = join_documents(each, count, ends.get(key))
            # The note waits for the last token, since a list may yet be refused.
            vector = Mapped(vector, vector.spec, lambda block, _: block, after=report)
            packed[key] = packing.arrange(vector, fills.get(key))
        return self._store(rows, packed, packing.positions())

    def _align(self, bundle: Bundle) -> tuple[Alignment, list[str]]:
        keys = bundle.matching(self.key) or bundle.data_keys()
        if len(keys) == 1 and bundle[keys[0]].spec.dense and bundle[keys[0]].spec.rank == 1:
            return align(bundle, keys, 0), keys
        return align_lists(bundle, self.key)

    def _resolve_numbers(self, bundle: Bundle, keys: list[str]) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the end and the padding of each array, or of none. A mask's end would be no padding for it."""
        with error_context("--end"):
            ends = _resolve(self.end, bundle, keys)
        with error_context("--value"):
            fills = _resolve(self.value, bundle, keys)
        return ends, fills or (ends if len(keys) == 1 else {})

    def _measure(self, lists: Mapping[str, Source]) -> tuple[Mapping[str, Source], Source, int]:
        """Return the lists, their lengths and their sum. If that takes a pass, the lists are kept for the next."""
        first, *others = lists.values()
        if self.method == "wrap" and not self.positions and not others and first.spec.nnz is not None:
            return lists, list_lengths(first), first.spec.nnz
        lists = {key: cache_unless_random_access(each) for key, each in lists.items()}
        lengths = {key: Cached(list_lengths(each)) for key, each in lists.items()}
        return lists, next(iter(lengths.values())), count_elements(lengths)[0]

    def _store(self, rows: Alignment, packed: Mapping[str, Source], positions: Source) -> Bundle:
        dims = (rows.label, None) if rows.label else ()
        results = {
            key: rows.bundle[key].with_data(each, Effect.CHANGES, dims).replace(inferred_width=False, entry_dim=None)
            for key, each in packed.items()
        }
        if self.positions:
            results[self.positions] = Variable(positions, dims)
        return replace_rows(rows, results, "packed")


def _to_documents(bundle: Bundle, key: str) -> Source:
    source = bundle[key].source
    if source.spec.dense and source.spec.rank == 1:
        return to_lists(Reshaped(without_gaps(source, key=key), (1, *source.shape)))
    return without_gaps(refuse_missing_lists(rows_as_lists(bundle[key]), key), key=key)


def _add_one(block: Block, _: Positions) -> Block:
    return Dense(block.data + 1)


def _resolve(given: Numbers | None, bundle: Bundle, keys: list[str]) -> dict[str, Array]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        given = {keys[0]: given}
    require_known_keys(given, keys, "packed")
    if given.keys() != set(keys):
        raise UsageError(
            f"each of {format_list(keys, 6)} needs a number of its own.",
            hint=f"Write {_spell_example(keys)}, or pick one array with --key.",
        )
    return {key: make_scalar(given[key], value_dtype(bundle[key].spec.dtype)) for key in keys}


def _spell_example(keys: list[str]) -> str:
    return "X" if len(keys) == 1 else ",".join(f"{key}=X" for key in keys)


def _report(packing: Packing, count: int, documents: int) -> None:
    ends = f" and their {format_count(documents, 'end')}" if packing.tokens > count else ""
    note(
        f"packed {format_count(count, 'token')} of {format_count(documents, 'document')}{ends} "
        f"into {format_count(packing.rows, 'row')}, with {packing.padding:,} of padding."
    )
