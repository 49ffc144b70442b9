"""`variable-genes`."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext

import numpy as np

from tensorprep.engine.executors.entries import to_canonical
from tensorprep.engine.executors.select import select
from tensorprep.engine.runtime.context import budget
from tensorprep.engine.sources.basic import from_array, load_values, on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.streams import row_memory
from tensorprep.engine.sources.widened import widen
from tensorprep.model.bundle import AxisPlace, Bundle
from tensorprep.model.dtypes import FLOAT64, is_complex
from tensorprep.model.errors import DataError, UsageError, error_context
from tensorprep.model.missing import without_gaps
from tensorprep.model.source import Planned, Source
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array
from tensorprep.model.text import text_array
from tensorprep.model.variable import Variable
from tensorprep.model.wording import format_count
from tensorprep.ops.base.array_op import key_context, make_label, require_free
from tensorprep.ops.base.fitted_op import FittedOp, Learns, State, learn_names
from tensorprep.ops.base.kinds import COUNT, FLAG, KEY, choice
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.shared import gene_scores
from tensorprep.ops.shared.alignment import align
from tensorprep.ops.shared.feature_types import find_cell_axis, require_one_feature_type
from tensorprep.ops.shared.gene_moments import Expression
from tensorprep.ops.shared.row_groups import GroupedOp, Grouping
from tensorprep.ops.shared.statistics import masked_to_nan

_CHOSEN, _BATCHES = "highly_variable", "highly_variable_nbatches"
_COLUMNS = {
    "seurat": {_CHOSEN: "bool", "means": "float64", "dispersions": "float64", "dispersions_norm": "float32"},
    "seurat_v3": {
        _CHOSEN: "bool",
        "highly_variable_rank": "float32",
        "means": "float64",
        "variances": "float64",
        "variances_norm": "float64",
    },
}
_BATCH_COLUMNS = {
    "seurat": {_BATCHES: "int64", "highly_variable_intersection": "bool"},
    "seurat_v3": {_BATCHES: "int64"},
}
_TABLES = {"genes": "var", "raw genes": "raw/var"}
_LOOM_TABLE = "row_attrs"
_LOG_BASE = "uns/log1p/base"
_NAMES = "names"
_BYTES_PER_SCORE = 128


class VariableGenes(FittedOp, GroupedOp, BundleOp):
    """Mark the genes that vary most for their mean, as scanpy's highly_variable_genes does.

    seurat takes log1p of normalized counts, and seurat_v3 takes raw counts. Exactly --top genes are marked, and of
    equal ones the first. Follow with pca --where, or give --subset to drop the others.

    Single-cell files get scanpy's columns in var, such as var/highly_variable. In any other file the genes are the
    columns, and the same arrays go beside the matrix, without var/. With --per, genes are scored in each batch.
    """

    name = "variable-genes"
    group = "Values"
    example = "raw_counts.h5ad --top 20 --flavor seurat_v3 -o out/genes.h5ad"

    top: int = param(COUNT, "How many genes to mark.", 2000, main=True)
    flavor: str = param(choice(*_COLUMNS), "How to score them. seurat_v3 needs tensorprep[loess].", "seurat")
    key: str | None = param(KEY, "The matrix to score, such as layers/counts.", None)
    subset: bool = param(FLAG, "Keep only these genes. A plain matrix or table then gets no further arrays.", False)

    def signature(self) -> str:
        return f"{self.name} {self.flavor} top={self.top}"

    def learns(self, bundle: Bundle) -> Learns:
        return Learns.STATISTICS

    def mixed_axes(self, bundle: Bundle) -> Mapping[str, Sequence[AxisPlace]]:
        key = self._find_key(bundle)
        axis = find_cell_axis(bundle[key])
        return {key: [AxisPlace(bundle.label(key, axis), axis)]}

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        return [*super().extra_reads(bundle), *([] if self.state_file else [self._find_key(bundle)])]

    def held_bytes(self, bundle: Bundle) -> int:
        """The scores of one batch, and a whole row, which in a loom file is as long as there are cells."""
        matrix = bundle[self._find_key(bundle)]
        if matrix.spec.rank != 2 or self.state_file:
            return 0
        row = row_memory(matrix.spec.shape[1] or 0, FLOAT64) if matrix.spec.dense else 0
        return row + _BYTES_PER_SCORE * (matrix.spec.shape[1 - find_cell_axis(matrix)] or 0)

    def _find_key(self, bundle: Bundle) -> str:
        return self.key.strip("/") if self.key else bundle.default_key()

    def _list_columns(self) -> dict[str, str]:
        is_batched = _BATCHES in self.state_file.arrays if self.state_file else bool(self.per)
        return _COLUMNS[self.flavor] | (_BATCH_COLUMNS[self.flavor] if is_batched else {})

    def _count_genes(self, bundle: Bundle, key: str) -> int | None:
        """Return the number of genes of a matrix that suits the op."""
        spec, axis = bundle.find(key).spec, find_cell_axis(bundle[key])
        with key_context(bundle, key):
            without_gaps(spec).require_numbers()
            if spec.ragged or spec.rank != 2 or is_complex(spec.dtype):
                raise UsageError(f"this needs a real matrix of cells x genes, not {spec}.")
            self.check_per(spec.shape[axis])
            if (genes := spec.shape[1 - axis]) is not None and genes < self.top:
                raise UsageError(f"--top is {self.top:,}, and there are only {genes:,} genes.", hint="Ask for fewer.")
        return genes

    def plan(self, bundle: Bundle) -> Bundle:
        genes = self._count_genes(bundle, self._find_key(bundle))
        if self.flavor == "seurat_v3" and not self.state_file:
            gene_scores.import_loess()
        specs = {name: Spec("dense", (genes,), np.dtype(dtype)) for name, dtype in self._list_columns().items()}
        return self._store(bundle, {name: Planned(spec) for name, spec in specs.items()})

    def run(self, bundle: Bundle) -> Bundle:
        key = self._find_key(bundle)
        if self.state is None:
            return self._store(bundle, self._score(bundle, key))
        axis = 1 - find_cell_axis(bundle[key])
        order = self.order_learnt(_NAMES, bundle, bundle.label(key, axis))
        columns = {name: self.find_learnt(name) for name in self._list_columns()}
        if (known := columns[_CHOSEN].shape[0]) != (genes := bundle[key].spec.shape[axis]):
            raise UsageError(f"--fit has {format_count(known, 'gene')}, and '{key}' has {genes:,}.")
        if order is not None:
            columns = {name: select(each, order) for name, each in columns.items()}
        return self._store(bundle, columns)

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        key = self._find_key(bundle)
        key = key if train.has(key) else train.default_key("Name one, as FILE:KEY")
        self._count_genes(train, key)
        genes = train.label(key, 1 - find_cell_axis(train[key]))
        return {**self._score(train, key), **learn_names(_NAMES, train, genes)}

    def _score(self, bundle: Bundle, key: str) -> dict[str, Source]:
        source, axis = bundle.find(key), find_cell_axis(bundle[key])
        require_one_feature_type(bundle, key, [1 - axis])
        grouping = self.grouping(bundle, bundle.label(key, axis))
        _require_two_cells(grouping, source.shape[axis])
        count = source.shape[1 - axis] * (1 if grouping.groups is None else grouping.groups.size)
        budget().require(_BYTES_PER_SCORE * count, f"the scores of {count:,} genes in all batches")
        source = cache_unless_rereadable(to_canonical(masked_to_nan(on_device(widen(source)))))
        matrix = Expression(source, axis, grouping.groups)
        with key_context(bundle, key):
            if self.flavor == "seurat":
                sums = matrix.sum_logs(_find_log_base(bundle))
                found = gene_scores.choose_by_dispersion(sums.means, sums.variances, self.top, batched=bool(self.per))
            else:
                found = self._score_counts(matrix, grouping)
        return {name: from_array(found[name].astype(dtype)) for name, dtype in self._list_columns().items()}

    def _score_counts(self, matrix: Expression, grouping: Grouping) -> dict[str, Array]:
        sums = matrix.sum_counts()
        means, variances, pooled = sums.means, sums.variances, sums.pooled()
        expected = np.empty(means.shape)
        for batch in range(len(means)):
            with error_context(f"batch {grouping.spell(batch)}") if self.per else nullcontext():
                expected[batch] = gene_scores.expect_variances(means[batch], variances[batch])
        clipped = matrix.sum_clipped(means + np.sqrt(expected * sums.cells))
        scores = np.where(variances > 0, clipped.variances_about(means) / expected, 0)
        ranked = gene_scores.choose_by_rank(scores, variances > 0, self.top)
        return ranked | {"means": pooled.means, "variances": pooled.variances}

    def _store(self, bundle: Bundle, columns: Mapping[str, Source]) -> Bundle:
        """Return the bundle with these arrays over its genes. They replace those of an earlier choice, as in scanpy."""
        key = self._find_key(bundle)
        dims = tuple(label or make_label(bundle, key, axis) for axis, label in enumerate(bundle[key].all_dims))
        genes = dims[1 - find_cell_axis(bundle[key])]
        table = _LOOM_TABLE if _LOOM_TABLE in bundle.default_dims else _TABLES.get(genes, "")
        added = {posixpath.join(table, name): Variable(each, (genes,), computed=True) for name, each in columns.items()}
        for name in added if not (table or self.subset or _CHOSEN in bundle.arrays) else ():
            require_free(bundle, name)
        if table == "var":
            flavor = from_array(text_array([self.flavor]).reshape(()))
            added["uns/hvg/flavor"] = Variable(flavor, standalone=True)
        result = bundle.with_variables({key: bundle[key].replace(dims=dims), **added})
        if posixpath.join(table, _CHOSEN) in bundle.arrays:
            every = [name for each in (*_COLUMNS.values(), *_BATCH_COLUMNS.values()) for name in each]
            stale = {posixpath.join(table, name) for name in every} - added.keys()
            result = result.only(lambda name: name not in stale)
        if not self.subset:
            return result
        along = align(result, (), genes) if table else align(bundle, [key], 1 - find_cell_axis(bundle[key]))
        if isinstance(columns[_CHOSEN], Planned):
            return along.with_planned(self.top)
        return along.select(np.flatnonzero(load_values(columns[_CHOSEN])))


def _find_log_base(bundle: Bundle) -> float:
    """Return the base that scanpy's log1p has recorded, if it was given one."""
    if _LOG_BASE not in bundle.arrays:
        return math.e
    base = load_values(bundle.find(_LOG_BASE))
    if base.size != 1 or base.dtype.kind not in "iuf" or not 1 < base.item() < math.inf:
        raise DataError(f"'{_LOG_BASE}' is {base}, which is no base of logarithms.", hint="Drop it.")
    return float(base.item())


def _require_two_cells(grouping: Grouping, cells: int) -> None:
    if cells < 2:
        raise DataError(f"a variance needs two cells, and there {'is one' if cells else 'are none'}.")
    if grouping.groups is not None and len(lone := np.flatnonzero(grouping.groups.counts() < 2)):
        raise DataError(
            f"batch {grouping.spell(lone[0])} has one cell, and a variance needs two.",
            hint="Remove such batches first, with k-core --min 2.",
        )
