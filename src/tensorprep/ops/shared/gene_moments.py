"""The passes of `variable-genes`: each gene's sums in each batch, and whether the values suit a flavor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorprep.backend import blocks
from tensorprep.backend.arrays import DeviceCache, array_module, to_host
from tensorprep.backend.masks import any_true, first_true
from tensorprep.engine.executors.elementwise import broadcast_totals, map_values
from tensorprep.engine.executors.groups import Groups
from tensorprep.engine.executors.reduce import AllLines
from tensorprep.engine.executors.select import select
from tensorprep.model.dtypes import FLOAT64
from tensorprep.model.errors import DataError
from tensorprep.model.source import Positions, Source
from tensorprep.model.tensors import Array, Block, Dense, RowSparse
from tensorprep.ops.shared.statistics import SQUARES, SUM

_LARGEST_LOG = 30
"""No normalized count comes near e^30, or near 2^30."""
_LARGEST_COUNT = 2.0**64
_SAMPLED_CELLS = 100
_LEAST_EQUAL_TOTALS = 10
_TOTALS_TOLERANCE = 1e-6
_EPSILON = np.finfo(np.float64).eps
_NEEDS_LOGS = "seurat needs logarithms: use normalize and map log1p first, or --flavor seurat_v3 on counts."
_NEEDS_COUNTS = "seurat_v3 needs counts: pick them with --key, round estimated ones, or use --flavor seurat on logs."


class GeneSums(NamedTuple):
    """Batches x genes, on the host."""

    sums: Array
    squares: Array
    cells: Array

    @property
    def means(self) -> Array:
        return self.sums / self.cells

    @property
    def variances(self) -> Array:
        """Counts spread too widely for one pass to lose digits that matter. What rounding leaves of a constant is 0."""
        deviations = self.squares - self.sums * self.means
        return np.where(deviations > 2 * _EPSILON * self.cells * self.squares, deviations / (self.cells - 1), 0)

    def variances_about(self, centers: Array) -> Array:
        return (self.squares - 2 * self.sums * centers + self.cells * centers**2) / (self.cells - 1)

    def pooled(self) -> GeneSums:
        return GeneSums(*(each.sum(axis=0) for each in self))


class Expression(NamedTuple):
    """A canonical matrix on the run's device, whose cells are on `axis`. Each method that sums is one pass."""

    source: Source
    axis: int
    batches: Groups | None

    def sum_logs(self, base: float) -> GeneSums:
        """Return the sums of the values whose `log1p` the matrix holds."""
        has_fractions: set[bool] = set()

        def undo_log(block: Block, rows: Positions) -> Array:
            self._require_range(block, rows, _LARGEST_LOG)
            xp = array_module(block.data)
            values = block.data.astype(np.float64)
            if True not in has_fractions and any_true(values != 0):
                has_fractions.add(any_true(values != xp.floor(values)))
            if base != math.e:
                values *= math.log(base)
            return xp.expm1(values, out=values)

        sums = self._sum(undo_log)
        if has_fractions == {False}:
            raise DataError("all values are whole numbers, as counts are.", hint=_NEEDS_LOGS)
        self._refuse_equal_totals()
        return sums

    def _refuse_equal_totals(self) -> None:
        """Values that were normalized but never logged can be as small as logs, but add up alike in every cell."""
        sample = select(self.source, range(min(self.source.shape[self.axis], _SAMPLED_CELLS)), self.axis)
        totals = to_host(AllLines(sample, 1 - self.axis).totals(SUM)[0])
        totals = totals[totals > 0]
        if len(totals) >= _LEAST_EQUAL_TOTALS and np.ptp(totals) <= _TOTALS_TOLERANCE * totals[0]:
            raise DataError(f"the cells each add up to {totals[0]:.6g}, as before log1p.", hint=_NEEDS_LOGS)

    def sum_counts(self) -> GeneSums:
        """Aligners that share a read among genes leave some fractions. Normalizing leaves hardly anything else."""
        tallies: list[tuple[int, int]] = []

        def tally(block: Block, rows: Positions) -> Array:
            self._require_range(block, rows, _LARGEST_COUNT)
            xp = array_module(block.data)
            values = block.data.astype(np.float64)
            tallies.append((int((values != xp.floor(values)).sum()), int((values != 0).sum())))
            return values

        sums = self._sum(tally)
        fractions, nonzero = sum(each for each, _ in tallies), sum(each for _, each in tallies)
        if 2 * fractions > nonzero:
            raise DataError(f"{fractions / nonzero:.0%} of the values other than 0 are fractions.", hint=_NEEDS_COUNTS)
        return sums

    def sum_clipped(self, limits: Array) -> GeneSums:
        """Return the sums of the values, each cut down to the limit of its batch and gene."""
        held = DeviceCache(limits)
        genes = DeviceCache(np.arange(limits.shape[1]))
        codes = None if self.batches is None else DeviceCache(self.batches.codes)

        def clip(block: Block, rows: Positions) -> Array:
            own = held.on_device_of(block.data)
            if codes is None:
                own = broadcast_totals(own[0], block, rows, self.axis)
            else:
                batch = broadcast_totals(codes.on_device_of(own), block, rows, 1 - self.axis)
                own = own[batch, broadcast_totals(genes.on_device_of(own), block, rows, self.axis)]
            return array_module(own).minimum(block.data, own)

        return self._sum(clip)

    def _sum(self, function: Callable[[Block, Positions], Array]) -> GeneSums:
        lines = AllLines(map_values(self.source, FLOAT64, function), self.axis, self.batches)
        cells = np.array([self.source.shape[self.axis]]) if self.batches is None else self.batches.counts()
        sums, squares = (to_host(each).reshape(len(cells), -1) for each in lines.totals(SUM, SQUARES))
        return GeneSums(sums, squares, cells[:, None])

    def _require_range(self, block: Block, rows: Positions, most: float) -> None:
        values = block.data
        if not values.size or (float(values.min()) >= 0 and float(values.max()) <= most):
            return
        wide = values.ravel().astype(np.float64)
        place = first_true(~((wide >= 0) & (wide <= most))) or 0
        value, position = float(wide[place]), _locate(block, rows, place)
        found = f"cell {position[self.axis]} has {value:.6g} for gene {position[1 - self.axis]}"
        if not math.isfinite(value):
            raise DataError(f"{found}.", hint="Replace such values first, with impute or map clip.")
        if value < 0:
            raise DataError(
                f"{found}, as after scaling.", hint="Choose genes before scaling, or pick a layer with --key."
            )
        raise DataError(f"{found}, which is too large.", hint=_NEEDS_LOGS if most == _LARGEST_LOG else _NEEDS_COUNTS)


def _locate(block: Block, rows: Positions, place: int) -> tuple[int, ...]:
    """Return where the matrix has a block's stored value."""
    if isinstance(block, Dense | RowSparse):
        row, column = divmod(place, block.data.shape[1])
        return int((block.indices if isinstance(block, RowSparse) else rows)[row]), column
    return tuple(int(each[place]) for each in blocks.coordinates(block, rows))
