"""`pca`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import to_host
from tensorprep.backend.masks import all_finite
from tensorprep.engine.axes import free_label
from tensorprep.engine.executors.layouts import to_layout
from tensorprep.engine.executors.pca import Components, fit_components, project
from tensorprep.engine.executors.select import select
from tensorprep.engine.executors.transpose import transpose
from tensorprep.engine.runtime.context import note
from tensorprep.engine.sources.basic import Mapped, from_array, host_blocks, load_values, on_device
from tensorprep.engine.sources.cache import cache_unless_rereadable
from tensorprep.engine.sources.streams import row_memory
from tensorprep.engine.sources.widened import widen
from tensorprep.model.bundle import AxisPlace, Bundle
from tensorprep.model.dtypes import FLOAT32, FLOAT64, DType, float_dtype, is_complex, is_inexact, is_narrow_float
from tensorprep.model.errors import DataError, UsageError
from tensorprep.model.missing import without_gaps
from tensorprep.model.source import Planned, Positions, Source, positions_to_array
from tensorprep.model.spec import Spec
from tensorprep.model.tensors import Array, Block, Dense
from tensorprep.model.text import text_array
from tensorprep.model.variable import Effect, Variable
from tensorprep.model.wording import format_count
from tensorprep.ops.base.array_op import key_context, require_free
from tensorprep.ops.base.fitted_op import FittedOp, Learns, State, learn_names
from tensorprep.ops.base.kinds import CONDITION, COUNT, FLAG, KEY, NAME
from tensorprep.ops.base.op import BundleOp, param
from tensorprep.ops.expressions.syntax import Name
from tensorprep.ops.shared.feature_types import find_cell_axis, require_one_feature_type
from tensorprep.ops.shared.id_columns import refuse_id_column
from tensorprep.ops.shared.statistics import masked_to_nan

if TYPE_CHECKING:
    from tensorprep.ops.shared.condition import Condition

_NAMES, _USED, _MASK, _FRACTIONS = "names", "used", "mask", "fractions"
_SAMPLED_ROWS, _SAMPLED_CELLS, _ENOUGH_VALUES = 100, 1 << 20, 100
_VARIABLE_GENES = "var/highly_variable"


class Pca(FittedOp, BundleOp):
    """Reduce the columns of a matrix to their principal components.

    The scores replace the array, beside KEY_components, KEY_mean and KEY_variance, which a table or a file of one array
    leaves out. Single-cell files keep their matrix, and get obsm/X_pca, varm/PCs and uns/pca, as from scanpy.

    Sparse input stays sparse. The variance is over n - 1, and each component's largest loading is positive. The result
    is exact if the rows or the columns are at most 4,096 and their Gram matrix fits the budget. Otherwise it is
    iterated until each component's residual is below 1e-8 of its variance.
    """

    name = "pca"
    group = "Values"
    example = "cells.h5ad --components 5 -o out/components.h5ad"

    components: int | None = param(COUNT, "How many to keep. [default: all of a saved --fit]", None, main=True)
    where: Condition | None = param(CONDITION, "Use only these columns, such as var/highly_variable.", None)
    no_center: bool = param(FLAG, "Do not subtract the mean. This is a truncated SVD.", False)
    key: str | None = param(KEY, "The matrix to reduce, such as layers/scaled.", None)
    as_: str | None = param(NAME, "Keep the original, and store the result under this name.", None)

    def signature(self) -> str:
        return f"{self.name}{' no-center' * self.no_center}"

    def validate(self) -> None:
        if self.fit is None:
            self._require_count()

    def _require_count(self) -> int:
        if self.components is None:
            raise UsageError(
                "'components' is missing.", hint="Say how many to keep, or give --fit a file of --save-fit."
            )
        return self.components

    @property
    def _count(self) -> int | None:
        """How many components the result has. While planning, a fit that is yet to be saved does not tell."""
        if not self.state_file:
            return self._require_count()
        saved = self.state_file.arrays.get("variance")
        most = saved.spec.shape[0] if saved and saved.spec.rank else None
        if self.components and most and self.components > most:
            raise UsageError(f"--components is {self.components:,}, and --fit has only {most:,}.", hint="Fit again.")
        return self.components or most

    def learns(self, bundle: Bundle) -> Learns:
        return Learns.STATISTICS

    def mixed_axes(self, bundle: Bundle) -> Mapping[str, Sequence[AxisPlace]]:
        key = self._find_key(bundle)
        axis = find_cell_axis(bundle[key])
        return {self._name_scores(bundle, key): [AxisPlace(bundle.label(key, axis), 0)]}

    def extra_reads(self, bundle: Bundle) -> Collection[str]:
        key = self._find_key(bundle)
        tested = self.where.find_keys(bundle) if self.where and not isinstance(self.fit, Bundle) else []
        return [*super().extra_reads(bundle), *tested, *([key] if self._name_scores(bundle, key) != key else [])]

    def held_bytes(self, bundle: Bundle) -> int:
        """The loadings and a whole row. What fitting holds depends on --where, and is set aside when it starts."""
        key = self._find_key(bundle)
        columns, spec = _check_matrix(bundle, key)[1] or 0, bundle[key].spec
        return 8 * columns * ((self._count or 0) + 1) + (row_memory(columns, FLOAT64) if spec.dense else 0)

    def sorts_or_multiplies(self, spec: Spec) -> bool:
        return spec.rank == 2

    def _find_key(self, bundle: Bundle) -> str:
        remedy = "Pick one with --key, or make a matrix of columns with column-stack"
        return self.key.strip("/") if self.key else bundle.matrix_key(remedy)

    def _name_scores(self, bundle: Bundle, key: str) -> str:
        if _is_annotated(bundle, key):
            return f"obsm/{(self.as_ or 'X_pca').removeprefix('obsm/')}"
        return self.as_ or key

    def plan(self, bundle: Bundle) -> Bundle:
        key = self._find_key(bundle)
        rows, columns = _check_matrix(bundle, key)
        if not isinstance(self.fit, Bundle):
            self._check_where(bundle, key)
            self._require_enough(None if self.state else rows, columns)
        count = self._count
        shapes = [(count, columns), (columns,), (count,), (count,)]
        fitted = {
            name: Planned(Spec("dense", shape, FLOAT64)) for name, shape in zip(Components._fields, shapes, strict=True)
        }
        scores = Planned(Spec("dense", (rows, count), _score_dtype(bundle[key].spec)))
        return self._store(bundle, key, scores, fitted)

    def _check_where(self, bundle: Bundle, key: str) -> None:
        if self.where is None:
            return
        axis = 1 - find_cell_axis(bundle[key])
        label, rows = bundle.label(key, axis), bundle.label(key, 1 - axis)
        tested = {each for name in self.where.find_keys(bundle) if (each := bundle.label(name))} - {label}
        if tested and (rows in tested or (label and bundle.defines_axes)):
            raise UsageError(
                f"--where tests {' and '.join(sorted(tested))}, and must pick among the {label or 'columns'}.",
                hint="To pick rows, use take --where first.",
            )
        self.where.check(bundle, bundle[key].spec.shape[axis])

    def _require_enough(self, rows: int | None, columns: int | None) -> None:
        if rows is not None and rows < 2:
            raise UsageError(f"a variance needs two rows, and there {'is one' if rows else 'are none'}.")
        for size, unit, lost in ((columns, "column", 0), (rows, "row", int(not self.no_center))):
            if size is not None and self._require_count() > size - lost:
                raise UsageError(
                    f"--components is {self.components:,}, and data of {format_count(size, unit)} has at most "
                    f"{size - lost:,}.",
                    hint="Ask for fewer.",
                )

    def learn(self, train: Bundle, bundle: Bundle) -> State:
        key = self._find_key(bundle)
        key = key if train.has(key) else train.matrix_key("Name one, as FILE:KEY")
        _check_matrix(train, key)
        used = self._find_columns(train, key)
        matrix = cache_unless_rereadable(_read_columns(train, key, used))
        fitted = self._fit(train, key, matrix, used)
        state = {name: from_array(values) for name, values in (fitted._asdict() | {_USED: used}).items()}
        state[_FRACTIONS] = from_array(np.array(_share_of_fractions(matrix)))
        names = learn_names(_NAMES, train, train.label(key, 1 - find_cell_axis(train[key])))
        return {**state, **self._find_mask(), **names}

    def run(self, bundle: Bundle) -> Bundle:
        key = self._find_key(bundle)
        if self.state is None:
            used = self._find_columns(bundle, key)
            matrix = cache_unless_rereadable(_read_columns(bundle, key, used))
            fitted = self._fit(bundle, key, matrix, used)
        else:
            fitted, used = self._load_state(bundle, key)
            matrix = _read_columns(bundle, key, used)
            if isinstance(self.fit, Bundle):
                self._require_same_scale(matrix, key)
        of_used = fitted._replace(components=fitted.components[:, used], mean=fitted.mean[used])
        scores = project(matrix, of_used, _score_dtype(bundle[key].spec))
        return self._store(bundle, key, scores, {name: from_array(each) for name, each in fitted._asdict().items()})

    def _find_columns(self, bundle: Bundle, key: str) -> Array:
        """Return a mask of the columns to use."""
        axis = 1 - find_cell_axis(bundle[key])
        used = np.full(bundle.find(key).shape[axis], self.where is None)
        if self.where:
            self._check_where(bundle, key)
            used[positions_to_array(self.where.find_positions(bundle))] = True
            return used
        require_one_feature_type(bundle, key, [axis])
        refuse_id_column(bundle[key])
        if _VARIABLE_GENES in bundle.arrays and bundle.label(key, axis) == bundle.label(_VARIABLE_GENES):
            note(f"all {len(used):,} genes are used. scanpy's default is --where {_VARIABLE_GENES}.")
        return used

    def _fit(self, bundle: Bundle, key: str, matrix: Source, used: Array) -> Components:
        """Return the components of the columns in use, with zeros for the others."""
        with key_context(bundle, key):
            self._require_enough(*matrix.shape)
            fitted = fit_components(matrix, self._require_count(), center=not self.no_center)
        components, mean = np.zeros((len(fitted.variance), len(used))), np.zeros(len(used))
        components[:, used], mean[used] = fitted.components, fitted.mean
        return fitted._replace(components=components, mean=mean)

    def _load_state(self, bundle: Bundle, key: str) -> tuple[Components, Array]:
        """Return what was learnt and the mask of its columns, in the order of this matrix's."""
        axis = 1 - find_cell_axis(bundle[key])
        fitted, used = Components(*map(self.load_learnt, Components._fields)), self.load_learnt(_USED).astype(bool)
        count, known, columns = fitted.variance.size, used.size, bundle.find(key).shape[axis]
        if [each.shape for each in (*fitted, used)] != [(count, known), (known,), (count,), (count,), (known,)]:
            raise DataError("the arrays of --fit do not fit each other.", hint="Fit again.")
        places = self._match_names(bundle, bundle.label(key, axis), used)
        if places is None:
            if known != columns:
                raise UsageError(f"--fit has {format_count(known, 'column')}, and '{key}' has {columns:,}.")
            places = np.flatnonzero(used)
        count = self._count or count
        components, mean = np.zeros((count, columns)), np.zeros(columns)
        components[:, places], mean[places] = fitted.components[:count, used], fitted.mean[used]
        fitted = Components(components, mean, fitted.variance[:count], fitted.variance_ratio[:count])
        used = np.isin(np.arange(columns), places)
        can_test = self.state_file and self.where and all(map(bundle.has, self.where.keys))
        if can_test and not np.array_equal(used, self._find_columns(bundle, key)):
            raise DataError("--where picks other columns than --fit was made from.", hint="Leave it out, or fit again.")
        return fitted, used

    def _match_names(self, bundle: Bundle, label: str | None, used: Array) -> Array | None:
        """Return where an axis has each column that the fit uses, or None if they go by position."""
        assert self.state is not None
        if _NAMES not in self.state.arrays or not label or label not in bundle.indexes:
            return None
        from tensorprep.engine.matching import ABSENT, have_same_names, match, spell_name

        known, ours = self.find_learnt(_NAMES), bundle.find(bundle.indexes[label])
        if have_same_names(known, ours):
            return None
        wanted = select(known, np.flatnonzero(used))
        match(wanted, known, f"the {label} of --fit")  # refuses a name that it has twice
        places = match(wanted, ours, f"the {label}")
        if len(absent := np.flatnonzero(places == ABSENT)):
            raise DataError(
                f"the input lacks {len(absent):,} of the {len(places):,} {label} that --fit uses, "
                f"such as '{spell_name(wanted, int(absent[0]))}'.",
                hint="Fit again on those that both have.",
            )
        return places

    def _require_same_scale(self, matrix: Source, key: str) -> None:
        shares = float(self.load_learnt(_FRACTIONS)), _share_of_fractions(matrix)
        if 0 in shares and sum(shares) > 0.5:
            theirs, ours = ("fractions" if share else "whole numbers" for share in shares)
            raise DataError(
                f"--fit was made from {theirs}, and '{key}' begins with {ours}, so they are on different scales.",
                hint="Give both the same steps first, such as normalize and map log1p.",
            )

    def _find_mask(self) -> State:
        """Return the key of the array that alone picks the columns, if there is one, as part of a state."""
        if self.where and isinstance(self.where.tree, Name):
            return {_MASK: from_array(np.array(self.where.tree.key))}
        saved = self.state_file.arrays.get(_MASK) if self.state_file else None
        return {_MASK: saved} if saved and not isinstance(saved, Planned) else {}

    def _store(self, bundle: Bundle, key: str, scores: Source, fitted: Mapping[str, Source]) -> Bundle:
        axis, name = find_cell_axis(bundle[key]), self._name_scores(bundle, key)
        rows, columns = bundle.label(key, axis), bundle.label(key, 1 - axis)
        if _is_annotated(bundle, key):
            bundle = bundle.without(name).with_variables({name: Variable(scores, (rows,), computed=True)})
            return self._annotate(bundle, key, fitted)
        require_free(bundle, name, key)
        label = free_label("components", bundle)
        if name == key:
            result = bundle[key].with_data(scores, Effect.RESCALES, (rows, label))
            result = result.replace(entry_dim=None, one_hot=False, computed=True)
        else:
            result = Variable(scores, (rows, label), computed=True)
        added = {name: result}
        for part, dims in {"components": (label, columns), "mean": (columns,), "variance": (label,)}.items():
            require_free(bundle, f"{name}_{part}")
            added[f"{name}_{part}"] = Variable(fitted[part], dims, standalone=True, auxiliary=True, computed=True)
        return bundle.with_variables(added)

    def _annotate(self, bundle: Bundle, key: str, fitted: Mapping[str, Source]) -> Bundle:
        """Return the bundle with the loadings and variances where scanpy has them, in place of earlier ones."""
        own = self.as_ and self.as_.removeprefix("obsm/")
        group, loadings = f"uns/{own or 'pca'}", fitted["components"]
        params = {"zero_center": np.array(not self.no_center), "use_highly_variable": np.array(False)}
        mask = str(load_values(found[_MASK])[()]) if (found := self._find_mask()) else ""
        if mask.startswith("var/"):
            params["use_highly_variable"] = np.array(mask == _VARIABLE_GENES)
            params["mask_var"] = text_array([mask.removeprefix("var/")]).reshape(())
        if key.startswith("layers/"):
            params["layer"] = text_array([key.removeprefix("layers/")]).reshape(())
        arrays: dict[str, Source] = {f"params/{name}": from_array(value) for name, value in params.items()}
        arrays |= {name: fitted[name] for name in ("variance", "variance_ratio")}
        added = {f"{group}/{name}": Variable(each, standalone=True) for name, each in arrays.items()}
        if isinstance(loadings, Planned):
            loadings = Planned(loadings.spec.replace(shape=loadings.spec.shape[::-1]))
        else:
            loadings = transpose(loadings, (1, 0))
        place = f"varm/{own or 'PCs'}"
        bundle = bundle.without(group).without(place)
        if "genes" in bundle[key].dims:
            return bundle.with_variables({**added, place: Variable(loadings, ("genes",), computed=True)})
        return bundle.with_variables({**added, f"{group}/components": Variable(loadings, standalone=True)})


