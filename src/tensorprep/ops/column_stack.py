"""`column-stack`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorprep.backend.masks import first_true
from tensorprep.engine.axes import free_label, may_be_same, tie
from tensorprep.engine.executors.concat import concat
from tensorprep.engine.executors.elementwise import cast
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.reshape import reshape
from tensorprep.engine.executors.select import select
from tensorprep.engine.joining import make_nullable, sum_sizes
from tensorprep.engine.matching import ABSENT, have_same_names, match, spell_name
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import Streamed, host_blocks, on_device
from tensorprep.engine.sources.streams import block_spans
from tensorprep.model.bundle import UNNAMED, Bundle
from tensorprep.model.dtypes import (
    FLOAT32,
    TEXT,
    DType,
    can_hold_gaps,
    common_dtype,
    format_dtype,
    is_convertible,
    is_integer,
    is_narrow_float,
    is_str_or_bytes,
    is_temporal,
    nullable_dtype,
    value_dtype,
)
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import fill_missing, missing_mask
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec, may_match
from tensorprep.model.table import COLUMNS
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.text import text_array, to_text
from tensorprep.model.variable import Axis, Variable, unnumbered
from tensorprep.model.wording import format_list
from tensorprep.ops.base.array_op import require_free
from tensorprep.ops.base.fitted_op import FittedOp, Learns, State
from tensorprep.ops.base.kinds import DTYPE, KEY, NAME
from tensorprep.ops.base.op import BundleOp, param

_MAX_NUMBERED_COLUMNS = 100_000
_NAME_ITEMS = 16
"""How many values of a block the name of a column counts as."""


class ColumnStack(FittedOp, BundleOp):
    """Replace vectors and matrices by one matrix with named columns.

    The columns come in the order given. A glob gives its matches in the table's order, without id maps and other
    indexes. The result is CSR if any array is sparse. A column from one-hot is named by its class, as in port=S.
    Missing values stay missing, and an integer that the type cannot hold exactly is refused. With --fit, the
    columns must be those that were fitted on, and come in their order.
    """

    name = "column-stack"
    group = "Construction"
    example = "ratings.csv --key user --key rating --dtype float32 -o out/features.npz"

    key: tuple[str, ...] = param(
        KEY, "The arrays to stack. Repeatable; globs and groups work.", main=True, repeated=True
    )
    as_: str = param(NAME, "The name of the matrix.", UNNAMED)
    dtype: DType | None = param(DTYPE, "The type of the matrix. [default: one that holds all the arrays]", None)

    def learns(self, bundle: Bundle) -> Learns | None:
        return Learns.NAMES if self.fit is not None or self.save_fit else None

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        keys = self._select_keys(train)
        spec = self._plan_matrix(train, keys)
        return {COLUMNS: Streamed(Spec("dense", spec.shape[1:], TEXT), lambda: _name_columns(train, keys))}

    def plan(self, bundle: Bundle) -> Bundle:
        keys = self._select_keys(bundle)
        bundle = _tie_rows(bundle, keys)
        spec = self._plan_matrix(bundle, keys)
        return self._store(bundle, keys, Planned(spec), Planned(Spec("dense", spec.shape[1:], TEXT)))

    def run(self, bundle: Bundle) -> Bundle:
        keys = self._select_keys(bundle)
        bundle = _tie_rows(bundle, keys)
        spec = self._plan_matrix(bundle, keys)
        matrix = concat([_to_columns(bundle.find(key), key, spec) for key in keys], 1)
        names: Source = Streamed(Spec("dense", spec.shape[1:], TEXT), lambda: _name_columns(bundle, keys))
        if self.state is not None and not have_same_names(fitted := self.find_learnt(COLUMNS), names):
            order = _find_order(fitted, names)
            matrix, names = select(matrix, order, 1), select(names, order)
        return self._store(bundle, keys, matrix.with_spec(categories=None, nullable=spec.nullable), names)

    def _select_keys(self, bundle: Bundle) -> list[str]:
        keys: list[str] = []
        for pattern in self.key:
            found = bundle.matching([pattern])
            keys += [key for key in found if not bundle[key].index_of] or found
        if not keys:
            raise UsageError("--key names no array.")
        for key in keys:
            _require_numbers(key, bundle[key].spec)
        return list(dict.fromkeys(keys))

    def _plan_matrix(self, bundle: Bundle, keys: Sequence[str]) -> Spec:
        specs = [bundle[key].spec for key in keys]
        dtype = common_dtype(spec.dtype for spec in specs) if self.dtype is None else self.dtype
        if dtype is None:
            names = format_list(dict.fromkeys(format_dtype(spec.dtype) for spec in specs))
            raise UsageError(f"no type holds all of {names} exactly.", hint="Choose one with --dtype.")
        rows = next((spec.shape[0] for spec in specs if spec.shape[0] is not None), None)
        shape = rows, sum_sizes([spec.shape[1] if spec.rank == 2 else 1 for spec in specs])
        if any(spec.sparse for spec in specs):
            return Spec("csr", shape, FLOAT32 if is_narrow_float(dtype) else value_dtype(dtype), canonical=True)
        if any(spec.nullable for spec in specs):
            return Spec("dense", shape, nullable_dtype(dtype), nullable=True)
        return Spec("dense", shape, dtype)

    def _store(self, bundle: Bundle, keys: Sequence[str], matrix: Source, names: Source) -> Bundle:
        stacked = [bundle[key] for key in keys]
        rows = next((each.dim() for each in stacked if each.dim()), None)
        maps = {each.refers_to for each in stacked}
        are_ids = len(maps) == 1 and matrix.spec.dense and is_integer(value_dtype(matrix.spec.dtype))
        refers_to = maps.pop() if are_ids else None
        replaced = {*keys, *_find_unused_headers(bundle, keys, rows)}
        rest = bundle.replace(items={key: each for key, each in bundle.variables.items() if key not in replaced})
        require_free(rest, self.as_)
        label = free_label(COLUMNS, rest)
        added = {self.as_: Variable(matrix, (rows, label), refers_to=refers_to, computed=True)}
        if not any(_is_wide_and_unnamed(bundle, each) for each in stacked):
            added[f"{self.as_}/{COLUMNS}"] = Variable(names, (label,), index_of=label, listed=False)
        main = self.as_ if bundle.main in keys else bundle.main
        return rest.with_variables(added).with_default_dims([self.as_]).replace(main=main)


def _find_order(fitted: Source, names: Source) -> Array:
    """Return the position of each fitted column among these, which must be the same ones."""
    order = match(fitted, names, "the columns")
    if (lost := first_true(order == ABSENT)) is not None:
        raise DataError(f"--fit has the column '{spell_name(fitted, lost)}', which is not among those to stack.")
    if (added := first_true(match(names, fitted, "the columns of --fit") == ABSENT)) is not None:
        raise DataError(f"--fit lacks the column '{spell_name(names, added)}'.", hint="Drop it first.")
    return order


def _require_numbers(key: str, spec: Spec) -> None:
    if is_str_or_bytes(spec.dtype):
        raise UsageError(f"'{key}' holds text.", hint="Make numbers of it first, with one-hot or remap-ids.")
    if is_temporal(spec.dtype):
        raise UsageError(
            f"'{key}' holds times, as {format_dtype(spec.dtype)}.",
            hint=f"Make numbers of it first: with compute, as in year({key}), or with cast int64.",
        )
    if spec.ragged:
        raise UsageError(f"'{key}' holds lists.", hint="Make a matrix of it first, with pad or one-hot.")
    if not is_convertible(spec.dtype):
        raise UsageError(f"'{key}' holds {format_dtype(spec.dtype)}, and not numbers.")
    if spec.rank not in (1, 2):
        raise UsageError(f"'{key}' is {spec}, and not a vector or a matrix.", hint="Use reshape first.")


def _tie_rows(bundle: Bundle, keys: Sequence[str]) -> Bundle:
    """Return the bundle with these arrays on one axis of rows, matched by name where they have names."""
    first = next((key for key in keys if bundle.label(key)), keys[0])
    for key in keys:
        ours, theirs = bundle.label(first), bundle.label(key)
        if not may_match(bundle[first].spec.shape[:1], bundle[key].spec.shape[:1]):
            raise UsageError(f"the arrays differ in length: {bundle.describe([first, key])}.")
        if ours and theirs and ours != theirs:
            if not may_be_same(bundle, ours, theirs):
                raise UsageError(f"'{first}' runs over {ours}, and '{key}' over {theirs}.", hint="Stack them apart.")
            bundle = tie(bundle, ours, theirs)
    return bundle


def _find_unused_headers(bundle: Bundle, keys: Sequence[str], rows: Axis | None) -> list[str]:
    """Return the keys of the indexes that name nothing but the columns of these arrays."""
    others = {*bundle.data_keys()} - {*keys}
    used = {rows, *(bundle[key].refers_to for key in keys)}.union(*(bundle[key].related_axes for key in others))
    labels = {bundle.label(key, 1) for key in keys} - used
    return [key for label, key in bundle.indexes.items() if label in labels]


def _is_wide_and_unnamed(bundle: Bundle, matrix: Variable) -> bool:
    """Return whether names made of positions could outweigh the values, as with hashed features."""
    width = matrix.spec.shape[1] if matrix.spec.rank == 2 else 1
    return (width or 0) > _MAX_NUMBERED_COLUMNS and matrix.dim(1) not in bundle.indexes


def _to_columns(source: Source, key: str, result: Spec) -> Source:
    """Return an array as a matrix of the result's dtype and layout."""
    remedy = f"For '{key}', choose another --dtype, or round it first with cast --lossy."
    if source.spec.nullable and not can_hold_gaps(result.dtype):
        remedy = f"A sparse matrix of integers has no gaps. Fill those of '{key}' with impute, or give a float --dtype."
    source = cast(make_nullable(source) if result.nullable else on_device(source), result.dtype, remedy=remedy)
    if source.spec.rank == 1:
        source = reshape(source, (*source.shape, 1))
    return to_layout(source, result.layout)


def _name_columns(bundle: Bundle, keys: Sequence[str]) -> Iterator[Block]:
    """Yield the names a block at a time, as a sparse matrix may have very many columns."""
    for key in keys:
        spec, label = bundle[key].spec, bundle.label(key, 1) or ""
        if spec.rank == 1:
            yield Dense(text_array([key]))
        elif label in bundle.indexes:
            is_header = unnumbered(label) == COLUMNS or key == bundle.main
            prefix = "" if is_header else f"{key}="
            for block in host_blocks(bundle.find(bundle.indexes[label])):
                names = to_text(fill_missing(block.data)).copy()
                names[missing_mask(block.data)] = "<NA>"
                yield Dense(text_array([prefix + name for name in names.tolist()]))
        else:
            sign = "=" if bundle[key].one_hot else "_"
            for span in block_spans(spec.sizes[1], max(1, budget().block_items // _NAME_ITEMS)):
                yield Dense(text_array([f"{key}{sign}{number}" for number in range(*span)]))