def _is_annotated(bundle: Bundle, key: str) -> bool:
    """Return whether the matrix is one of a single-cell file with something about its cells, as `FILE:X` is not."""
    has_table = bundle.indexes.get("cells") in bundle.arrays or any(key.startswith("obs/") for key in bundle.arrays)
    return "cells" in bundle[key].dims and has_table


def _check_matrix(bundle: Bundle, key: str) -> tuple[int | None, int | None]:
    """Return the rows and columns of a matrix that suits the op."""
    spec = widen(bundle.find(key)).spec
    with key_context(bundle, key):
        spec.refuse_lists("given to pca")
        without_gaps(spec).require_numbers()
        if spec.rank != 2 or is_complex(spec.dtype):
            hint = "Give each sample one row first, with reshape." if spec.rank > 2 else ""
            raise UsageError(f"this needs a real matrix, not {spec}.", hint=hint)
    axis = find_cell_axis(bundle[key])
    return spec.shape[axis], spec.shape[1 - axis]


def _share_of_fractions(matrix: Source) -> float:
    """Return it for the first rows' values other than 0, or NaN if they are too few to tell anything."""
    rows = min(matrix.shape[0], _SAMPLED_ROWS, max(_SAMPLED_CELLS // max(matrix.shape[1], 1), 1))
    values = fractions = 0
    for block in host_blocks(select(matrix, range(rows))):
        values += int(np.count_nonzero(block.data))
        fractions += int(np.count_nonzero(block.data % 1)) if is_inexact(block.data.dtype) else 0
    return fractions / values if values >= _ENOUGH_VALUES else np.nan


def _score_dtype(spec: Spec) -> DType:
    return FLOAT32 if is_narrow_float(spec.dtype) or float_dtype(spec.dtype).itemsize <= 4 else FLOAT64


def _read_columns(bundle: Bundle, key: str, used: Array) -> Source:
    """Return the columns in use on the device, dense or as canonical CSR. Reading them refuses NaN and infinity."""
    axis, columns = find_cell_axis(bundle[key]), np.flatnonzero(used)
    source = select(widen(bundle.find(key)), columns, 1 - axis)
    source = transpose(masked_to_nan(on_device(source)), (axis, 1 - axis))
    source = to_layout(source, "csr") if source.spec.sparse else source

    def require_finite(block: Block, rows: Positions) -> Block:
        if all_finite(block.data):
            return block
        block = block.map_arrays(to_host)
        place = tuple(np.argwhere(~np.isfinite(block.data))[0])
        if isinstance(block, Dense):
            row, column = rows[place[0]], place[1]
        else:
            row, column = (each[place] for each in blocks.coordinates(block, rows))
        is_gap = np.isnan(block.data[place])
        raise DataError(
            f"'{key}' has {'NaN or a missing value' if is_gap else 'infinity'} at "
            f"{[int(row), int(columns[column])][:: -1 if axis else 1]}.",
            hint="Fill such values first with impute, or drop their rows." if is_gap else "Use map clip first.",
        )

    return Mapped(source, source.spec, require_finite) if is_inexact(source.spec.dtype) else source
